from argparse import ArgumentParser
from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand

from portal import processes
from portal.sandbox import catalogue
from portal.sandbox.server import serve


class Command(BaseCommand):
    help = "Run the local stand-in for HorusBI alone."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--port", type=int, default=8100)
        parser.add_argument("--apply-seconds", type=float, default=3, help="how long applying a template takes")

    def handle(self, *args: Any, port: int, apply_seconds: float, **options: Any) -> None:
        with processes.listen("127.0.0.1", port) as probe:
            port = probe.getsockname()[1]
        self.stdout.write(f"Sandbox API: http://127.0.0.1:{port}/v1\nClient token: {catalogue.CLIENT_TOKEN}")
        self.stdout.flush()
        settings.SANDBOX_DIR.parent.mkdir(mode=0o700, exist_ok=True)
        serve(settings.SANDBOX_DIR, port, apply_seconds)
