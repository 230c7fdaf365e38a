"""Consent to change what is on the platform holds only in the copy of the database where it was given.

A restored backup still holds requests that have been carried out since, and perhaps overtaken by newer ones.
"""

from django.db import connection
from django.utils.translation import gettext_lazy as _

RESTORED = _(
    "This was asked before the database was restored, and may have been done or overtaken since, so it was stopped. "
    "Check how things stand, then ask again."
)
IDENTITY = {
    # `backup` gives each copy a number of its own.
    "sqlite": "PRAGMA user_version",
    # pg_restore makes every table anew.
    "postgresql": "SELECT system_identifier || '/' || 'jobs_job'::regclass::oid FROM pg_control_system()",
}


def this_copy() -> str:
    with connection.cursor() as cursor:
        cursor.execute(IDENTITY[connection.vendor])
        return str(cursor.fetchone()[0])
