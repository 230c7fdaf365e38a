"""The jobs that send uploads to the platform: one for a file, and one that small files share.

A job for each small file would cost more than sending it. A shared job makes one attempt, not counting those that
only had to wait. Whatever that leaves unfinished goes on in a job of its own, from what was stored.
"""

import math
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.conf import settings
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from filesrepo.models import UNDER_WAY, Upload, UploadState
from filesrepo.uploads import spool
from filesrepo.uploads.names import MirroredNames
from filesrepo.uploads.transfer import (
    CHANGED,
    NAME_TAKEN,
    SIZE_BEFORE,
    UploadTransfer,
    finish_uploads,
    record_reservations,
)
from portal import horusbi
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.audit.trail import Actor
from portal.core.errors import ServiceError
from portal.core.messages import Message
from portal.horusbi import files as files_api
from portal.jobs import fairness
from portal.jobs.models import Job
from portal.jobs.queueing import enqueue
from portal.jobs.runner import JobRun, Retry
from portal.jobs.types import Queue
from portal.upstream.jobs import PlatformJobType

# What a shared job takes.
MAX_FILES, MAX_SHARED_SIZE = 10, 1 << 20
LOADED_FIELDS = ["key", "name", "size", "mime", "sender", "platform_id", "state"]
LOADED_FIELDS += ["replaces", "replaces_version", "requested_in_database", "given_name", "source", "make_public"]
LOADED_FIELDS += ["tenant__name", "tenant__token", "tenant__token_fingerprint"]
# In the progress of a job that ended because its file was still arriving.
RELEASED = "let_go"
SHORT_SPOOL = Message(
    "spool_incomplete",
    _("The worker cannot find the whole file in the spool. Check that every host shares PORTAL_SPOOL_DIR."),
)
STALLED = Message("upload_stalled", _("The sender stalled. The file will go from the spool once it is whole."))
RENAMED = Message("upload_renamed", _("Its name is in use, so it will be stored under another."))
LEFT_ALONE = Message(
    "upload_left_alone", _("The rollout's preview did not show the file that has this name, so it was left as it is.")
)
NO_THREAD = Message(
    "upload_deferred", _("Many files are arriving at once. This one will go from the spool once it is whole.")
)

