"""The job that carries several small files, since a job for each would cost more than sending them.

It makes one attempt, not counting those that only had to wait, as for an outage. Whatever that leaves unfinished
goes on in a job of its own, from what was stored.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from filesrepo.models import UNDER_WAY, Stage, Upload
from filesrepo.uploads import spool, stored, transfer
from filesrepo.uploads.transfer import FORWARD, UploadTransfer
from portal import horusbi
from portal.audit.actions import AuditAction
from portal.audit.trail import Actor
from portal.core.errors import ServiceError
from portal.horusbi import files as remote
from portal.jobs import fairness
from portal.jobs.models import Job
from portal.jobs.queueing import enqueue
from portal.jobs.runner import JobRun
from portal.jobs.types import Queue
from portal.upstream.jobs import PlatformJobType

MAX_FILES = 10
LARGEST_FILE = 1 << 20


def dispatch(uploads: list[Upload], actor: Actor) -> None:
    """Queue uploads that have just arrived whole. They share jobs only as far as leaves no thread idle."""
    alike = defaultdict(list)
    for upload in uploads:
        if upload.size > LARGEST_FILE or upload.replaces:
            enqueue(FORWARD, upload, actor)
        else:
            alike[upload.tenant_id, upload.sender["name"]].append(upload)
    threads = fairness.share(Queue.UPLOADS)
    for (tenant_id, _sender), small in alike.items():
        backlog = Upload.objects.filter(tenant_id=tenant_id, state__in=UNDER_WAY)[: MAX_FILES * threads]
        size = max(backlog.count() // threads, 1) if len(small) > 1 else 1
        for start in range(0, len(small), size):
            _enqueue_together(small[start : start + size], actor)


def _enqueue_together(uploads: list[Upload], actor: Actor) -> None:
    first, *others = uploads
    if not others:
        enqueue(FORWARD, first, actor)
        return
    job = enqueue(PARCEL, first, actor)
    Job.objects.filter(pk=job.pk).update(subject_name=f"{first} +{len(others)}")
    Upload.objects.filter(pk__in=[each.pk for each in uploads]).update(parcel=job)


@contextmanager
def _for_one_file() -> Iterator[None]:
    """Pass over trouble with one file, whose own job will meet it again and report it. Any other ends the attempt."""
    try:
        yield
    except (horusbi.Unauthorized, horusbi.Redirected):
        raise
    except (ServiceError, horusbi.Refusal, spool.Stalled):
        pass


def _carry(run: JobRun) -> None:
    if run.job.setbacks:
        return
    since = run.job.created_at if run.job.attempts == 1 else timezone.now()
    uploads = transfer.load(parcel=run.job, state=Stage.SENDING)
    reserved: dict[UploadTransfer, str] = {}
    confirmed: dict[Upload, remote.File] = {}
    # What has been done is stored even when the attempt is cut short, so that it is not done again.
    try:
        for upload in uploads:
            with _for_one_file():
                each = UploadTransfer(run, upload)
                each.check_name(since)
                reserved[each] = each.put()
    finally:
        with run.atomic():
            committed = [each for each, platform_id in reserved.items() if each.commit(platform_id)]
    try:
        for each in committed:
            with _for_one_file():
                each.check_name(since)
                if theirs := each.confirm():
                    confirmed[each.upload] = theirs
    finally:
        with run.atomic():
            stored.finish(confirmed, AuditAction.FILE_UPLOADED)
            run.note(
                "uploads_stored",
                _("Files stored together: %(stored)s of %(count)s."),
                stored=len(confirmed),
                count=len(uploads),
            )


def _ended(job: Job) -> None:
    for upload in Upload.objects.filter(parcel=job, state__in=UNDER_WAY):
        enqueue(FORWARD, upload, Actor.system(job.requester))


PARCEL = PlatformJobType("upload_parcel", _("Upload several files"), Queue.UPLOADS, _carry, _ended)
