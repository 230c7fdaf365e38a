import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import connection, models
from django.db.models.functions import JSONObject

# A writer that waits for SQLite looks only ten times a second, so it misses the gaps between quick transactions.
MAX_WRITE_SECONDS, PAUSE_SECONDS = 0.5, 0.11

_writing = threading.local()


def looked_up(model: type[models.Model], key: str, column: str) -> models.Subquery:
    """A column of the row whose id is in `key`. To join it to one page of rows, PostgreSQL reads its whole table."""
    return models.Subquery(model._default_manager.filter(pk=models.OuterRef(key)).order_by().values(column))


class JSONList(models.Subquery):
    """Related rows as a list of dicts, without a query of their own. The values are as stored: a time is text."""

    template = "(SELECT json_group_array(json(item)) FROM (%(subquery)s))"
    output_field = models.JSONField()

    def __init__(self, rows: models.QuerySet[Any], *columns: str) -> None:
        super().__init__(rows.values(item=JSONObject(**{column: column for column in columns})))

    def as_postgresql(self, compiler: Any, connection: Any) -> Any:
        return self.as_sql(compiler, connection, template="to_jsonb(ARRAY(%(subquery)s))")


def release_connection() -> None:
    """Give up this thread's PostgreSQL connection before a long wait. The next query takes another."""
    if connection.vendor == "postgresql" and not connection.in_atomic_block:
        connection.close()


@contextmanager
def letting_others_write() -> Iterator[None]:
    """Wrap each of a long run of transactions. On SQLite, a thread that has mostly been writing pauses first."""
    # Each second of writing owes the others a second, which any time between transactions pays off.
    owed = max(getattr(_writing, "paid_off_at", 0) - time.monotonic(), 0)
    if owed > MAX_WRITE_SECONDS and connection.vendor == "sqlite" and not connection.in_atomic_block:
        time.sleep(PAUSE_SECONDS)
        owed = 0
    began = time.monotonic()
    yield
    ended = time.monotonic()
    _writing.paid_off_at = ended + owed + (ended - began)
