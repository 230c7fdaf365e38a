from typing import Any

from django.core.management.commands import flush

from portal.audit import triggers


class Command(flush.Command):
    """Django's `flush`, which tests use. It alone may empty the audit trail."""

    def handle(self, **options: Any) -> None:
        triggers.allow_flush()
        try:
            super().handle(**options)
        finally:
            triggers.install()
