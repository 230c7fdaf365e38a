"""When the mirror is refreshed: one tenant on request, and all of them in turn."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta

from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from filesrepo import listing, mirror
from filesrepo.models import Shelf
from onboarding.models import Tenant
from portal import horusbi
from portal.audit.trail import Actor
from portal.core.phrases import Phrase, Refused
from portal.horusbi.files import Files
from portal.jobs.kinds import Kind, Queue
from portal.jobs.models import Job
from portal.jobs.queueing import enqueue
from portal.jobs.running import Run
from portal.upstream import platform

STALE_AFTER = timedelta(minutes=5)
ROUND_EVERY = timedelta(minutes=15)


def request(tenant: Tenant, actor: Actor) -> Job:
    return enqueue(REFRESH, mirror.shelf_of(tenant), actor)


def request_if_stale(shelf: Shelf) -> None:
    if shelf.tenant.token_fingerprint and (shelf.tried_at is None or timezone.now() - shelf.tried_at > STALE_AFTER):
        enqueue(REFRESH, shelf, Actor.system())


def request_round(actor: Actor) -> Job:
    """One job visits every tenant, so it takes one thread however many there are and holds nobody up."""
    return enqueue(ROUND, None, actor)


def latest_round() -> Job | None:
    return Job.objects.about(None).filter(kind=ROUND.name).order_by("-pk").first()


def request_round_if_stale() -> Job:
    job = latest_round()
    stale = job is None or (job.finished_at and timezone.now() - job.finished_at > ROUND_EVERY)
    return request_round(Actor.system()) if stale or job is None else job


def refresh(tenant: Tenant, check: listing.Check = lambda: None) -> None:
    """A failure removes nothing, and is remembered for the pages to show."""
    began = timezone.now()
    try:
        listing.read_all(Files(tenant.api()), tenant, check)
    except (horusbi.PlatformError, Refused) as error:
        Shelf.objects.filter(pk=mirror.shelf_of(tenant).pk).update(tried_at=began, problem=why(error))
        raise


def why(error: horusbi.PlatformError | Refused) -> Phrase:
    return error.phrase if isinstance(error, Refused) else platform.explain(error)


def not_tried_since(moment: datetime) -> Iterator[Tenant]:
    """The tenants whose files the portal can read, longest neglected first."""
    readable = Tenant.objects.on_platform().filter(token_fingerprint__isnull=False)
    waiting = readable.exclude(shelf__tried_at__gte=moment)
    for pk, _tried in sorted(waiting.values_list("pk", "shelf__tried_at"), key=lambda row: (bool(row[1]), row[1])):
        yield from waiting.filter(pk=pk).only("name", "token")


def _refresh_one(run: Run) -> None:
    refresh(Tenant.objects.get(pk=run.job.subject_id), run.check)


def _refresh_all(run: Run) -> None:
    for tenant in not_tried_since(run.job.created_at):
        run.check()
        # One tenant's trouble stays on its shelf. A platform that is down, or asks for a pause, holds the round.
        with suppress(horusbi.Refusal, horusbi.UnknownOutcome, Refused):
            refresh(tenant, run.check)
            run.progressed()


REFRESH = Kind("refresh_files", _("Refresh a tenant's files"), Queue.HOUSEKEEPING, _refresh_one, max_setbacks=3)
ROUND = Kind("refresh_all_files", _("Refresh every tenant's files"), Queue.HOUSEKEEPING, _refresh_all)
