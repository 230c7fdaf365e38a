import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connection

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
