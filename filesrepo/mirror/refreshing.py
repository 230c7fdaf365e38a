"""When the mirror is refreshed: one tenant on request, those that are due, or all of them."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from django.db.models import BooleanField, ExpressionWrapper, F, Q
from django.db.models.functions import Coalesce
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from filesrepo import permissions
from filesrepo.mirror import listing, pace, readers, records
from filesrepo.mirror.listing import explain as explain
from filesrepo.models import TenantFileStats
from onboarding.models import Tenant
from portal import horusbi
from portal.audit.trail import Actor
from portal.core.errors import ServiceError
from portal.core.messages import Message
from portal.core.prepared import prepared
from portal.jobs.models import Job, JobQuerySet
from portal.jobs.queueing import enqueue
from portal.jobs.runner import JobRun, Wait
from portal.jobs.types import Queue
from portal.upstream.jobs import PlatformJobType

STALE_AFTER = timedelta(minutes=5)
# A round waits this long for an answer. A slower tenant gets a job of its own, which holds nobody up.
ROUND_TIMEOUT = timedelta(seconds=4)
# Once failures have slowed a round, it pauses between tenants.
PAUSE_SECONDS = 3
SLOWED = Message("files_refresh_slowed", _("Several tenants in a row could not be read, so the refresh goes slowly."))
# After this many in a row, it leaves the tenants that had failed before to the next time.
STOP_AFTER_FAILURES = 10
_FAILED_BEFORE = ExpressionWrapper(Q(file_stats__problem__isnull=False), BooleanField())
_QUIET_SINCE = Coalesce("file_stats__failing_since", "file_stats__changed_at")


def request(tenant: Tenant, actor: Actor) -> Job:
    actor.require(permissions.VIEW)
    return enqueue(REFRESH, records.stats_of(tenant), actor)


def request_if_stale(stats: TenantFileStats) -> None:
    token = stats.tenant.token_fingerprint
    recent = stats.tried_at and records.is_at_or_after(stats.tried_at, timezone.now() - STALE_AFTER)
    if token and (not recent or stats.tried_with not in ("", token)):
        enqueue(REFRESH, stats, Actor.system())


def request_all(actor: Actor) -> Job:
    """Queue a refresh of every tenant, due or not."""
    actor.require(permissions.VIEW)
    return enqueue(REFRESH_ALL, None, actor)


def request_due() -> Job:
    """Queue a round of the tenants that are due, unless all of them are being read."""
    return Job.objects.active().about(None).filter(kind=REFRESH_ALL.name).first() or enqueue(
        REFRESH_DUE, None, Actor.system()
    )


def latest_round() -> Job:
    """The round to show on a page. If none has run for too long, as without beat, one is queued."""
    job: Job | None = next(iter(_last_active_round() or _last_round()), None)
    if job is None or (job.finished_at and timezone.now() - job.finished_at > pace.ROUND_EVERY):
        return request_due()
    return job


def _rounds() -> JobQuerySet:
    return Job.objects.about(None).filter(kind__in=[REFRESH_ALL.name, REFRESH_DUE.name]).order_by("-pk")


_last_round, _last_active_round = prepared(lambda: _rounds()[:1]), prepared(lambda: _rounds().active()[:1])


def refresh(tenant: Tenant, check: listing.Check = lambda: None) -> None:
    """Read a tenant's whole listing. A failure removes nothing, and is kept for the pages unless it is an outage."""
    unread = listing.Reading(records.stats_of(tenant))
    try:
        [reading] = readers.read_many([unread.stats], check)
    except horusbi.PlatformError as error:
        if not listing.platform_is_down():
            unread.error = error
            unread.save()
        raise
    if reading.error:
        raise reading.error


def not_tried_since(moment: datetime, *, only_due: bool = False) -> Iterator[TenantFileStats]:
    """The tenants whose files the portal can read, longest neglected first. Those that failed last time come last."""
    now, readable = timezone.now(), Tenant.objects.on_platform().filter(token_fingerprint__isnull=False)
    waiting = readable.exclude(file_stats__tried_at__range=(moment, now))
    order = (_FAILED_BEFORE, F("file_stats__tried_at").asc(nulls_first=True), "pk")
    rows = waiting.order_by(*order).values_list("pk", "file_stats__tried_at", _QUIET_SINCE, "updated_at")
    return readers.load(readable, [row[0] for row in rows if not only_due or pace.is_due(*row, now=now)])


def _refresh_one(run: JobRun) -> None:
    refresh(Tenant.objects.get(pk=run.job.subject_id), run.check)


def _round(run: JobRun) -> None:
    """Read every tenant, or those that are due. Each keeps the time of its reading, so a round resumes by itself."""
    progress, only_due = run.job.progress, run.job.kind == REFRESH_DUE.name
    # Never in the future, or after the clock has stepped back no tenant would count as tried.
    began = datetime.fromisoformat(progress["began"]) if "began" in progress else run.job.created_at
    progress["began"] = (began := min(began, timezone.now())).isoformat()
    tally = readers.Tally(in_a_row=progress.get("in_a_row", 0))

    def tenants() -> Iterator[TenantFileStats]:
        for number, stats in enumerate(not_tried_since(began, only_due=only_due)):
            if tally.in_a_row >= STOP_AFTER_FAILURES and stats.problem:
                return
            # A slowed reader asks for the next tenant only when it has no other.
            if number and tally.slowed:
                raise Wait(SLOWED, PAUSE_SECONDS)
            yield stats

    for reading in readers.read_many(tenants(), run.check, timeout=ROUND_TIMEOUT.total_seconds(), tally=tally):
        progress["in_a_row"] = tally.in_a_row
        if reading.error is None:
            run.progressed()
        elif isinstance(reading.error, horusbi.UnknownOutcome) and timezone.now() - reading.began >= ROUND_TIMEOUT:
            request(reading.tenant, run.actor)

    # From the rows, since a worker that died took its tally with it.
    tried = TenantFileStats.objects.filter(tried_at__range=(min(began, now := timezone.now()), now))
    problems = list(tried.filter(problem__isnull=False).values_list("problem", flat=True))
    read = tried.count() - len(problems)
    # The few that are due say nothing about the rest. Each is listed with its own trouble.
    if problems and not read and not only_due:
        raise ServiceError("files_refresh_failed", _("No tenant's files could be read. %(why)s"), why=problems[-1])
    run.note(
        "files_refreshed", _("Tenants read: %(read)s. Could not be read: %(failed)s."), read=read, failed=len(problems)
    )


REFRESH = PlatformJobType(
    "refresh_files", _("Refresh a tenant's files"), Queue.HOUSEKEEPING, _refresh_one, max_failures=3
)
REFRESH_ALL = PlatformJobType("refresh_all_files", _("Refresh every tenant's files"), Queue.HOUSEKEEPING, _round)
REFRESH_DUE = PlatformJobType("refresh_due_files", _("Refresh the files that are due"), Queue.HOUSEKEEPING, _round)
