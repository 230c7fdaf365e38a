from typing import Any

from django.core.management.commands import migrate

from portal.crypto import installation


class Command(migrate.Command):
    def handle(self, *args: Any, **options: Any) -> None:
        # An upgrade with the wrong settings must stop before it changes anything.
        installation.verify_if_claimed()
        if options["verbosity"]:
            self.stdout.write(f"Migrating {installation.describe()}.")
        super().handle(*args, **options)
