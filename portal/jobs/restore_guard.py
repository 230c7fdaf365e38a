"""Stops a restored database from carrying out a request a second time.

A restored database holds requests that have been carried out since, and perhaps overtaken by newer ones. A backup is
known by its database id. A disk snapshot keeps that id, and shows only as a long time in which no worker ran.
"""

from django.db import connection
from django.db.models import Q, TextField
from django.db.models.expressions import RawSQL
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from portal.core.messages import Message
from portal.jobs.presence import LONG_ABSENCE, latest_return

RESTORED = Message(
    "asked_before_restore",
    _(
        "This was asked before the database was restored, and may have been done or overtaken since, "
        "so it was stopped. Check how things stand, then ask again."
    ),
)
UNATTENDED = Message(
    "asked_before_long_stop",
    _(
        "No worker ran for over an hour after this was asked, as when a disk snapshot is restored. "
        "It may have been done or overtaken since, so it was stopped. Check how things stand, then ask again."
    ),
)
DATABASE_ID = {
    # `backup` gives each copy a number of its own.
    "sqlite": "SELECT user_version FROM pragma_user_version",
    # pg_restore makes every table anew.
    "postgresql": "SELECT system_identifier || '/' || 'jobs_job'::regclass::oid FROM pg_control_system()",
}


def stamp() -> str:
    """Name this copy of the database and the present time. Store the result with a request."""
    return f"{_database_id()}@{timezone.now().timestamp():.0f}"


def lapsed(stored_stamp: str) -> Message | None:
    """Return why the request must not run, if another copy of the database may have carried it out."""
    if from_another_copy(stored_stamp):
        return RESTORED
    given_at, returned_at = stored_stamp.partition("@")[2], latest_return()
    # What was asked in the last hour of an absence is too recent to come from before it.
    return UNATTENDED if returned_at and int(given_at or 0) < (returned_at - LONG_ABSENCE).timestamp() else None


def from_another_copy(stored_stamp: str, database_id: str | int | None = None) -> bool:
    return stored_stamp.partition("@")[0] != (_database_id() if database_id is None else str(database_id))


def database_id_column() -> RawSQL:
    """Select it with a stamp and pass it to `from_another_copy`, to save a query."""
    return RawSQL(DATABASE_ID[connection.vendor], [], TextField())


def stamped_here() -> Q:
    """Matches the rows whose `stamp` this copy of the database gave."""
    return Q(stamp__startswith=f"{_database_id()}@")


def _database_id() -> str:
    with connection.cursor() as cursor:
        cursor.execute(DATABASE_ID[connection.vendor])
        return str(cursor.fetchone()[0])
