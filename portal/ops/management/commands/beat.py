from typing import Any

from portal.jobs import worker
from portal.ops.commands import PortalCommand


class Command(PortalCommand):
    help = "Run Celery beat, which schedules syncs and clean-ups. One is enough."

    def handle(self, *args: Any, **options: Any) -> None:
        worker.beat()
