"""The job that carries several small files, since a job for each would cost more than sending them.

It makes one attempt. Whatever that leaves unfinished goes on in a job of its own, from what was stored.
"""

from collections import defaultdict
from contextlib import suppress

from django.conf import settings
from django.utils.translation import gettext_lazy as _

from filesrepo import forwarding, spool
from filesrepo.forwarding import FORWARD, Forwarding
from filesrepo.models import UNDER_WAY, Stage, Upload
from portal import horusbi
from portal.audit.trail import Actor
from portal.core.phrases import Refused
from portal.horusbi import files as remote
from portal.jobs.kinds import Kind, Queue
from portal.jobs.models import Job
from portal.jobs.queueing import enqueue
from portal.jobs.running import Run

MOST_FILES = 10
LARGEST_FILE = 1 << 20
# These concern one file, whose own job will meet them again and report them. Any other ends the attempt.
ITS_OWN = (Refused, horusbi.Refusal, spool.Stalled)


def dispatch(uploads: list[Upload], actor: Actor) -> None:
    """Queue uploads that have just arrived whole. They share jobs only as far as leaves no thread idle."""
    alike = defaultdict(list)
    for upload in uploads:
        if upload.size > LARGEST_FILE or upload.replaces:
            enqueue(FORWARD, upload, actor)
        else:
            alike[upload.tenant_id, upload.sender["name"]].append(upload)
    threads = settings.WORKER_THREADS[Queue.UPLOADS]
    for (tenant_id, _sender), small in alike.items():
        backlog = Upload.objects.filter(tenant_id=tenant_id, state__in=UNDER_WAY)[: MOST_FILES * threads]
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


def _carry(run: Run) -> None:
    if run.job.attempts > 1:
        return
    uploads = forwarding.load(parcel=run.job, state=Stage.SENDING)
    reserved: dict[Forwarding, str] = {}
    confirmed: dict[Upload, remote.File] = {}
    # What has been done is stored even when the attempt is cut short, so that it is not done again.
    try:
        for upload in uploads:
            with suppress(*ITS_OWN):
                each = Forwarding(run, upload)
                each.check_name(run.job.created_at)
                reserved[each] = each.put()
    finally:
        with run.writing():
            committed = [each for each, platform_id in reserved.items() if each.commit(platform_id)]
    try:
        for each in committed:
            with suppress(*ITS_OWN):
                each.check_name(run.job.created_at)
                if theirs := each.confirm():
                    confirmed[each.upload] = theirs
    finally:
        with run.writing():
            forwarding.finish(confirmed, forwarding.UPLOADED)
            run.note(_("Files stored together: %(stored)s of %(count)s."), stored=len(confirmed), count=len(uploads))


def _ended(job: Job) -> None:
    for upload in Upload.objects.filter(parcel=job, state__in=UNDER_WAY):
        enqueue(FORWARD, upload, Actor.system(job.requester))


PARCEL = Kind("upload_parcel", _("Upload several files"), Queue.UPLOADS, _carry, _ended)
