from argparse import ArgumentParser
from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand, CommandError

from portal import horusbi
from portal.ops import processes
from portal.sandbox import catalogue
from portal.sandbox.control import Sandbox
from portal.sandbox.server import serve
from portal.upstream import platform


class Command(BaseCommand):
    help = "Run the local stand-in for HorusBI alone."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--port", type=int, default=8100)
        parser.add_argument("--apply-seconds", type=float, default=3, help="how long applying a template takes")
        parser.add_argument("--install-agents", action="store_true", help="bring a running sandbox's agents online")

    def handle(self, *args: Any, port: int, apply_seconds: float, install_agents: bool, **options: Any) -> None:
        if install_agents:
            return self.install_agents()
        processes.lock_folder(settings.SANDBOX_DIR.parent, "sandbox")
        with processes.listen("127.0.0.1", port) as probe:
            port = probe.getsockname()[1]
        self.stdout.write(f"Sandbox API: http://127.0.0.1:{port}/v1\nClient token: {catalogue.CLIENT_TOKEN}")
        self.stdout.flush()
        serve(settings.SANDBOX_DIR, port, apply_seconds)

    def install_agents(self) -> None:
        if not settings.SANDBOX:
            raise CommandError("This portal is set up for the real platform, whose agents are installed by hand.")
        try:
            sandbox = Sandbox(platform.api_url())
            agents = {tenant.agent_id for tenant in sandbox.tenants() if tenant.agent_id and tenant.dedicated}
        except (horusbi.NotSent, OSError):
            raise CommandError("The sandbox is not running. Start the portal first, from the same folder.") from None
        for agent_id in agents:
            sandbox.install_agent(agent_id)
        self.stdout.write(f"Dedicated agents now online: {len(agents)}.")
