"""The job that takes an upload from the spool to the platform, and ends in exactly one complete file.

A reservation is invisible until it is confirmed, so an attempt may be abandoned anywhere before that.
From then on its id is in the database, and every later attempt settles that id before making another.
"""

import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from filesrepo import listing, mirror, names, spool
from filesrepo.models import UNDER_WAY, File, Stage, Upload
from portal import horusbi
from portal.audit import trail
from portal.audit.models import Event
from portal.core.phrases import Refused, phrase
from portal.horusbi import files as remote
from portal.horusbi import storage
from portal.jobs import consent
from portal.jobs.kinds import Kind, Queue
from portal.jobs.models import Job
from portal.jobs.queueing import enqueue
from portal.jobs.running import Retry, Run

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

UPLOADED = trail.action("file.uploaded", _("Uploaded a file"))
REPLACED = trail.action("file.replaced", _("Replaced a file"))
MAYBE_REPLACED = trail.action("file.replace_unconfirmed", _("Sent a replacement that was never confirmed"))
# Uploads that were queued together share a listing for this long.
NAMES_KEEP = timedelta(seconds=2)
NEEDED = ["key", "name", "size", "mime", "sender", "replaces", "agreed_in", "platform_id", "state"]
NOT_FOUND = _("The platform did not find the bytes that were sent.")
CANCELLED = _("This upload was cancelled.")
TAKEN = _("Another file took this name in the meantime. Nothing was overwritten. Choose what to do.")
WRONG_SIZE = _("The platform stored %(stored)s bytes instead of %(size)s.")
SHORT_SPOOL = _("The worker cannot find the whole file in the spool. Check that every host shares PORTAL_SPOOL_DIR.")


def load(**filters: Any) -> list[Upload]:
    return list(
        Upload.objects.filter(**filters)
        .select_related("tenant")
        .only(*NEEDED, "tenant__name", "tenant__token")
        .order_by("pk")
    )


def _record(stored: dict[Upload, remote.File], action: trail.Action) -> dict[str, File]:
    """Audit and mirror what one sender has put into one tenant."""
    events = []
    for upload, theirs in stored.items():
        sender, about = trail.Actor.recall(upload.sender), {"file": theirs.id, "size": theirs.file_size}
        events.append(trail.event(sender, action, tenant=upload.tenant, target=upload.name, **about))
    Event.objects.bulk_create(events)
    return mirror.record(upload.tenant, stored.values(), uploaded_by=sender.name)


def finish(stored: dict[Upload, remote.File], action: trail.Action) -> None:
    """Inside `run.writing`."""
    files = _record(stored, action) if stored else {}
    for upload, theirs in stored.items():
        done = {"file": files.get(theirs.id), "sent": upload.size, "problem": None, "ended_at": timezone.now()}
        Upload.objects.filter(pk=upload.pk).update(state=Stage.DONE, **done)
        transaction.on_commit(partial(spool.discard, upload))


