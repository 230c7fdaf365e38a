from typing import Any

from django.core.management.base import CommandError
from django.utils import timezone
from django.utils.translation import gettext as _

from filesrepo.mirror import readers, refreshing
from onboarding.services import sync
from portal.audit.trail import Actor
from portal.core.messages import render_message
from portal.jobs.runner import run_in_process
from portal.ops.commands import PortalCommand


class Command(PortalCommand):
    help = "Refresh the mirrors of tenants and files from the platform. Needs no worker."

    def handle(self, *args: Any, **options: Any) -> None:
        began = timezone.now()
        job = run_in_process(sync.request_sync(Actor.command()))
        if job.error:
            raise CommandError(render_message(job.error))
        self.stdout.write(render_message(job.timeline[-1]["what"]))

        tally = readers.Tally()
        for reading in readers.read_many(refreshing.not_tried_since(began), tally=tally):
            if reading.error:
                self.stderr.write(f"{reading.tenant}: {render_message(refreshing.explain(reading.error))}")
        self.stdout.write(_("Tenants whose files were refreshed: %(count)s.") % {"count": tally.read})
        if tally.failed:
            raise CommandError(_("Tenants whose files could not be read: %(count)s.") % {"count": tally.failed})
