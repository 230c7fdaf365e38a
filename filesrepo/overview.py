"""What the pages say about one tenant's files as a whole, and about every tenant's."""

from datetime import timedelta
from typing import Any

from django.core.cache import cache
from django.db.models import Count, Max, Min, Prefetch, Q, QuerySet, Sum
from django.utils import timezone

from filesrepo import bulk, deletion, visibility
from filesrepo.mirror import pace, refreshing
from filesrepo.models import (
    NEWEST_FIRST,
    SPOOLED,
    STOPPED,
    UNDER_WAY,
    File,
    Selection,
    TenantFileStats,
    Upload,
    UploadState,
)
from filesrepo.uploads import progress
from onboarding.models import State, Tenant
from portal.audit.trail import Actor
from portal.core.prepared import prepared
from portal.jobs.models import ACTIVE, Job
from portal.ui.pagination import CappedPaginator

UPLOADS_SHOWN = 8
STORED_SHOWN = 3
WORKLIST_ROWS = 6
BUSY_SECONDS, IDLE_SECONDS = 1, 5
# What a table of files shows. Its other columns would only take time to read.
LISTED_FIELDS = ["tenant", "name", "size", "origin", "public", "modified_at", "uploader", "uploaded_by"]
LISTED_FIELDS += ["deleter", "problem", "unreadable"]
RECENT = timedelta(minutes=5)
SELECTION_SHOWN_FOR = timedelta(days=1)
# A change to many files may fail for thousands. Its own page lists them all.
MAX_JOBS_SHOWN = 500
# Adding up more tenants than this would slow every page, so the sums are kept for a few seconds.
MANY_TENANTS = 2000


def poll_seconds(working: object) -> int:
    """Seconds between a page's refreshes. An idle one refreshes too: others change its files, and links expire."""
    return BUSY_SECONDS if working else IDLE_SECONDS


def tenant_names() -> Prefetch[Any]:
    """Load tenants' names in a second query. A join may tempt the planner away from the index that gives the order."""
    return Prefetch("tenant", Tenant.objects.only("name"))


def of_all_tenants() -> dict[str, Any]:
    """The state of every tenant's files."""
    # The work first, and then its results: see the `live` tag.
    job, work = refreshing.latest_round(), file_work()
    return work | {"refresh_all": job, "totals": _totals(), "pace": poll_seconds(job.active or work["working"])}


def _totals() -> dict[str, Any]:
    if kept := cache.get("files-overview"):
        return dict(kept)
    sums = {name: Sum(name, default=0) for name in ("file_count", "public_count", "size")}
    found = TenantFileStats.objects.aggregate(**sums, oldest=Min("refreshed_at"), tenants=Count("pk"))
    found["overdue"] = found["oldest"] and timezone.now() - found["oldest"] > pace.MAX_AGE
    unknown = Tenant.objects.exclude(Q(platform_id=None) | Q(state=State.CLOSED)).filter(
        Q(file_stats__refreshed_at=None)
        | Q(file_stats__problem__isnull=False)
        | Q(file_stats__unreadable__0__isnull=False)
    )
    found["uninspected"] = sorted(unknown.values_list("pk", flat=True)[: CappedPaginator.cap + 1])
    if found["tenants"] > MANY_TENANTS:
        cache.set("files-overview", found, 15)
    return found


def of_tenant(tenant: Tenant, user_id: int | None) -> dict[str, Any]:
    """The state of one tenant's files, with this person's latest set of uploads."""
    # The work first, and then its results: see the `live` tag.
    refresh = Job.objects.about(TenantFileStats(tenant=tenant)).active().filter(kind=refreshing.REFRESH.name).first()
    work = file_work(tenant)
    uploads = Upload.objects.filter(tenant=tenant)
    counts = dict(uploads.filter(state__in=SPOOLED).values_list("state").annotate(Count("pk")))
    under_way = sum(counts.get(state, 0) for state in UNDER_WAY)
    stats = TenantFileStats.objects.filter(tenant=tenant).first() or TenantFileStats()
    stats.tenant = tenant
    shown = progress.annotate(_uploads_to_show(uploads))
    return work | {
        "stats": stats,
        "refresh": refresh,
        "newest": File.objects.filter(tenant=tenant).order_by(*NEWEST_FIRST)[:5],
        "upload_set": progress.latest_set(tenant.pk, user_id),
        "uploads": shown,
        "unlisted": max(sum(counts.values()) - sum(row.state in SPOOLED for row in shown), 0),
        "failed": counts.get(UploadState.FAILED, 0),
        "pace": poll_seconds(refresh or work["working"] or under_way),
    }


