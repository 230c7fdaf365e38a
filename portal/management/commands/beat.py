from typing import Any

from portal.core.commands import PortalCommand
from portal.jobs import worker


class Command(PortalCommand):
    help = "Run Celery beat, which schedules syncs and clean-ups. One is enough."

    def handle(self, *args: Any, **options: Any) -> None:
        worker.beat()
