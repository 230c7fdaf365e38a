import sqlite3
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management.base import CommandError
from django.db import connection
from django.utils import timezone

from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.crypto import installation, keys
from portal.ops import backups
from portal.ops.commands import PortalCommand, needs_migrating


class Command(PortalCommand):
    help = "Copy the SQLite database and the upload spool into a new folder. The portal may be running."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("folder", nargs="?", type=Path, help="default: backups/DATE-TIME in the data folder")

    def prepare(self) -> None:
        # An earlier version's database is the one that most needs a backup.
        if not (needs_migrating() and installation.verify_if_claimed()):
            super().prepare()

    def handle(self, *args: Any, folder: Path | None, **options: Any) -> None:
        if connection.vendor != "sqlite":
            raise CommandError("This portal is on PostgreSQL. Use pg_dump, as docs/operating.md shows.")
        folder = (folder or settings.DATA_DIR / "backups" / f"{timezone.localtime():%Y%m%d-%H%M%S}").resolve()
        if folder.exists() or folder.is_relative_to(settings.SPOOL_DIR):
            raise CommandError(f"{folder} already exists, or is in the spool. Name a new folder elsewhere.")
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            backups.take(folder)
        except (OSError, sqlite3.Error) as error:
            raise CommandError(
                f"No backup was made ({error}). Choose a folder that is writable and has room."
            ) from None
        if not needs_migrating():
            trail.record(trail.Actor.command(), AuditAction.PORTAL_BACKED_UP, target=folder)
        self.stdout.write(f"Backed up to {folder}\nKeep it private: only its secrets are encrypted.")
        self.stdout.write(f"Restoring it needs the keys in {keys.source()}. Keep a copy of them apart from it.")
