"""Django's PostgreSQL backend, with a pool that threads opt into and a limit on idle transactions."""

from typing import Any

from django.db.backends.postgresql import base
from psycopg import OperationalError
from psycopg_pool import ConnectionPool

# Set in each transaction, because PgBouncer neither passes on start-up options nor keeps a session's settings.
BEGIN = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '20s'"


class DatabaseWrapper(base.DatabaseWrapper):
    """Django makes one of these for each thread."""

    # Only threads that serve requests or jobs borrow from the pool; see `portal.core.pooling`. The few others connect
    # directly. So a lease is renewed however busy the pool is, a command reports why it could not connect, and a
    # process that forks has no pool to hand down.
    pooled = False

    @property
    def pool(self) -> ConnectionPool | None:
        return super().pool if self.pooled else None

    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        """Take a connection. A pooled one that turns out dead, as after a restart, has the pool test all the others."""
        connection = super().get_new_connection(conn_params)
        if pool := self.pool:
            # The pool's own check would pause, ever longer, after each dead connection.
            try:
                pool.check_connection(connection)
            except OperationalError:
                pool.putconn(connection)
                pool.check()
                return super().get_new_connection(conn_params)
        return connection

    def _start_transaction_under_autocommit(self) -> None:
        """Begin an `atomic` block.

        The hook is private, but a public one would add a round trip. test_servers.py fails if Django drops it.
        """
        with self.wrap_database_errors:
            self.connection.execute(BEGIN)
