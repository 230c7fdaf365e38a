"""The job that takes an upload from the spool to the platform, and ends in exactly one complete file.

A reservation is invisible until it is confirmed, so an attempt may be abandoned anywhere before that.
From then on its id is in the database, and every later attempt settles that id before making another.
"""

import threading
import time
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from filesrepo.mirror import listing, records
from filesrepo.models import UNDER_WAY, File, Stage, Upload
from filesrepo.uploads import names, replacing, spool, stored
from portal import horusbi
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.core.db import release_connection
from portal.core.errors import ServiceError
from portal.core.messages import Message
from portal.horusbi import files as remote
from portal.horusbi import storage
from portal.jobs.models import Job
from portal.jobs.queueing import enqueue
from portal.jobs.runner import JobRun, Retry, Wait
from portal.jobs.types import Queue
from portal.upstream.jobs import PlatformJobType

# Uploads that were queued together share a listing for this long.
NAMES_KEEP = timedelta(seconds=2)
LISTING_BUSY_SECONDS = 3
NEEDED = ["key", "name", "size", "mime", "sender", "replaces", "replaces_version", "agreed_in", "platform_id", "state"]
NOT_FOUND = Message("upload_bytes_missing", _("The platform did not find the bytes that were sent."))
CANCELLED = Message("upload_cancelled", _("This upload was cancelled."))
NAME_TAKEN = Message(
    "file_name_taken", _("Another file took this name in the meantime. Nothing was overwritten. Choose what to do.")
)
STALLED = Message("upload_stalled", _("The sender stalled. The file will go from the spool once it is whole."))
NO_THREAD = Message(
    "upload_deferred", _("Many files are arriving at once. This one will go from the spool once it is whole.")
)

