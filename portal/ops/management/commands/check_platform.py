from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError
from django.utils.translation import gettext as _

from onboarding.platform_check import checking
from portal.audit.trail import Actor
from portal.core.messages import render_message
from portal.jobs.runner import run_in_process
from portal.ops.commands import PortalCommand


class Command(PortalCommand):
    help = "Try, on a test tenant, what the platform's documentation leaves open. Needs no worker."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("external_id", metavar="EXTERNAL_ID", help="a test tenant that holds no secrets")
        parser.add_argument("--yes", action="store_true", help="run the check; without this it says what it would do")

    def handle(self, *args: Any, external_id: str, yes: bool, **options: Any) -> None:
        tenant = checking.find_test_tenant(external_id)
        if not yes:
            self.stdout.write(_("The check changes “%(name)s”, so use it on a test tenant only.") % {"name": tenant})
            self.stdout.write("\n".join(f"- {step}" for step in checking.WHAT_IT_DOES))
            self.stdout.write(_("Nothing was done. Add --yes to run it."))
            return
        job = run_in_process(checking.request_check(tenant, Actor.command()))
        if job.error:
            raise CommandError(f"{render_message(job.error)} {checking.describe_leftovers(job)}".strip())
        # The report alone goes to standard output, so that it can be saved and sent as it is.
        for _at, step in job.steps():
            self.stderr.write(render_message(step), style_func=str)
        self.stdout.write(checking.report() or "")
