import fcntl
import os
from argparse import ArgumentParser
from contextlib import ExitStack
from typing import Any

from cryptography.fernet import Fernet
from django.conf import settings
from django.core.management.base import CommandError

from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.crypto import installation, keys, rotation
from portal.jobs.models import Worker
from portal.ops.commands import PortalCommand


class Command(PortalCommand):
    help = "Re-encrypt every secret with a new key. The portal may be running; if interrupted, run it again."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--forget-old", action="store_true", help="make no key, and drop the old ones from the key file"
        )

    def handle(self, *args: Any, forget_old: bool, **options: Any) -> None:
        with ExitStack() as held:
            # The folder itself, since a lock file that root had made would keep the portal's own user out.
            held.callback(os.close, lock := os.open(settings.DATA_DIR, os.O_RDONLY))
            try:
                # Two at once could each write the key file without the other's key.
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise CommandError("Another rotate_keys is running. Wait for it to end.") from None
            if settings.ENCRYPTION_KEYS:
                self._require_new_key_in_use()
            elif not (forget_old or rotation.unfinished()):
                self._write((Fernet.generate_key().decode(), *keys.listed()))
            self._sweep()
            if settings.ENCRYPTION_KEYS:
                self.stdout.write("Only the first key of PORTAL_ENCRYPTION_KEYS is needed now, except by old backups.")
            elif forget_old:
                self._write(keys.listed()[:1])
                self.stdout.write("The old keys are gone from the key file. Backups made with them need your copy.")
            else:
                self.stdout.write(f"Copy {keys.source()} to where you keep it. `--forget-old` then drops the old keys.")

    def _write(self, listed: tuple[str, ...]) -> None:
        try:
            keys.rewrite_file(listed)
        except OSError as error:
            raise CommandError(f"{keys.source()} was not changed ({error.strerror}). Run this as its owner.") from None

    def _require_new_key_in_use(self) -> None:
        if len(keys.listed()) < 2:
            raise CommandError("Put a new key first in PORTAL_ENCRYPTION_KEYS, before the old one, and restart.")
        in_use = set(Worker.objects.alive().values_list("key", flat=True))
        if in_use and not (in_use == {keys.current_fingerprint()} and installation.started_with_first_key()):
            raise CommandError("The running portal does not have the new key yet. Restart every process first.")

    def _sweep(self) -> None:
        total = 0
        # Until a pass finds nothing: a write that was under way may have used the old key.
        while (sweep := rotation.Sweep().run()).renewed:
            total += sweep.renewed
        trail.record(trail.Actor.command(), AuditAction.PORTAL_KEYS_ROTATED, values=total)
        self.stdout.write(f"Values re-encrypted: {total}.")
        if sweep.unreadable:
            some = ", ".join(sweep.unreadable[:5])
            raise CommandError(f"No key opens {some}. Add the missing key to the end of {keys.source()} and run again.")
