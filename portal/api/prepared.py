"""Queries whose SQL is made once. For a small answer, the ORM takes several times longer than the database."""

import functools
from collections.abc import Callable
from typing import Any

from django.db import connection
from django.db.models import QuerySet
from django.db.models.expressions import RawSQL


def prepared(build: Callable[..., QuerySet[Any, Any]]) -> Callable[..., list[Any]]:
    """Decorates a function that returns a `values_list`, so that it returns the rows.

    The function runs once, with stand-ins for its arguments. So it may only compare them with columns, they must be
    plain numbers or text, and nothing else in it may vary.
    """

    @functools.cache
    def compile_for(count: int) -> tuple[str, list[Any], Any]:
        stand_ins = [RawSQL("%s", [_Argument(place)]) for place in range(count)]
        compiler = build(*stand_ins).query.get_compiler(connection.alias)
        sql, params = compiler.as_sql()
        converters = compiler.get_converters([column for column, *_ in compiler.select])
        return sql, list(params), functools.partial(compiler.apply_converters, converters=converters)

    def run(*arguments: int | str) -> list[Any]:
        sql, params, convert = compile_for(len(arguments))
        # SQLite keeps a statement's plan unasked.
        with getattr(connection, "preparing_cursor", connection.cursor)() as cursor:
            cursor.execute(sql, [arguments[each] if isinstance(each, _Argument) else each for each in params])
            return list(convert(cursor.fetchall()))

    return run


class _Argument(int):
    """The place of an argument, among a query's parameters."""