class Forwarding:
    def __init__(self, run: Run, upload: Upload) -> None:
        self.run, self.upload, self.tenant, self.began = run, upload, upload.tenant, timezone.now()
        self.files = remote.Files(self.tenant.api())
        self.next_report = time.monotonic() + 0.5

    def attempt(self) -> None:
        if self.upload.platform_id and not self.upload.replaces and (theirs := self.settle()):
            return self.end(theirs, UPLOADED)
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

    def clash(self, why: "StrOrPromise" = TAKEN, **values: Any) -> Refused:
        """A refusal after which the person chooses again what to do about the name."""
        self.run.job.progress["clashed"] = True
        return Refused(why, **values)

    def change(self, **changes: Any) -> bool:
        """Inside `run.writing`. False if the upload has been cancelled."""
        vars(self.upload).update(changes)
        return bool(Upload.objects.filter(pk=self.upload.pk, state__in=UNDER_WAY).update(**changes))

    def save(self, **changes: Any) -> None:
        with self.run.writing():
            if not self.change(**changes):
                raise Refused(CANCELLED)

    def report(self, sent: int) -> None:
        self.run.check()
        if time.monotonic() > self.next_report:
            self.save(sent=sent)
            self.next_report = time.monotonic() + 0.5

    def create(self) -> None:
        platform_id = self.put()
        if timezone.now() - self.began > NAMES_KEEP and self.check_name(self.began):
            raise self.clash()
        with self.run.writing():
            if not self.commit(platform_id):
                raise Refused(CANCELLED)
        if not (theirs := self.confirm()):
            raise Retry(phrase(NOT_FOUND))
        self.end(theirs, UPLOADED)

    def put(self) -> str:
        """Send the bytes to a new reservation, and return its id."""
        upload = self.upload
        reservation = self.files.presign(upload.name, upload.mime)
        if File.objects.filter(tenant=self.tenant, platform_id=reservation.id).exists():
            # The platform offered an existing file to write over.
            raise self.clash()
        storage.put(reservation.url, upload.mime, storage.Content(upload.size, spool.follow(upload, self.report)))
        return reservation.id

    def commit(self, platform_id: str) -> bool:
        return self.change(state=Stage.COMMITTING, platform_id=platform_id, replaces="", sent=self.upload.size)

    def settle(self) -> remote.File | None:
        """The file that an earlier attempt's reservation has become, or can still be made into."""
        theirs = self.files.get(self.upload.platform_id)
        if theirs and theirs.file_size is not None:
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
        if theirs.id != self.upload.platform_id or theirs.file_size is None:
            raise horusbi.UnknownOutcome("the confirmation is not of this file")
        return self.accept(theirs)

    def start_over(self) -> None:
        self.save(state=Stage.SENDING, platform_id="", sent=0)

    def accept(self, theirs: remote.File) -> remote.File:
        if theirs.file_size != self.upload.size:
            # The id is our own reservation's, so this removes nobody else's file.
            self.files.delete(theirs.id)
            mirror.forget(self.tenant, theirs.id)
            self.start_over()
            raise Retry(phrase(WRONG_SIZE, stored=theirs.file_size, size=self.upload.size))
        return theirs

    def replace(self, target: File) -> None:
        """Sending the same content twice is harmless, so a lost answer is settled by doing it again."""
        upload = self.upload
        if why := consent.lapsed(upload.agreed_in):
            raise self.clash(why)
        if spool.stat(upload)[0] != upload.size:
            raise spool.Stalled
        self.save(state=Stage.COMMITTING, platform_id=target.platform_id)

        def blocks() -> Iterator[memoryview]:
            yield from spool.follow(upload, self.report)
            # A worker that has lost its lease must not finish: newer content may be there by now.
            self.save(sent=upload.size)

        theirs = self.files.get(self.files.overwrite(target.name, upload.mime, storage.Content(upload.size, blocks())))
        if theirs is None:
            raise Retry(phrase(NOT_FOUND))
        if theirs.file_size != upload.size:
            with self.run.writing():
                _record({upload: theirs}, REPLACED)
            text = _(
                "The platform kept %(stored)s of %(size)s bytes, so the file there is now incomplete. "
                "Keep both to store the whole file, then delete the incomplete one."
            )
            raise self.clash(text, stored=theirs.file_size, size=upload.size)
        self.end(theirs, REPLACED)

    def end(self, theirs: remote.File, action: trail.Action) -> None:
        with self.run.writing():
            finish({self.upload: theirs}, action)
            self.run.note(_("The platform confirmed %(size)s bytes."), size=self.upload.size)
            self.run.end()

    def let_go(self) -> None:
        if self.upload.state != Stage.RECEIVING:
            raise Retry(phrase(SHORT_SPOOL))
        with self.run.writing():
            self.run.note(_("The sender stalled. The file will go from the spool once it is whole."))
            self.run.job.progress["let_go"] = True
            self.run.end()


def _forward(run: Run) -> None:
    for upload in load(pk=run.job.subject_id, state__in=UNDER_WAY):
        Forwarding(run, upload).attempt()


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


FORWARD = Kind("upload", _("Upload a file"), Queue.UPLOADS, _forward, _ended)
