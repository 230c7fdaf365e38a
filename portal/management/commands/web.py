from argparse import ArgumentParser
from typing import Any

from django.db import connections
from gunicorn.glogging import Logger

from portal import processes
from portal.core.commands import PortalCommand


class ThroughOurLogging(Logger):
    def setup(self, cfg: Any) -> None:
        """gunicorn's own handler writes plain, unredacted lines."""
        super().setup(cfg)
        self.error_log.handlers.clear()
        self.error_log.propagate = True


class Command(PortalCommand):
    help = "Run the web server (gunicorn) alone."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--host", default="127.0.0.1")
        parser.add_argument("--port", type=int, default=8000)
        parser.add_argument("--processes", type=int, default=2)

    def handle(self, *args: Any, host: str, port: int, **options: Any) -> None:
        connections.close_all()
        listener = processes.listen(host, port)
        server = processes.WebServer(listener, max(options["processes"], 1))
        server.cfg.set("logger_class", ThroughOurLogging)
        server.run()
