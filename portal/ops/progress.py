"""How a command follows a batch."""

import time
from collections.abc import Callable

from django.conf import settings
from django.core.management.base import BaseCommand, CommandError
from django.utils.translation import gettext as _
from rich.console import Console
from rich.progress import Progress

from onboarding.batches.models import Batch
from portal.core.messages import render_message
from portal.core.web import local_origin
from portal.jobs.models import Worker
from portal.jobs.types import Queue
from portal.upstream import outages


def _address(batch: Batch) -> str:
    return f"{settings.PORTAL_URL or local_origin()}{batch.get_absolute_url()}"


def queued(batch: Batch) -> str:
    return _("Queued the batch %(batch)s: %(url)s") % {"batch": batch, "url": _address(batch)}


def warn_if_no_worker(command: BaseCommand) -> None:
    if Queue.BATCHES in Worker.objects.unserved_queues():
        command.stderr.write(_("No worker is running. The batch is kept, and runs once the portal is started."))


def follow(command: BaseCommand, label: str, total: int, count_left: Callable[[], int]) -> None:
    """Show a bar until no row is left, and say so whenever the platform holds the rows up."""
    with Progress(console=Console()) as bar:
        task, last_reason = bar.add_task(label, total=total), ""
        while left := count_left():
            bar.update(task, completed=total - left)
            reason = render_message(outage.reason) if (outage := outages.current()) else ""
            if reason and reason != last_reason:
                command.stderr.write(reason)
            last_reason = reason
            time.sleep(0.2 + left / 10_000)
        bar.update(task, completed=total)


def paused(batch: Batch) -> CommandError:
    message = _("The batch %(batch)s is paused. %(why)s Resume it at %(url)s")
    return CommandError(message % {"batch": batch, "why": render_message(batch.reason), "url": _address(batch)})


def interrupted() -> CommandError:
    return CommandError(_("Interrupted. What was queued goes on; pause or cancel it in the portal."))
