"""When the mirror is refreshed: one tenant on request, and all of them in turn."""

import time
from collections.abc import Iterator
from datetime import datetime, timedelta

from django.db.models import BooleanField, ExpressionWrapper, F, Q
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from filesrepo import permissions
from filesrepo.mirror import listing, records
from filesrepo.models import TenantFileStats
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
REFRESH_ALL_EVERY = timedelta(minutes=15)
# A refresh of all waits this long for an answer. A slower tenant gets a job of its own, which holds nobody up.
REFRESH_ALL_TIMEOUT = 4
# After this many failures in a row, it pauses between tenants.
PAUSE_AFTER_FAILURES, PAUSE_SECONDS = 3, 3
# After this many, it leaves the tenants that had failed before to the next time.
STOP_AFTER_FAILURES = 10
_FAILED_BEFORE = ExpressionWrapper(Q(file_stats__problem__isnull=False), BooleanField())


def request(tenant: Tenant, actor: Actor) -> Job:
    actor.require(permissions.VIEW)
    return enqueue(REFRESH, records.stats_of(tenant), actor)


def request_if_stale(stats: TenantFileStats) -> None:
    token = stats.tenant.token_fingerprint
    recent = stats.tried_at and records.is_at_or_after(stats.tried_at, timezone.now() - STALE_AFTER)
    if token and (not recent or stats.tried_with not in ("", token)):
        enqueue(REFRESH, stats, Actor.system())


def request_all(actor: Actor) -> Job:
    """Queue a refresh of every tenant. One job visits them all, so it takes one thread however many there are."""
    actor.require(permissions.VIEW)
    return enqueue(REFRESH_ALL, None, actor)


def request_all_if_stale() -> Job:
    """The latest job that refreshes every tenant: a new one, if the last ended long ago."""
    job = Job.objects.about(None).filter(kind=REFRESH_ALL.name).order_by("-pk").first()
    if job is None or (job.finished_at and timezone.now() - job.finished_at > REFRESH_ALL_EVERY):
        return request_all(Actor.system())
    return job


def refresh(tenant: Tenant, check: listing.Check = lambda: None, timeout: float = Files.timeout) -> None:
    """Read a tenant's whole listing. A failure removes nothing, and is kept for the pages unless it is an outage."""
    began, stats = timezone.now(), TenantFileStats.objects.filter(pk=records.stats_of(tenant).pk)
    try:
        listing.read_all(Files(tenant.api(), timeout), tenant, check)
    except (horusbi.PlatformError, ServiceError) as error:
        if not listing.platform_is_down():
            stats.update(tried_at=began, tried_with=tenant.token_fingerprint or "", problem=explain(error))
        raise


def explain(error: horusbi.PlatformError | ServiceError) -> Message:
    return error.message if isinstance(error, ServiceError) else platform.explain(error)


def not_tried_since(moment: datetime) -> Iterator[Tenant]:
    """The tenants whose files the portal can read, longest neglected first. Those that failed last time come last."""
    readable = Tenant.objects.on_platform().filter(token_fingerprint__isnull=False)
    waiting = readable.exclude(file_stats__tried_at__range=(moment, timezone.now()))
    order = (_FAILED_BEFORE, F("file_stats__tried_at").asc(nulls_first=True), "pk")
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
        if tally["in_a_row"] >= STOP_AFTER_FAILURES and records.stats_of(tenant).problem:
            break
        if problem := _try_refresh(run, tenant):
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


def _try_refresh(run: JobRun, tenant: Tenant) -> Message | None:
    """Refresh one tenant, and return its own trouble, if any. Trouble that concerns every tenant is raised."""
    began = time.monotonic()
    try:
        refresh(tenant, run.check, REFRESH_ALL_TIMEOUT)
    except (horusbi.Refusal, horusbi.UnknownOutcome, ServiceError) as error:
        if isinstance(error, horusbi.Redirected) or listing.platform_is_down():
            raise
        if time.monotonic() - began >= REFRESH_ALL_TIMEOUT:
            request(tenant, run.actor)
        return explain(error)
    return None


REFRESH = PlatformJobType(
    "refresh_files", _("Refresh a tenant's files"), Queue.HOUSEKEEPING, _refresh_one, max_failures=3
)
REFRESH_ALL = PlatformJobType("refresh_all_files", _("Refresh every tenant's files"), Queue.HOUSEKEEPING, _refresh_all)
