"""The job that takes an upload from the spool to the platform, and ends in exactly one complete file.

A reservation is invisible until it is confirmed, so an attempt may be abandoned anywhere before that.
From then on its id is in the database, and every later attempt settles that id before making another.
"""

import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from filesrepo import listing, mirror, names, spool
from filesrepo.models import UNDER_WAY, File, Stage, Upload
from portal import horusbi
from portal.audit import trail
from portal.core.phrases import Refused, phrase
from portal.horusbi import files as remote
from portal.horusbi import storage
from portal.jobs.kinds import Kind, Queue
from portal.jobs.models import Job
from portal.jobs.queueing import enqueue
from portal.jobs.running import Retry, Run

UPLOADED = trail.action("file.uploaded", _("Uploaded a file"))
REPLACED = trail.action("file.replaced", _("Replaced a file"))
MAYBE_REPLACED = trail.action("file.replace_unconfirmed", _("Sent a replacement that was never confirmed"))
# Uploads that were queued together share a listing for this long.
NAMES_KEEP = timedelta(seconds=2)
NEEDED = ["key", "name", "size", "mime", "sender", "replaces", "platform_id", "state", "tenant__name", "tenant__token"]
TAKEN = _("Another file took this name in the meantime. Nothing was overwritten. Choose what to do.")
WRONG_SIZE = _("The platform stored %(stored)s bytes instead of %(size)s.")
SHORT_SPOOL = _("The worker cannot find the whole file in the spool. Check that every host shares PORTAL_SPOOL_DIR.")


