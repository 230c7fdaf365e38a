from typing import Any

from django.core.management.base import CommandError
from django.utils import timezone
from django.utils.translation import gettext as _

from filesrepo.mirror import refreshing
from onboarding.services import sync
from portal import horusbi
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

        refreshed = failed = 0
        for tenant in refreshing.not_tried_since(began):
            try:
                refreshing.refresh(tenant)
                refreshed += 1
            except (horusbi.Refusal, horusbi.UnknownOutcome) as error:
                self.stderr.write(f"{tenant}: {render_message(refreshing.explain(error))}")
                failed += 1
        self.stdout.write(_("Tenants whose files were refreshed: %(count)s.") % {"count": refreshed})
        if failed:
            raise CommandError(_("Tenants whose files could not be read: %(count)s.") % {"count": failed})
