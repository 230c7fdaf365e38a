"""When the mirror is refreshed: one tenant on request, and all of them in turn."""

import time
from collections.abc import Iterator
from datetime import datetime, timedelta

from django.db.models import BooleanField, ExpressionWrapper, F, Q
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from filesrepo.mirror import listing, records
from filesrepo.models import Shelf
from onboarding.models import Tenant
from portal import horusbi
from portal.audit.trail import Actor
from portal.core.errors import ServiceError
from portal.core.messages import Message
from portal.horusbi.files import Files
from portal.jobs.models import Job
from portal.jobs.queueing import enqueue
from portal.jobs.runner import JobRun, Wait
from portal.jobs.types import Queue
from portal.upstream import platform
from portal.upstream.jobs import PlatformJobType

STALE_AFTER = timedelta(minutes=5)
ROUND_EVERY = timedelta(minutes=15)
# The round waits this long for an answer. A slower tenant gets a job of its own, which holds nobody up.
ROUND_TIMEOUT = 4
# After this many failures in a row, the round pauses between tenants.
PAUSE_AFTER_FAILURES, PAUSE_SECONDS = 3, 3
# After this many, it leaves the tenants that had failed before to the next round.
STOP_AFTER_FAILURES = 10
_FAILED_BEFORE = ExpressionWrapper(Q(shelf__problem__isnull=False), BooleanField())


def request(tenant: Tenant, actor: Actor) -> Job:
    return enqueue(REFRESH, records.shelf_of(tenant), actor)


def request_if_stale(shelf: Shelf) -> None:
    token = shelf.tenant.token_fingerprint
    recent = shelf.tried_at and records.is_since(shelf.tried_at, timezone.now() - STALE_AFTER)
    if token and (not recent or shelf.tried_with not in ("", token)):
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


def refresh(tenant: Tenant, check: listing.Check = lambda: None, timeout: float = Files.timeout) -> None:
    """A failure removes nothing. Unless it comes from an outage, it is remembered for the pages to show."""
    began, shelf = timezone.now(), Shelf.objects.filter(pk=records.shelf_of(tenant).pk)
    try:
        listing.read_all(Files(tenant.api(), timeout), tenant, check)
    except (horusbi.PlatformError, ServiceError) as error:
        if not listing.platform_is_down():
            shelf.update(tried_at=began, tried_with=tenant.token_fingerprint or "", problem=why(error))
        raise


def why(error: horusbi.PlatformError | ServiceError) -> Message:
    return error.message if isinstance(error, ServiceError) else platform.explain(error)


def not_tried_since(moment: datetime) -> Iterator[Tenant]:
    """The tenants whose files the portal can read, longest neglected first. Those that failed last time come last."""
    readable = Tenant.objects.on_platform().filter(token_fingerprint__isnull=False)
    waiting = readable.exclude(shelf__tried_at__range=(moment, timezone.now()))
    order = (_FAILED_BEFORE, F("shelf__tried_at").asc(nulls_first=True), "pk")
    for pk in list(waiting.order_by(*order).values_list("pk", flat=True)):
        yield from waiting.filter(pk=pk).only("name", "token", "token_fingerprint")


def _refresh_one(run: JobRun) -> None:
    refresh(Tenant.objects.get(pk=run.job.subject_id), run.check)


def _refresh_all(run: JobRun) -> None:
    tally, now = run.job.progress, timezone.now()
    # Never in the future, or after the clock has stepped back no tenant would count as tried.
    began = min(datetime.fromisoformat(tally["began"]) if "began" in tally else run.job.created_at, now)
    tally.update({"read": 0, "failed": 0, "in_a_row": 0} | tally, began=began.isoformat())
    for tenant in not_tried_since(began):
        run.check()
        if tally["in_a_row"] >= STOP_AFTER_FAILURES and records.shelf_of(tenant).problem:
            break
        if problem := _visit(run, tenant):
            tally.update(failed=tally["failed"] + 1, in_a_row=tally["in_a_row"] + 1, problem=problem)
            if tally["in_a_row"] >= PAUSE_AFTER_FAILURES:
                raise Wait(
                    Message(
                        "files_refresh_slowed",
                        _("Several tenants in a row could not be read, so the refresh goes slowly."),
                    ),
                    PAUSE_SECONDS,
                )
        else:
            tally.update(read=tally["read"] + 1, in_a_row=0)
            run.progressed()
    if tally["failed"] and not tally["read"]:
        raise ServiceError("files_refresh_failed", _("No tenant's files could be read. %(why)s"), why=tally["problem"])
    run.note(
        "files_refreshed",
        _("Tenants read: %(read)s. Could not be read: %(failed)s."),
        read=tally["read"],
        failed=tally["failed"],
    )


def _visit(run: JobRun, tenant: Tenant) -> Message | None:
    """Refresh one tenant, and return its own trouble, if any. Trouble that concerns every tenant is raised."""
    began = time.monotonic()
    try:
        refresh(tenant, run.check, ROUND_TIMEOUT)
    except (horusbi.Refusal, horusbi.UnknownOutcome, ServiceError) as error:
        if isinstance(error, horusbi.Redirected) or listing.platform_is_down():
            raise
        if time.monotonic() - began >= ROUND_TIMEOUT:
            request(tenant, run.actor)
        return why(error)
    return None


REFRESH = PlatformJobType(
    "refresh_files", _("Refresh a tenant's files"), Queue.HOUSEKEEPING, _refresh_one, max_failures=3
)
ROUND = PlatformJobType("refresh_all_files", _("Refresh every tenant's files"), Queue.HOUSEKEEPING, _refresh_all)
