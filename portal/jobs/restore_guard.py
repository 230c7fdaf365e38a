"""Decides whether consent to change what is on the platform still holds.

A restored database holds requests that have been carried out since, and perhaps overtaken by newer ones. A backup is
known by its database id. A disk snapshot keeps that id, and shows only as a long time in which no worker ran.
"""

from typing import TYPE_CHECKING

from django.db import connection
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from portal.jobs.presence import LONG_ABSENCE, latest_return

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

RESTORED = _(
    "This was asked before the database was restored, and may have been done or overtaken since, so it was stopped. "
    "Check how things stand, then ask again."
)
UNATTENDED = _(
    "No worker ran for over an hour after this was asked, as when a disk snapshot is restored. It may have been done "
    "or overtaken since, so it was stopped. Check how things stand, then ask again."
)
DATABASE_ID = {
    # `backup` gives each copy a number of its own.
    "sqlite": "PRAGMA user_version",
    # pg_restore makes every table anew.
    "postgresql": "SELECT system_identifier || '/' || 'jobs_job'::regclass::oid FROM pg_control_system()",
}


def stamp() -> str:
    """Where and when consent is given. Store it with the request."""
    return f"{_database_id()}@{timezone.now().timestamp():.0f}"


def lapsed(stored_stamp: str) -> "StrOrPromise | None":
    """Why this request may have been carried out already in another copy of the database, if so."""
    database_id, _at, given_at = stored_stamp.partition("@")
    if database_id != _database_id():
        return RESTORED
    returned_at = latest_return()
    # What was asked in the last hour of an absence is too recent to come from before it.
    return UNATTENDED if returned_at and int(given_at or 0) < (returned_at - LONG_ABSENCE).timestamp() else None


def _database_id() -> str:
    with connection.cursor() as cursor:
        cursor.execute(DATABASE_ID[connection.vendor])
        return str(cursor.fetchone()[0])
