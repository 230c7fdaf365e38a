import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connection, connections, models

# SQLite takes 32,766 values in a statement.
VALUES_AT_ONCE = 10_000
# A driver takes these types as they are, for fields that convert nothing.
PLAIN_TYPES = (str, int, bool, type(None))
PLAIN_FIELDS = (models.CharField, models.TextField, models.BooleanField, models.IntegerField, models.ForeignKey)
# A writer that waits for SQLite looks only ten times a second, so it misses the gaps between quick transactions.
MAX_WRITE_SECONDS, PAUSE_SECONDS = 0.5, 0.11

_writing = threading.local()


def release_connection() -> None:
    """Give up this thread's PostgreSQL connection before a long wait. The next query takes another."""
    if connection.vendor == "postgresql" and not connection.in_atomic_block:
        connection.close()


@contextmanager
def letting_others_write() -> Iterator[None]:
    """Wrap each of a long run of transactions. On SQLite, a thread that has mostly been writing pauses first."""
    # How far its writing is ahead of its rest.
    ahead = max(getattr(_writing, "rested_at", 0) - time.monotonic(), 0)
    if ahead > MAX_WRITE_SECONDS and connection.vendor == "sqlite" and not connection.in_atomic_block:
        time.sleep(PAUSE_SECONDS)
        ahead = 0
    began = time.monotonic()
    yield
    ended = time.monotonic()
    _writing.rested_at = ended + ahead + (ended - began)


def bulk_insert(new: Iterable[models.Model]) -> None:
    """Insert rows of one model in the caller's transaction, and give them their ids. What they point to is saved.

    It takes a third of the time of `bulk_create`, which compiles each value as if it might be an expression.
    """
    if not (rows := list(new)):
        return
    database, meta = connections[DEFAULT_DB_ALIAS], rows[0]._meta
    if not database.features.can_return_rows_from_bulk_insert:
        # SQLite 3.34, which gives no ids either way.
        type(rows[0])._default_manager.bulk_create(rows)
        return
    fields = [field for field in meta.concrete_fields if not field.primary_key]
    names = ", ".join(database.ops.quote_name(str(field.column)) for field in fields)
    marks, step = f"({', '.join(['%s'] * len(fields))})", VALUES_AT_ONCE // len(fields)

    def column(field: Any, some: list[models.Model]) -> list[Any]:
        values, plain = [field.pre_save(row, True) for row in some], isinstance(field, PLAIN_FIELDS)
        return [v if plain and type(v) in PLAIN_TYPES else field.get_db_prep_save(v, database) for v in values]

    with database.cursor() as cursor:
        for some in (rows[start : start + step] for start in range(0, len(rows), step)):
            statement = f"INSERT INTO {database.ops.quote_name(meta.db_table)} ({names}) VALUES "
            by_row = zip(*(column(field, some) for field in fields), strict=True)
            cursor.execute(f"{statement}{', '.join([marks] * len(some))} RETURNING id", [*chain(*by_row)])
            # Ids rise in the order of the rows, in whatever order they are returned.
            for row, (pk,) in zip(some, sorted(cursor.fetchall()), strict=True):
                row.pk, row._state.adding, row._state.db = pk, False, database.alias
