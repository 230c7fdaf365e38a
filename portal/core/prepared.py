"""Queries whose SQL is made once. For a small answer, the ORM takes several times longer than the database."""

import functools
from collections.abc import Callable
from datetime import datetime
from typing import Any

from django.db import connection
from django.db.models import QuerySet
from django.db.models.expressions import RawSQL


def prepared(build: Callable[..., QuerySet[Any, Any]]) -> Callable[..., list[Any]]:
    """Decorates a function that returns a `values_list`, or one model's instances, so that it returns the rows.

    The function runs once for each number of arguments, with stand-ins for them. So it may only compare them with
    columns, they must be numbers, text or times (never None), and nothing else in it may vary.
    """

    @functools.cache
    def compile_for(count: int) -> tuple[str, list[Any], Callable[[list[Any]], list[Any]]]:
        queryset = build(*(RawSQL("%s", [_Argument(place)]) for place in range(count)))
        compiler = queryset.query.get_compiler(connection.alias)
        sql, params = compiler.as_sql()
        columns: list[Any] = [column for column, *_ in compiler.select]
        converters = compiler.get_converters(columns)
        fields = {column.target.attname for column in columns} if queryset.query.default_cols else None

        def convert(rows: list[Any]) -> list[Any]:
            values = compiler.apply_converters(rows, converters)
            return [queryset.model.from_db(connection.alias, fields, row) for row in values] if fields else list(values)

        return sql, list(params), convert

    def run(*arguments: int | str | datetime) -> list[Any]:
        sql, params, convert = compile_for(len(arguments))
        given = [connection.ops.adapt_datetimefield_value(a) if isinstance(a, datetime) else a for a in arguments]
        # SQLite keeps a statement's plan unasked.
        with getattr(connection, "preparing_cursor", connection.cursor)() as cursor:
            cursor.execute(sql, [given[each] if isinstance(each, _Argument) else each for each in params])
            return convert(cursor.fetchall())

    return run


class _Argument(int):
    """The place of an argument, among a query's parameters."""