# The threads that may wait for a sender's bytes. The others are kept for files that are whole.
_early_starts = threading.Semaphore(max(settings.WORKER_THREADS[Queue.UPLOADS] // 3, 1))


def queue_uploads(uploads: list[Upload], actor: Actor) -> None:
    """Queue jobs for the uploads. Small ones share jobs, which shrink towards the end so that no thread ends late."""
    by_sender = defaultdict(list)
    for upload in uploads:
        if upload.size > MAX_SHARED_SIZE or upload.replaces:
            enqueue(UPLOAD_FILE, upload, actor)
        else:
            by_sender[upload.tenant_id, upload.sender["name"]].append(upload)
    threads = fairness.share(Queue.UPLOADS)
    for (tenant_id, _sender), small in by_sender.items():
        arriving = Upload.objects.filter(tenant_id=tenant_id, state=UploadState.RECEIVING)[: MAX_FILES * threads]
        still_to_come = arriving.count() if len(small) > 1 else 0
        while small:
            size = min(math.ceil((len(small) + still_to_come) / threads), MAX_FILES)
            _enqueue_together(small[:size], actor)
            del small[:size]


def _enqueue_together(uploads: list[Upload], actor: Actor) -> None:
    first, *others = uploads
    if not others:
        enqueue(UPLOAD_FILE, first, actor)
        return
    job = enqueue(UPLOAD_TOGETHER, first, actor)
    Job.objects.filter(pk=job.pk).update(subject_name=f"{first} +{len(others)}")
    Upload.objects.filter(pk__in=[each.pk for each in uploads]).update(shared_job=job)


def _load(**filters: Any) -> list[Upload]:
    return list(Upload.objects.filter(**filters).select_related("tenant").only(*LOADED_FIELDS).order_by("pk"))


def _upload_file(run: JobRun) -> None:
    for upload in _load(pk=run.job.subject_id, state__in=UNDER_WAY):
        transfer, arriving = UploadTransfer(run, upload), upload.state == UploadState.RECEIVING
        if arriving and not _early_starts.acquire(blocking=False):
            return _release_until_complete(run, NO_THREAD)
        try:
            transfer.store()
        except spool.Stalled:
            if upload.state != UploadState.RECEIVING:
                raise Retry(SHORT_SPOOL) from None
            _release_until_complete(run, STALLED)
        except ServiceError:
            if not (upload.given_name and run.job.progress.pop("clashed", False)):
                raise
            transfer.take_free_name()
            raise Retry(RENAMED) from None
        finally:
            if arriving:
                _early_starts.release()


def _release_until_complete(run: JobRun, why: Message) -> None:
    """End the job and free its thread. Receiving the file's last byte queues another."""
    with run.atomic() as job:
        job.add_step(why)
        job.progress[RELEASED] = True
        run.end()


def _record_outcome(job: Job) -> None:
    """Record why an upload stopped. If it is still being received, leave it: its last byte queues a new job."""
    if job.state == Job.State.SUCCEEDED and not job.progress.get(RELEASED):
        return
    upload = Upload.objects.select_for_update().get(pk=job.subject_id)
    if upload.state == UploadState.RECEIVING:
        upload.sent = 0
    elif upload.under_way and job.state == Job.State.SUCCEEDED:
        # The last byte came just now, and found this job still active.
        enqueue(UPLOAD_FILE, upload, job.actor)
    elif upload.under_way:
        upload.state = UploadState.NAME_CONFLICT if job.progress.get("clashed") else UploadState.FAILED
        upload.problem, upload.ended_at = job.error, timezone.now()
        in_doubt = upload.state == UploadState.FAILED or SIZE_BEFORE in job.progress
        if in_doubt and upload.replaces and upload.platform_id:
            sender = Actor.recall(upload.sender)
            trail.record(sender, AuditAction.FILE_REPLACE_UNCONFIRMED, tenant=upload.tenant, target=upload.name)
        if upload.state == UploadState.NAME_CONFLICT and not upload.replaces:
            upload.platform_id = ""
        if upload.source and job.error in (NAME_TAKEN, CHANGED):
            # A rollout has one rule for all its tenants, and so asks nobody.
            upload.state, upload.problem = UploadState.CANCELLED, LEFT_ALONE
    upload.save()


@contextmanager
def _for_one_file() -> Iterator[None]:
    """Pass over trouble with one file, whose own job will meet it again and report it. Any other ends the attempt."""
    try:
        yield
    except (horusbi.Unauthorized, horusbi.Redirected):
        raise
    except (ServiceError, horusbi.Refusal, spool.Stalled):
        pass


def _upload_together(run: JobRun) -> None:
    if run.job.consecutive_failures:
        return
    since = run.job.created_at if run.job.attempts == 1 else timezone.now()
    uploads = _load(shared_job=run.job, state=UploadState.SENDING)
    reserved: dict[UploadTransfer, str] = {}
    confirmed: dict[Upload, files_api.File] = {}
    mirrored = MirroredNames(uploads)
    # What has been done is stored even when the attempt is cut short, so that it is not done again.
    try:
        for upload in uploads:
            with _for_one_file():
                each = UploadTransfer(run, upload, mirrored)
                each.check_name(since)
                reserved[each] = each.put()
    finally:
        recorded = record_reservations(run, reserved)
    cut_short = True
    try:
        for each in recorded:
            with _for_one_file():
                each.check_name(since)
                if remote := each.confirm():
                    confirmed[each.upload] = remote
        cut_short = False
    finally:
        stored = _("Files stored together: %(stored)s of %(count)s.")
        run.note("uploads_stored", stored, stored=len(confirmed), count=len(uploads))
        with run.atomic():
            finish_uploads(confirmed, AuditAction.FILE_UPLOADED)
            if not cut_short:
                run.end()


def _requeue_unfinished(job: Job) -> None:
    for upload in Upload.objects.filter(shared_job=job, state__in=UNDER_WAY):
        enqueue(UPLOAD_FILE, upload, job.actor)


UPLOAD_FILE = PlatformJobType("upload", _("Upload a file"), Queue.UPLOADS, _upload_file, _record_outcome)
UPLOAD_TOGETHER = PlatformJobType(
    "upload_parcel", _("Upload several files"), Queue.UPLOADS, _upload_together, _requeue_unfinished
)
