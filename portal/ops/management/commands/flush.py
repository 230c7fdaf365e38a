from typing import Any

from django.core.management.commands import flush

from portal.audit import triggers


class Command(flush.Command):
    """Emptying the whole database, as tests do, is the one thing that may empty the audit trail."""

    def handle(self, **options: Any) -> None:
        triggers.lift()
        try:
            super().handle(**options)
        finally:
            triggers.install()