class Forwarding:
    def __init__(self, run: Run) -> None:
        self.run, self.began = run, timezone.now()
        self.row = Upload.objects.filter(pk=run.job.subject_id)
        self.upload = self.row.select_related("tenant").only(*NEEDED).get()
        self.tenant = self.upload.tenant
        self.next_report = time.monotonic() + 0.5

    def attempt(self) -> None:
        if not self.upload.under_way:
            return
        self.files = remote.Files(self.tenant.api())
        if self.upload.platform_id and not self.upload.replaces and self.settle():
            return
        try:
            target = self.check_name(self.run.job.created_at if self.run.job.attempts == 1 else self.began)
            if target:
                self.replace(target)
            else:
                self.create()
        except spool.Stalled:
            self.let_go()

    def check_name(self, since: datetime) -> File | None:
        """Refuse a name that someone else has. Return the file to replace, if it is still there."""
        upload = self.upload
        listing.learn_names(self.files, self.tenant, max(since, timezone.now() - NAMES_KEEP), self.run.check)
        others = [
            file
            for file in names.files_called(self.tenant, [upload.name])
            if (upload.replaces or file.platform_id != upload.platform_id)
            and mirror.reread(self.files, self.tenant, file.platform_id)
        ]
        if any(file.platform_id != upload.replaces or file.deleter for file in others):
            raise self.clash()
        return others[0] if others else None

    def clash(self) -> Refused:
        self.run.job.progress["clashed"] = True
        return Refused(TAKEN)

    def save(self, **changes: Any) -> None:
        with self.run.writing():
            if not self.row.filter(state__in=UNDER_WAY).update(**changes):
                raise Refused(_("This upload was cancelled."))
        vars(self.upload).update(changes)

    def report(self, sent: int) -> None:
        self.run.check()
        if time.monotonic() > self.next_report:
            self.save(sent=sent)
            self.next_report = time.monotonic() + 0.5

    def create(self) -> None:
        upload = self.upload
        reservation = self.files.presign(upload.name, upload.mime)
        if File.objects.filter(tenant=self.tenant, platform_id=reservation.id).exists():
            # The platform offered an existing file to write over.
            raise self.clash()
        storage.put(reservation.url, upload.mime, storage.Content(upload.size, spool.follow(upload, self.report)))
        if timezone.now() - self.began > NAMES_KEEP and self.check_name(self.began):
            raise self.clash()
        self.save(state=Stage.COMMITTING, platform_id=reservation.id, replaces="", sent=upload.size)
        if not self.confirm():
            raise Retry(phrase(_("The platform did not find the bytes that were sent.")))

    def settle(self) -> bool:
        """Whether the reservation of an earlier attempt has become, or can still become, the file."""
        theirs = self.files.get(self.upload.platform_id)
        if theirs and theirs.file_size is not None:
            self.accept(theirs)
            return True
        self.check_name(self.began)
        return self.confirm()

    def confirm(self) -> bool:
        try:
            theirs = self.files.confirm(self.upload.platform_id, self.upload.mime)
        except horusbi.Refusal as refusal:
            if refusal.cause not in (horusbi.Cause.NOT_UPLOADED, horusbi.Cause.NO_FILE):
                raise
            self.start_over()
            return False
        if theirs.id != self.upload.platform_id or theirs.file_size is None:
            raise horusbi.UnknownOutcome("the confirmation is not of this file")
        self.accept(theirs)
        return True

    def start_over(self) -> None:
        self.save(state=Stage.SENDING, platform_id="", sent=0)

    def accept(self, theirs: remote.File) -> None:
        if theirs.file_size != self.upload.size:
            # The id is our own reservation's, so this removes nobody else's file.
            self.files.delete(theirs.id)
            mirror.forget(self.tenant, theirs.id)
            self.start_over()
            raise Retry(phrase(WRONG_SIZE, stored=theirs.file_size, size=self.upload.size))
        self.finish(theirs, UPLOADED)

    def replace(self, target: File) -> None:
        """Sending the same content twice is harmless, so a lost answer is settled by doing it again."""
        upload = self.upload
        if spool.stat(upload)[0] != upload.size:
            raise spool.Stalled
        self.save(state=Stage.COMMITTING, platform_id=target.platform_id)

        def blocks() -> Iterator[memoryview]:
            yield from spool.follow(upload, self.report)
            # A worker that has lost its lease must not finish: newer content may be there by now.
            self.save(sent=upload.size)

        theirs = self.files.get(self.files.overwrite(target.name, upload.mime, storage.Content(upload.size, blocks())))
        if theirs is None:
            raise Retry(phrase(_("The platform did not find the bytes that were sent.")))
        if theirs.file_size != upload.size:
            with self.run.writing():
                self.record(theirs, REPLACED)
            text = _(
                "The platform kept %(stored)s of %(size)s bytes, so the file there is now incomplete. "
                "Keep both to store the whole file, then delete the incomplete one."
            )
            self.run.job.progress["clashed"] = True
            raise Refused(text, stored=theirs.file_size, size=upload.size)
        self.finish(theirs, REPLACED)

    def record(self, theirs: remote.File, action: trail.Action) -> File | None:
        sender = trail.Actor.recall(self.upload.sender)
        trail.record(sender, action, tenant=self.tenant, target=self.upload.name, file=theirs.id, size=theirs.file_size)
        return mirror.record(self.tenant, theirs, uploaded_by=sender.name)

    def finish(self, theirs: remote.File, action: trail.Action) -> None:
        upload = self.upload
        with self.run.writing():
            file = self.record(theirs, action)
            self.row.update(state=Stage.DONE, file=file, sent=upload.size, problem=None, ended_at=timezone.now())
            self.run.note(_("The platform confirmed %(size)s bytes."), size=upload.size)
            self.run.end()
            transaction.on_commit(lambda: spool.discard(upload))

    def let_go(self) -> None:
        if self.upload.state != Stage.RECEIVING:
            raise Retry(phrase(SHORT_SPOOL))
        with self.run.writing():
            self.run.note(_("The sender stalled. The file will go from the spool once it is whole."))
            self.run.job.progress["let_go"] = True
            self.run.end()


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
        if upload.state == Stage.FAILED and upload.replaces and upload.platform_id:
            trail.record(trail.Actor.recall(upload.sender), MAYBE_REPLACED, tenant=upload.tenant, target=upload.name)
        if upload.state == Stage.CLASHED and not upload.replaces:
            upload.platform_id = ""
    upload.save()


FORWARD = Kind("upload", _("Upload a file"), Queue.UPLOADS, lambda run: Forwarding(run).attempt(), _ended)
