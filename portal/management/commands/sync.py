from typing import Any

from django.core.management.base import CommandError

from onboarding import sync
from portal.audit.trail import Actor
from portal.core.commands import PortalCommand
from portal.core.phrases import say
from portal.jobs.running import run_here


class Command(PortalCommand):
    help = "Refresh the mirrors from the platform. Needs no worker."

    def handle(self, *args: Any, **options: Any) -> None:
        job = run_here(sync.request_sync(Actor.command()))
        if job.error:
            raise CommandError(say(job.error))
        self.stdout.write(say(job.timeline[-1]["what"]))