def _uploads_to_show(uploads: QuerySet[Upload]) -> list[Upload]:
    """Stored ones last. The rest stand in order of arrival, so a row keeps its place if it is cancelled or retried."""
    lately = uploads.filter(ended_at__gte=timezone.now() - RECENT).order_by("-ended_at")
    groups = [uploads.filter(state__in=states).order_by("pk")[:UPLOADS_SHOWN] for states in (STOPPED, UNDER_WAY)]
    groups += [
        lately.filter(state=UploadState.CANCELLED)[:UPLOADS_SHOWN],
        lately.filter(state=UploadState.DONE)[:STORED_SHOWN],
    ]
    # An upload that moved on between two of the queries is in both.
    found = {row.pk: row for group in groups for row in group}
    return sorted(found.values(), key=lambda row: (row.state == UploadState.DONE, row.pk))


def file_work(tenant: Tenant | None = None) -> dict[str, Any]:
    """What is being done to existing files, and what could not be done.

    `changes` maps a file's id to the job that is changing its visibility, or that failed to.
    A file that could not be made private stays there until it is private. Other failures are news for a few minutes.
    """
    since = timezone.now() - RECENT
    jobs = _file_jobs(since, tenant.pk) if tenant else _file_jobs(since)
    deletions = [job for job in jobs if job.kind == deletion.DELETE.name]
    changes = [job for job in jobs if job.kind == visibility.CHANGE.name]
    kept: list[File] = []
    if tenant_ids := {job.subject_id for job in deletions if not job.active}:
        kept += File.objects.filter(tenant__in=tenant_ids, problem__isnull=False).order_by("-pk")[:50]
    shown = _unresolved([job for job in changes if not job.active]) + [job for job in changes if job.active]
    return {
        "changes": {job.subject_id: job for job in shown},
        "deletion": next((job for job in deletions if job.active), None),
        "not_deleted": kept,
        "working": any(job.active for job in jobs),
    }


@prepared
def _file_jobs(since: Any, tenant_id: Any = None) -> QuerySet[Job]:
    failed = Q(state=Job.State.FAILED) & (Q(finished_at__gte=since) | Q(arguments__public=False))
    queues = {job_type.name: job_type.queue for job_type in (deletion.DELETE, visibility.CHANGE)}
    found = Job.objects.filter(Q(state__in=ACTIVE) | failed, kind__in=queues.keys(), queue__in=queues.values())
    return (found.filter(group=tenant_id) if tenant_id else found).order_by("-pk")[:MAX_JOBS_SHOWN]


def recent_selections(actor: Actor) -> list[Selection]:
    """The changes to many files that are under way or have just ended, if this person may open them."""
    allowed = [action for action, permission in bulk.PERMISSIONS.items() if actor.may(permission)]
    return _selections(timezone.now() - SELECTION_SHOWN_FOR, *allowed) if allowed else []


@prepared
def _selections(since: Any, *actions: Any) -> QuerySet[Selection]:
    lately = Q(state=Selection.State.ENDED, changed_at__gte=since)
    return Selection.objects.filter(Q(state=Selection.State.RUNNING) | lately, action__in=actions).order_by("-pk")[:5]


def _unresolved(failed: list[Job]) -> list[Job]:
    """The failed changes of visibility that are their file's latest, and that the file still contradicts."""
    if not failed:
        return []
    file_ids = {job.subject_id for job in failed}
    jobs = Job.objects.filter(subject_type=File._meta.label_lower, subject_id__in=file_ids)
    latest = dict(jobs.values_list("subject_id").annotate(Max("pk")))
    files = set(File.objects.filter(pk__in=file_ids).values_list("pk", "public"))
    return [
        job for job in failed if job.pk in latest.values() and (job.subject_id, not job.arguments["public"]) in files
    ]


def stopped_uploads() -> dict[str, Any]:
    """The uploads that wait for a person, for the worklist: how many, and the oldest. Empty if there are none."""
    stopped = Upload.objects.filter(state__in=STOPPED)
    counts = dict(stopped.values_list("state").annotate(Count("pk")))
    if not counts:
        return {}
    oldest = stopped.order_by("pk").prefetch_related(tenant_names())[:WORKLIST_ROWS]
    return {"count": sum(counts.values()), "failed": counts.get(UploadState.FAILED, 0), "oldest": list(oldest)}
