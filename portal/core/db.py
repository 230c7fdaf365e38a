from django.db import connection


def release_connection() -> None:
    """Give up this thread's PostgreSQL connection before a long wait. The next query takes another."""
    if connection.vendor == "postgresql" and not connection.in_atomic_block:
        connection.close()