# The threads that may wait for a sender's bytes. The others are kept for files that are whole.
_followers = threading.Semaphore(max(settings.WORKER_THREADS[Queue.UPLOADS] // 3, 1))


def load(**filters: Any) -> list[Upload]:
    return list(
        Upload.objects.filter(**filters)
        .select_related("tenant")
        .only(*NEEDED, "tenant__name", "tenant__token", "tenant__token_fingerprint")
        .order_by("pk")
    )


class UploadTransfer:
    def __init__(self, run: JobRun, upload: Upload) -> None:
        self.run, self.upload, self.tenant, self.began = run, upload, upload.tenant, timezone.now()
        self.files = remote.Files(self.tenant.api())
        self.began_monotonic = time.monotonic()
        self.next_report = self.began_monotonic + 0.5
        self.has_put = False

    @property
    def is_slow(self) -> bool:
        """Whether what was checked at the start of this attempt must be checked again."""
        return time.monotonic() - self.began_monotonic > NAMES_KEEP.total_seconds()

    def attempt(self) -> None:
        if self.upload.platform_id and not self.upload.replaces and (theirs := self.settle()):
            return self.end(theirs, AuditAction.FILE_UPLOADED)
        try:
            if target := self.check_name(self.run.job.created_at if self.run.job.attempts == 1 else self.began):
                self.end(replacing.replace(self, target), AuditAction.FILE_REPLACED)
            else:
                self.create()
        except spool.Stalled:
            self.let_go(STALLED)

    def check_name(self, since: datetime) -> File | None:
        """Refuse a name that someone else has. Return the file to replace, just reread, if it is still there."""
        upload = self.upload
        try:
            listing.learn_names(self.files, self.tenant, max(since, timezone.now() - NAMES_KEEP), self.run.check)
        except listing.Busy:
            # The thread that is reading has a time-out, and each job counts its own failures: so this is bounded.
            raise Wait(
                Message(
                    "file_listing_busy",
                    _("Waiting for this tenant's list of files, which the platform is slow to give."),
                ),
                LISTING_BUSY_SECONDS,
            ) from None
        named = names.files_called(self.tenant, [upload.name])
        if not named and upload.name in names.unreadable_names(self.tenant):
            raise self.clash()
        others = [
            current
            for file in named
            if (upload.replaces or file.platform_id != upload.platform_id)
            and (current := records.reread_row(self.files, self.tenant, file.platform_id))
        ]
        if any(file.platform_id != upload.replaces or file.deleter for file in others):
            raise self.clash()
        return others[0] if others else None

    def clash(self, why: Message = NAME_TAKEN) -> ServiceError:
        """The error after which the person chooses again what to do about the name."""
        self.run.job.progress["clashed"] = True
        return ServiceError.because(replacing.IN_DOUBT if replacing.SIZE_BEFORE in self.run.job.progress else why)

    def change(self, **changes: Any) -> bool:
        """Inside `run.atomic`. False if the upload has been cancelled."""
        vars(self.upload).update(changes)
        return bool(Upload.objects.filter(pk=self.upload.pk, state__in=UNDER_WAY).update(**changes))

    def save(self, **changes: Any) -> None:
        with self.run.atomic():
            if not self.change(**changes):
                raise ServiceError.because(CANCELLED)
        release_connection()

    def report(self, sent: int) -> None:
        self.run.check()
        if time.monotonic() > self.next_report:
            self.save(sent=sent)
            self.next_report = time.monotonic() + 0.5

    def create(self) -> None:
        platform_id = self.put()
        with self.run.atomic():
            if not self.commit(platform_id):
                raise ServiceError.because(CANCELLED)
        # After the commit, so that the bytes need not be sent again if this check has to wait.
        if self.is_slow:
            self.check_name(self.began)
        if not (theirs := self.confirm()):
            raise Retry(NOT_FOUND)
        self.end(theirs, AuditAction.FILE_UPLOADED)

    def put(self) -> str:
        """Send the bytes to a new reservation, and return its id."""
        upload = self.upload
        reservation = self.files.presign(upload.name, upload.mime)
        if File.objects.filter(tenant=self.tenant, platform_id=reservation.id).exists():
            # The platform offered an existing file to write over.
            raise self.clash()
        release_connection()
        storage.put(reservation.url, upload.mime, storage.Content(upload.size, spool.follow(upload, self.report)))
        self.has_put = True
        return reservation.id

    def commit(self, platform_id: str) -> bool:
        return self.change(state=Stage.COMMITTING, platform_id=platform_id, replaces="", sent=self.upload.size)

    def settle(self) -> remote.File | None:
        """The file that an earlier attempt's reservation has become, or can still be made into."""
        theirs = self.files.get(self.upload.platform_id)
        if theirs and (theirs.file_size is not None or "file_size" in theirs.unreadable):
            return self.accept(theirs)
        self.check_name(self.began)
        return self.confirm()

    def confirm(self) -> remote.File | None:
        try:
            theirs = self.files.confirm(self.upload.platform_id, self.upload.mime)
        except horusbi.Refusal as refusal:
            if refusal.cause not in (horusbi.Cause.NOT_UPLOADED, horusbi.Cause.NO_FILE):
                raise
            self.start_over()
            return None
        return self.accept(theirs)

    def start_over(self) -> None:
        self.save(state=Stage.SENDING, platform_id="", sent=0)

    def check_size(self, theirs: remote.File | None) -> remote.File:
        """Return the record of a stored file. A size other than ours is believed only when a second read agrees."""
        if theirs and theirs.file_size != self.upload.size:
            first, theirs = theirs.file_size, self.files.get(theirs.id)
            if theirs and (theirs.file_size is None or theirs.file_size not in (first, self.upload.size)):
                raise remote.UnreadableAnswer("unexpected shape: File file_size")
        if theirs is None:
            raise Retry(NOT_FOUND)
        return theirs

    def accept(self, theirs: remote.File) -> remote.File:
        """Return the record of our reservation, now confirmed, if it is the whole file."""
        theirs = self.check_size(theirs)
        if theirs.file_size == self.upload.size:
            return theirs
        sizes = {"stored": theirs.file_size, "size": self.upload.size}
        if not self.has_put:
            records.reread(self.files, self.tenant, theirs.id)
            raise self.clash(
                Message(
                    "upload_size_differs",
                    _(
                        "The platform has this file with %(stored)s bytes instead of %(size)s. Someone may have replaced it since it was "
                        "sent, so it was left as it is. Choose what to do."
                    ),
                    **sizes,
                )
            )
        # It was confirmed a moment ago, so this removes nobody else's content.
        self.files.delete(theirs.id)
        records.forget(self.tenant, theirs.id)
        self.start_over()
        raise Retry(
            Message("upload_wrong_size", _("The platform stored %(stored)s bytes instead of %(size)s."), **sizes)
        )

    def end(self, theirs: remote.File, action: AuditAction) -> None:
        with self.run.atomic():
            stored.finish({self.upload: theirs}, action)
            self.run.note("upload_confirmed", _("The platform confirmed %(size)s bytes."), size=self.upload.size)
            self.run.end()

    def let_go(self, why: Message) -> None:
        if self.upload.state != Stage.RECEIVING:
            raise Retry(
                Message(
                    "spool_incomplete",
                    _(
                        "The worker cannot find the whole file in the spool. Check that every host shares PORTAL_SPOOL_DIR."
                    ),
                )
            )
        with self.run.atomic():
            self.run.job.add_step(why)
            self.run.job.progress["let_go"] = True
            self.run.end()


def _forward(run: JobRun) -> None:
    for upload in load(pk=run.job.subject_id, state__in=UNDER_WAY):
        sending = UploadTransfer(run, upload)
        if upload.state != Stage.RECEIVING:
            sending.attempt()
        elif _followers.acquire(blocking=False):
            try:
                sending.attempt()
            finally:
                _followers.release()
        else:
            sending.let_go(NO_THREAD)


def _ended(job: Job) -> None:
    """A job that ends before the last byte has arrived decides nothing: that byte brings another."""
    if job.state == Job.State.SUCCEEDED and not job.progress.get("let_go"):
        return
    upload = Upload.objects.select_for_update().get(pk=job.subject_id)
    if upload.state == Stage.RECEIVING:
        upload.sent = 0
    elif upload.under_way and job.state == Job.State.SUCCEEDED:
        # The last byte came just now, and found this job still active.
        enqueue(FORWARD, upload, trail.Actor.system(job.requester))
    elif upload.under_way:
        upload.state = Stage.CLASHED if job.progress.get("clashed") else Stage.FAILED
        upload.problem, upload.ended_at = job.error, timezone.now()
        in_doubt = upload.state == Stage.FAILED or replacing.SIZE_BEFORE in job.progress
        if in_doubt and upload.replaces and upload.platform_id:
            trail.record(
                trail.Actor.recall(upload.sender),
                AuditAction.FILE_REPLACE_UNCONFIRMED,
                tenant=upload.tenant,
                target=upload.name,
            )
        if upload.state == Stage.CLASHED and not upload.replaces:
            upload.platform_id = ""
    upload.save()


FORWARD = PlatformJobType("upload", _("Upload a file"), Queue.UPLOADS, _forward, _ended)
