import sqlite3
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError

from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.crypto import installation
from portal.ops import backups
from portal.ops.commands import PortalCommand


class Command(PortalCommand):
    help = "Fill an unused database, SQLite or PostgreSQL, and the spool from a folder that `backup` made."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("folder", type=Path)

    def prepare(self) -> None:
        """Check nothing: the usual check would claim the empty database, and make it a key."""

    def handle(self, *args: Any, folder: Path, **options: Any) -> None:
        try:
            backups.restore(folder)
        except (OSError, sqlite3.Error) as error:
            raise CommandError(f"{folder} was not restored ({error}). Name a folder that `backup` made.") from None
        trail.record(trail.Actor.command(), AuditAction.PORTAL_RESTORED, target=folder.resolve())
        self.stdout.write(f"Restored into {installation.describe()}.")
        self.stdout.write("Start the portal, then run `sync` to catch up with the platform.")
