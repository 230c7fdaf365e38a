from argparse import ArgumentParser
from typing import Any

from django.db import connections

from portal.ops import processes
from portal.ops.commands import PortalCommand


class Command(PortalCommand):
    help = "Run the web server (gunicorn) alone."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--host", default="127.0.0.1")
        parser.add_argument("--port", type=int, default=8000)
        parser.add_argument("--processes", type=int, default=processes.WEB_PROCESSES)

    def handle(self, *args: Any, host: str, port: int, **options: Any) -> None:
        connections.close_all()
        listener = processes.listen(host, port)
        processes.WebServer(listener, max(options["processes"], 1)).run()
