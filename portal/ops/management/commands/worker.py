from argparse import ArgumentParser
from typing import Any

from django.conf import settings

from portal.jobs.types import Queue
from portal.ops import processes
from portal.ops.commands import PortalCommand


class Command(PortalCommand):
    help = "Run a Celery worker for each queue."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--queue", action="append", choices=Queue.values, help="only this one; may be repeated")

    def handle(self, *args: Any, queue: list[str] | None, **options: Any) -> None:
        with processes.Supervisor(grace_seconds=settings.HORUSBI_APPLY_TIMEOUT + 10) as supervisor:
            supervisor.start(processes.workers(queue or Queue.values))
            supervisor.watch()
