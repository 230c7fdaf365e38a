import logging.config
import time
from argparse import ArgumentParser
from functools import partial
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import call_command
from django.core.management.base import CommandError

from onboarding.models import Template, Tenant
from portal.accounts import people
from portal.audit.trail import Actor
from portal.crypto import installation
from portal.dashboard import health
from portal.jobs import worker
from portal.jobs.types import Queue
from portal.ops import processes
from portal.ops.commands import PortalCommand, needs_migrating
from portal.sandbox.server import serve


def _seed(apply_seconds: float, *, history: bool) -> None:
    # Imported in its own process, so that the workers do not inherit all that it uses.
    from portal.ops import demo, demo_history

    (demo_history if history else demo).seed(apply_seconds)


class Command(PortalCommand):
    help = "Run the whole portal on this machine: web server, workers, beat and, with no client token, the sandbox."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--host", default="127.0.0.1")
        parser.add_argument("--port", type=int, default=8000)
        parser.add_argument(
            "--apply-seconds", type=float, default=3, help="how long the sandbox takes to apply a template"
        )
        parser.add_argument(
            "--no-history", action="store_true", help="give a new sandbox only its seven example tenants"
        )

    def prepare(self) -> None:
        """Check nothing yet: `handle` does, once it knows that the folder and the port are free."""

    def handle(self, *args: Any, host: str, port: int, apply_seconds: float, **options: Any) -> None:
        if options["verbosity"] < 2:
            settings.LOGGING["loggers"]["portal"]["level"] = "WARNING"  # type: ignore[index]
            logging.config.dictConfig(settings.LOGGING)
        own_sandbox = settings.SANDBOX and not settings.HORUSBI_API_URL
        processes.lock_folder(settings.DATA_DIR, "portal")
        if own_sandbox:
            processes.lock_folder(settings.SANDBOX_DIR.parent, "sandbox")
        listener = processes.listen(host, port)
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        settings.PORTAL_URL = settings.PORTAL_URL or address
        settings.ADDRESS_FILE.write_text(address)
        if needs_migrating():
            self._print("Preparing the database…")
            call_command("migrate", verbosity=0)
        installation.verify()
        first_run = not User.objects.exists()
        if first_run:
            password = people.new_password()
            people.add_administrator("admin", password, Actor.command())
            self._print(f"\n  User:      admin\n  Password:  {password}   (shown only this once)")

        with processes.Supervisor(grace_seconds=8) as supervisor:
            if own_sandbox:
                self._start_sandbox(supervisor, apply_seconds)
                if first_run and not (Tenant.objects.exists() or Template.objects.exists()):
                    processes.fork("demo", partial(_seed, apply_seconds, history=not options["no_history"])).join()
            supervisor.start(processes.web(listener) | processes.workers(Queue.values) | {"beat": worker.beat})
            self._report_health()
            self._print(f"  Address:   {address}/\n")
            if settings.SANDBOX:
                self._print(
                    "Running against the sandbox; nothing reaches HorusBI. Set HORUSBI_CLIENT_TOKEN to change that."
                )
            else:
                self._print(f"Running against {settings.HORUSBI_API_URL}.")
            self._print("Ctrl-C stops everything.")
            supervisor.watch()

    def _print(self, text: str) -> None:
        self.stdout.write(text)
        self.stdout.flush()

    def _start_sandbox(self, supervisor: processes.Supervisor, apply_seconds: float) -> None:
        announcement = settings.SANDBOX_DIR / "url"
        announcement.unlink(missing_ok=True)
        supervisor.start({processes.SANDBOX: partial(serve, settings.SANDBOX_DIR, apply_seconds=apply_seconds)})
        while not announcement.exists():
            if not supervisor.children[processes.SANDBOX].is_alive():
                raise CommandError(f"The sandbox did not start. Check the folder {settings.SANDBOX_DIR}.")
            time.sleep(0.01)

    def _report_health(self) -> None:
        deadline = time.monotonic() + 10
        while (
            faults := {part: how for part, how in health.parts().items() if how != "ok"}
        ) and time.monotonic() < deadline:
            time.sleep(0.05)
        for part, how in faults.items():
            self._print(f"Warning: {part}: {how}. Work waits until this is mended; `doctor` says more.")
