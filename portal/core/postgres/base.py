"""Django's PostgreSQL backend, with an opt-in pool, prepared statements and a limit on idle transactions."""

import select
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import psycopg
from django.db.backends.postgresql import base
from django.db.backends.utils import CursorWrapper
from psycopg_pool import ConnectionPool

# Set in each transaction, because PgBouncer neither passes on start-up options nor keeps a session's settings.
BEGIN = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '20s'"
TIME_LOADER: Any = psycopg.adapters.get_loader(psycopg.adapters.types["timestamptz"].oid, psycopg.pq.Format.TEXT)
RETEST_AFTER_SECONDS = 1


def _recently_tested(connection: Any) -> bool:
    """Whether it was tested a moment ago, and the server has said nothing since, as it does when it hangs up."""
    unread = select.poll()
    unread.register(connection, select.POLLIN)
    return time.monotonic() - getattr(connection, "tested_at", 0) < RETEST_AFTER_SECONDS and not unread.poll(0)


class DatabaseWrapper(base.DatabaseWrapper):
    """Django makes one of these for each thread."""

    # Only threads that serve requests or jobs borrow from the pool; see `portal.core.pooling`. The few others connect
    # directly. So a lease is renewed however busy the pool is, a command reports why it could not connect, and a
    # process that forks has no pool to hand down.
    pooled = False
    direct: ClassVar[bool | None] = None

    @property
    def pool(self) -> ConnectionPool | None:
        return super().pool if self.pooled else None

    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        """Take a connection. A pooled one that turns out dead, as after a restart, has the pool test all the others."""
        connection = super().get_new_connection(conn_params)
        if (pool := self.pool) and not _recently_tested(connection):
            # The pool's own check would pause, ever longer, after each dead connection.
            try:
                pool.check_connection(connection)
            except psycopg.OperationalError:
                pool.putconn(connection)
                pool.check()
                return super().get_new_connection(conn_params)
            connection.tested_at = time.monotonic()
        return connection

    @contextmanager
    def preparing_cursor(self) -> Iterator[CursorWrapper]:
        """A cursor whose statements the server plans only once, unless a pooler stands in between."""
        self.ensure_connection()
        if self.direct is None:
            # A pooler greets with a process id of its own, and may pass each statement to another server process.
            [(pid,)] = self.connection.execute("SELECT pg_backend_pid()")
            DatabaseWrapper.direct = pid == self.connection.info.backend_pid
        # Django cannot log a prepared statement.
        if not self.direct or self.queries_logged:
            with self.cursor() as plain:
                yield plain
            return
        cursor: Any = psycopg.Cursor(self.connection)
        # Django's loader gives the same UTC times, but is written in Python.
        cursor.adapters.register_loader("timestamptz", TIME_LOADER)
        self.connection.prepare_threshold = 0
        try:
            with self.make_cursor(cursor) as wrapped:
                yield wrapped
        finally:
            # Or the connection would keep the text of Django's own statements, values included.
            self.connection.prepare_threshold = None

    def _start_transaction_under_autocommit(self) -> None:
        """Begin an `atomic` block.

        The hook is private, but a public one would add a round trip. test_servers.py fails if Django drops it.
        """
        with self.wrap_database_errors:
            self.connection.execute(BEGIN)
