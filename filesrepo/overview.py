"""What the pages say about one tenant's files as a whole, and about everyone's."""

from datetime import timedelta
from typing import Any

from django.core.cache import cache
from django.db.models import Count, Min, Prefetch, Q, Sum
from django.utils import timezone

from filesrepo import deleting, mirror, refreshing, spool, uploads
from filesrepo.models import NEWEST_FIRST, STOPPED, UNDER_WAY, File, Shelf, Stage, Upload
from onboarding.models import Tenant
from portal.jobs.models import Job
from portal.ui.admin import CappedPaginator

UPLOADS_SHOWN = 8
WORKLIST_ROWS = 6
NEWS_FOR = timedelta(minutes=5)
# Adding up more tenants than this would slow every page, so the sums are kept for a few seconds.
MANY_TENANTS = 2000


def tenant_names() -> Prefetch[Any]:
    """A second query, not a join: a join may tempt the planner away from the index that gives the order."""
    return Prefetch("tenant", Tenant.objects.only("name"))


def of_everyone() -> dict[str, Any]:
    if kept := cache.get("files-overview"):
        return dict(kept)
    sums = {name: Sum(name, default=0) for name in ("file_count", "public_count", "size")}
    found = Shelf.objects.aggregate(**sums, oldest=Min("refreshed_at"), tenants=Count("pk"))
    unknown = Tenant.objects.exclude(platform_id=None).filter(
        Q(shelf__refreshed_at=None) | Q(shelf__problem__isnull=False)
    )
    found["uninspected"] = sorted(unknown.values_list("pk", flat=True)[: CappedPaginator.cap + 1])
    if found["tenants"] > MANY_TENANTS:
        cache.set("files-overview", found, 15)
    return found


def of_tenant(tenant: Tenant) -> dict[str, Any]:
    jobs, its = Job.objects.about(Shelf(tenant=tenant)).defer("secret"), Upload.objects.filter(tenant=tenant)
    lately = timezone.now() - NEWS_FOR
    recent = Q(state__in=(Stage.DONE, Stage.CANCELLED), ended_at__gte=lately)
    # The work first, and then its results: see the `live` tag.
    working = {job.kind: job for job in jobs.active()}
    counts = dict(its.filter(Q(state__in=(*UNDER_WAY, *STOPPED)) | recent).values_list("state").annotate(Count("pk")))
    shelf = Shelf.objects.filter(tenant=tenant).first() or Shelf()
    shelf.tenant = tenant
    deletion = jobs.filter(kind=deleting.DELETE.name, finished_at__gte=lately).order_by("-pk").first()
    shown = list(its.filter(state__in=STOPPED).order_by("pk")[:UPLOADS_SHOWN])
    shown += its.filter(state__in=UNDER_WAY).order_by("pk")[:UPLOADS_SHOWN]
    shown += its.filter(recent).order_by("-ended_at")[: max(UPLOADS_SHOWN - len(shown) - 5, 0)]
    under_way = sum(counts.get(state, 0) for state in UNDER_WAY)
    return {
        "shelf": shelf,
        "refresh": working.get(refreshing.REFRESH.name),
        "deletion": working.get(deleting.DELETE.name),
        "kept": File.objects.filter(pk__in=deletion.progress.get("kept", [])[:50] if deletion else []),
        "newest": File.objects.filter(tenant=tenant).order_by(*NEWEST_FIRST)[:5],
        "uploads": with_progress(shown),
        "under_way": under_way,
        "stored": counts.get(Stage.DONE, 0),
        "stopped": sum(counts.get(state, 0) for state in STOPPED),
        "busy": bool(working or under_way),
    }


def stopped_uploads() -> dict[str, Any]:
    """The uploads that wait for a person, for the worklist: how many, and the oldest. Empty if there are none."""
    stopped = Upload.objects.filter(state__in=STOPPED)
    counts = dict(stopped.values_list("state").annotate(Count("pk")))
    if not counts:
        return {}
    oldest = stopped.order_by("pk").prefetch_related(tenant_names())[:WORKLIST_ROWS]
    return {"count": sum(counts.values()), "failed": counts.get(Stage.FAILED, 0), "oldest": list(oldest)}


def freshened(tenant: Tenant) -> dict[str, Any]:
    """`of_tenant` for a page that has just been opened."""
    refreshing.request_if_stale(mirror.shelf_of(tenant))
    return of_tenant(tenant)


def with_progress(rows: list[Upload]) -> list[Upload]:
    """Add how far the first leg is, and why the second is waiting."""
    waiting = Job.objects.filter(state=Job.State.QUEUED, subject_type=Upload._meta.label_lower, attempts__gt=0)
    theirs = Q(subject_id__in=[row.pk for row in rows]) | Q(pk__in=[row.parcel_id for row in rows])
    jobs = list(waiting.filter(theirs).only("subject_id", "timeline"))
    for row in rows:
        its = (job for job in jobs if job.subject_id == row.pk or job.pk == row.parcel_id)
        setback = next((job.timeline[-1]["what"] for job in its if job.timeline), None)
        vars(row).update(received=spool.received(row), paused=uploads.is_paused(row), setback=setback)
    return rows
