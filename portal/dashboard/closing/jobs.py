"""What follows a closing in the background: deleting the files, and scrubbing the database.

A closed tenant has no token. The deletion carries the last copy as its secret, which is erased however the job ends.
"""

from typing import Any

from django.db import connection
from django.db.models import Count, Q
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from filesrepo import deletion
from filesrepo.mirror import records
from filesrepo.models import File, Link, TenantFileStats, Tombstone, Upload
from onboarding.models import Tenant
from portal.audit.trail import Actor
from portal.core.messages import Message
from portal.dashboard.closing.scrubbing import scrub
from portal.dashboard.models import Closure
from portal.horusbi.files import File as RemoteFile
from portal.horusbi.files import Files
from portal.jobs.models import Job
from portal.jobs.queueing import enqueue
from portal.jobs.runner import JobRun, Retry
from portal.jobs.types import JobType, Queue
from portal.upstream.jobs import PlatformJobType

MAX_NAMES = 20
MARKED_TOGETHER = 500


def forget_files(tenant: Tenant, actor: Actor, unseen: dict[str, Any] | None = None) -> None:
    """In a transaction: note which files stay on the platform, erase the mirror of them, and queue the scrub."""
    stats, files = records.lock(tenant), File.objects.filter(tenant=tenant)
    unseen = unseen or {"at": stats.refreshed_at, "count": len(stats.unreadable), "public_count": 0, "public": []}
    left = files.aggregate(files=Count("pk"), public=Count("pk", filter=Q(public=True)))
    names = files.filter(public=True).order_by("name").values_list("name", flat=True)[:MAX_NAMES]
    Closure.objects.filter(tenant=tenant).update(
        listed_at=unseen["at"],
        file_count=left["files"] + unseen["count"],
        public_count=left["public"] + unseen["public_count"],
        public_names=[*names, *unseen["public"]][:MAX_NAMES],
    )
    for model in (Link, Upload, Tombstone, TenantFileStats):
        model._default_manager.filter(tenant=tenant).delete()
    # Nothing points at them any more. `delete()` would load every row, and hold up other writers meanwhile.
    with connection.cursor() as cursor:
        cursor.execute("DELETE FROM filesrepo_file WHERE tenant_id = %s", [tenant.pk])
    enqueue(SCRUB, tenant, actor)


def _scrub(run: JobRun) -> None:
    if not scrub():
        raise Retry(Message("scrub_held_up", _("A long read, such as a backup, is using the database.")))


def _delete_files(run: JobRun) -> None:
    job, tenant = run.job, Tenant.objects.get(pk=run.job.subject_id)
    # Personal data does not wait for the platform.
    job.progress["scrubbed"] = job.progress.get("scrubbed") or scrub()
    tenant.token = job.secret
    _mark_what_was_shown(run, tenant)
    if "unseen" not in job.progress:
        job.progress["unseen"] = _list_unseen(run, tenant)
    deletion.delete_marked(run, tenant)


def _mark_what_was_shown(run: JobRun, tenant: Tenant) -> None:
    """Mark the files a few at a time, so that a large tenant holds up no other writer."""
    job = run.job
    # A listing that was under way may since have noted new content, which nobody has agreed to lose.
    shown = File.objects.filter(tenant=tenant, modified_at__lte=job.arguments["newest"]).order_by("pk")
    while files := list(shown.filter(pk__gt=job.progress.get("marked", 0))[:MARKED_TOGETHER]):
        with run.atomic():
            records.lock(tenant)
            deletion.mark(files, Actor.recall(job.arguments["deleter"]))
            job.progress["marked"] = files[-1].pk


def _list_unseen(run: JobRun, tenant: Tenant) -> dict[str, Any]:
    """Count the files that the platform has and the person was not shown. They are kept, and reported."""
    began, known = timezone.now(), set(File.objects.filter(tenant=tenant).values_list("platform_id", flat=True))
    unseen, unidentified = dict[str, RemoteFile](), dict[int, str]()
    for page, _last in Files(tenant.api()).pages():
        run.check()
        unseen |= {file.id: file for file in page.rows if file.id not in known}
        unidentified |= page.unidentified
    public = sorted(file.likely_name or file.id for file in unseen.values() if file.public is not False)
    count = len(unseen) + len(unidentified)
    if count:
        run.note(
            "files_not_shown", _("Files that were not shown when you closed, and so are kept: %(count)s."), count=count
        )
    return {"at": began.isoformat(), "count": count, "public_count": len(public), "public": public[:MAX_NAMES]}


def _deletion_ended(job: Job) -> None:
    forget_files(Tenant.objects.get(pk=job.subject_id), job.actor, job.progress.get("unseen"))


SCRUB = JobType(
    "scrub_customer", _("Clear erased data from the database"), Queue.HOUSEKEEPING, _scrub, max_failures=200
)
DELETE_FILES = PlatformJobType(
    "delete_customer_files", _("Delete files"), Queue.HOUSEKEEPING, _delete_files, _deletion_ended, overwrites=True
)
