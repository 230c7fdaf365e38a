"""Takes one upload from the spool to the platform, ending in exactly one complete file.

A reservation is invisible until it is confirmed, so an attempt may be abandoned anywhere before that.
From then on its id is in the database, and every later attempt settles that id before making another.
"""

import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from django.db import transaction
from django.db.models import Case, F, Value, When
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from filesrepo import visibility
from filesrepo.mirror import listing, records
from filesrepo.models import UNDER_WAY, File, Upload, UploadState
from filesrepo.uploads import names, spool
from portal import horusbi
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.core.db import release_connection
from portal.core.errors import ServiceError
from portal.core.messages import Message
from portal.core.text import fold
from portal.horusbi import files as files_api
from portal.horusbi import storage
from portal.jobs import restore_guard
from portal.jobs.runner import JobRun, Retry, Wait

# Uploads that were queued together share a listing for this long.
LISTING_MAX_AGE = timedelta(seconds=2)
LISTING_BUSY_SECONDS = 3
# How often progress is saved. Pages ask no more often: see `overview.BUSY_SECONDS`.
REPORT_SECONDS = 1
LISTING_BUSY = Message(
    "file_listing_busy", _("Waiting for this tenant's list of files, which the platform is slow to give.")
)
NOT_FOUND = Message("upload_bytes_missing", _("The platform did not find the bytes that were sent."))
CANCELLED = Message("upload_cancelled", _("This upload was cancelled."))
NAME_TAKEN = Message(
    "file_name_taken", _("Another file took this name in the meantime. Nothing was overwritten. Choose what to do.")
)
# In the job's progress once the whole content has left, until the outcome is known: the size that the file had,
# or None if that could not be read.
SIZE_BEFORE = "size_before"
CHANGED = Message(
    "replacement_outdated",
    _("The file has changed since this replacement was asked for, so it was left as it is. Choose again."),
)
GONE = Message("replaced_file_gone", _("The file was deleted while its replacement was being sent."))
IN_DOUBT = Message(
    "replacement_in_doubt",
    _(
        "The answer to this replacement was lost, so the file may already have the new content. "
        "It was not sent again. Check the file, then choose again."
    ),
)


class UploadTransfer:
    """One attempt at storing one upload. It raises `spool.Stalled` if the bytes do not arrive."""

    def __init__(self, run: JobRun, upload: Upload, mirrored: names.MirroredNames | None = None) -> None:
        self.run, self.upload, self.tenant, self.began = run, upload, upload.tenant, timezone.now()
        self.files = files_api.Files(self.tenant.api())
        self.mirrored = mirrored or names.MirroredNames([upload])
        self.began_monotonic = time.monotonic()
        self.next_report = self.began_monotonic + REPORT_SECONDS
        self.has_put = False

    @property
    def is_slow(self) -> bool:
        """Whether what was checked at the start of this attempt must be checked again."""
        return time.monotonic() - self.began_monotonic > LISTING_MAX_AGE.total_seconds()

    def store(self) -> None:
        """Finish what an earlier attempt began, or else check the name and then create or replace the file."""
        if self.upload.platform_id and not self.upload.replaces and (remote := self.resume()):
            return self.end(remote, AuditAction.FILE_UPLOADED)
        if target := self.check_name(self.run.job.created_at if self.run.job.attempts == 1 else self.began):
            self.end(self.replace(target), AuditAction.FILE_REPLACED)
        else:
            self.end(self.create(), AuditAction.FILE_UPLOADED)

    def check_name(self, since: datetime) -> File | None:
        """Refuse a name that someone else has. Return the file to replace, just reread, if it is still there."""
        upload, since = self.upload, max(since, timezone.now() - LISTING_MAX_AGE)
        try:
            listed_at = listing.read_new_names(self.files, self.tenant, since, self.run.check)
        except listing.Busy:
            # The thread that is reading has a time-out, and each job counts its own failures: so this is bounded.
            raise Wait(LISTING_BUSY, LISTING_BUSY_SECONDS) from None
        holders = self.mirrored.holders(upload, listed_at)
        if holders.unreadable:
            raise self.conflict()
        others = [
            current
            for file in holders.files
            if (upload.replaces or file.platform_id != upload.platform_id)
            and (current := records.reread_row(self.files, self.tenant, file.platform_id))
        ]
        if any(file.platform_id != upload.replaces or file.deleter for file in others):
            raise self.conflict()
        return others[0] if others else None

    def conflict(self, why: Message = NAME_TAKEN) -> ServiceError:
        """The error after which the person chooses again what to do about the name."""
        self.run.job.progress["clashed"] = True
        return ServiceError.because(IN_DOUBT if SIZE_BEFORE in self.run.job.progress else why)

    def take_free_name(self) -> None:
        """Settle a name in use without asking, as for an outsider: start again under the next free name."""
        with self.run.atomic():
            records.lock(self.tenant)
            name = names.free_variant(self.tenant, self.upload.given_name)
            self.change(name=name, search_text=fold(name), state=UploadState.SENDING, platform_id="", sent=0)

    def change(self, **changes: Any) -> bool:
        """Inside `run.atomic`: update the upload. Returns False if it has been cancelled."""
        vars(self.upload).update(changes)
        return bool(Upload.objects.filter(pk=self.upload.pk, state__in=UNDER_WAY).update(**changes))

    def save(self, **changes: Any) -> None:
        with self.run.atomic():
            if not self.change(**changes):
                raise ServiceError.because(CANCELLED)
        release_connection()

    def report_progress(self, sent: int) -> None:
        self.run.check()
        if time.monotonic() > self.next_report:
            self.save(sent=sent)
            self.next_report = time.monotonic() + REPORT_SECONDS

    def create(self) -> files_api.File:
        """Store the upload as a new file: reserve, send, record the id, confirm."""
        if not record_reservations(self.run, {self: self.put()}):
            raise ServiceError.because(CANCELLED)
        # After the id is recorded, so that the bytes need not be sent again if this check has to wait.
        if self.is_slow:
            self.check_name(self.began)
        if not (remote := self.confirm()):
            raise Retry(NOT_FOUND)
        return remote

    def put(self) -> str:
        """Send the bytes to a new reservation, and return its id."""
        upload = self.upload
        reservation = self.files.presign(upload.name, upload.mime)
        if records.row_of(self.tenant, reservation.id):
            # The platform offered an existing file to write over.
            raise self.conflict()
        release_connection()
        storage.put(
            reservation.url, upload.mime, storage.Content(upload.size, spool.follow(upload, self.report_progress))
        )
        self.has_put = True
        return reservation.id

    def resume(self) -> files_api.File | None:
        """The file that an earlier attempt's reservation has become, or can still be made into."""
        remote = self.files.get(self.upload.platform_id)
        if remote and (remote.file_size is not None or "file_size" in remote.unreadable):
            return self.accept(remote)
        self.check_name(self.began)
        return self.confirm()

    def confirm(self) -> files_api.File | None:
        try:
            remote = self.files.confirm(self.upload.platform_id, self.upload.mime)
        except horusbi.Refusal as refusal:
            if refusal.cause not in (horusbi.Cause.NOT_UPLOADED, horusbi.Cause.NO_FILE):
                raise
            self.start_over()
            return None
        return self.accept(remote)

    def start_over(self) -> None:
        self.save(state=UploadState.SENDING, platform_id="", sent=0)

    def check_size(self, remote: files_api.File | None) -> files_api.File:
        """Return the record of a stored file. A size other than ours is believed only when a second read agrees."""
        if remote and remote.file_size != self.upload.size:
            first, remote = remote.file_size, self.files.get(remote.id)
            if remote and (remote.file_size is None or remote.file_size not in (first, self.upload.size)):
                raise files_api.UnreadableAnswer("unexpected shape: File file_size")
        if remote is None:
            raise Retry(NOT_FOUND)
        return remote

    def accept(self, remote: files_api.File) -> files_api.File:
        """Return the record of our reservation, now confirmed, if it is the whole file."""
        remote = self.check_size(remote)
        if remote.file_size == self.upload.size:
            return remote
        sizes = {"stored": remote.file_size, "size": self.upload.size}
        if not self.has_put:
            records.reread(self.files, self.tenant, remote.id)
            why = Message(
                "upload_size_differs",
                _(
                    "The platform has this file with %(stored)s bytes instead of %(size)s. Someone may have replaced "
                    "it since it was sent, so it was left as it is. Choose what to do."
                ),
                **sizes,
            )
            raise self.conflict(why)
        # It was confirmed a moment ago, so this removes nobody else's content.
        self.files.delete(remote.id)
        records.forget(self.tenant, remote.id)
        self.start_over()
        raise Retry(
            Message("upload_wrong_size", _("The platform stored %(stored)s bytes instead of %(size)s."), **sizes)
        )

    def end(self, remote: files_api.File, action: AuditAction) -> None:
        with self.run.atomic():
            finish_uploads({self.upload: remote}, action)
            self.run.note("upload_confirmed", _("The platform confirmed %(size)s bytes."), size=self.upload.size)
            self.run.end()

    def replace(self, target: File) -> files_api.File:
        """Overwrite a file that has just been reread, and return its new record."""
        upload, progress = self.upload, self.run.job.progress
        if why := restore_guard.lapsed(upload.requested_in_database):
            raise self.conflict(why)
        if not records.has_changed(target, upload.replaces_version):
            answered_id = self._overwrite(target)
        elif target.size == upload.size and progress.get(SIZE_BEFORE) not in (None, upload.size):
            # The change is the one that an earlier attempt made, whose answer was lost.
            answered_id = None
        else:
            raise self.conflict(CHANGED)

        remote = self.check_size(self._read_back(target, answered_id))
        if remote.file_size != upload.size:
            with self.run.atomic():
                progress.pop(SIZE_BEFORE, None)
                _record_stored({upload: remote}, AuditAction.FILE_REPLACED)
            why = Message(
                "replacement_cut_short",
                _(
                    "The platform kept %(stored)s of %(size)s bytes, so the file there is now incomplete. "
                    "Keep both to store the whole file, then delete the incomplete one."
                ),
                stored=remote.file_size,
                size=upload.size,
            )
            raise self.conflict(why)
        return remote

    def _overwrite(self, target: File) -> str | None:
        upload = self.upload
        if spool.stat(upload)[0] != upload.size:
            raise spool.Stalled

        def blocks() -> Iterator[memoryview]:
            # Not sooner: an upload that is held back by an outage can still be cancelled.
            self.save(state=UploadState.COMMITTING, platform_id=target.platform_id)
            yield from spool.follow(upload, self.report_progress)
            # Raising here leaves the form unfinished, and so the old content in place.
            if self.is_slow:
                if (current := records.reread_row(self.files, self.tenant, target.platform_id)) is None:
                    raise Retry(GONE)
                if records.has_changed(current, upload.replaces_version):
                    raise self.conflict(CHANGED)
            self.run.job.progress[SIZE_BEFORE] = None if "size" in target.unreadable else target.size
            # A worker that has lost its lease must not finish: newer content may be there by now.
            self.save(sent=upload.size)

        return self.files.overwrite(target.name, upload.mime, storage.Content(upload.size, blocks()))

    def _read_back(self, target: File, answered_id: str | None) -> files_api.File | None:
        """The overwritten file's record. The platform writes by name, so it is a new file if the target just went."""
        if answered_id and answered_id != target.platform_id:
            other = self.files.get(answered_id)
            if other and other.file_name == target.name:
                return other
        return self.files.get(target.platform_id)


def _by_upload(values: dict[int, Any]) -> Case:
    """A value for each upload's id, so that one statement writes them all: other writers wait meanwhile."""
    return Case(*(When(pk=pk, then=Value(value)) for pk, value in values.items()))


def record_reservations(run: JobRun, reserved: dict[UploadTransfer, str]) -> list[UploadTransfer]:
    """Store the ids of reservations that have their bytes. Returns those to confirm: all that were not cancelled."""
    ids = {each.upload.pk: platform_id for each, platform_id in reserved.items()}
    rows = Upload.objects.filter(pk__in=ids, state__in=UNDER_WAY)
    changes = {"state": UploadState.COMMITTING, "replaces": ""}
    with run.atomic():
        if rows.update(platform_id=_by_upload(ids), sent=F("size"), **changes) < len(ids):
            ids = dict(rows.values_list("pk", "platform_id"))
    for each, platform_id in reserved.items():
        vars(each.upload).update(changes, platform_id=platform_id)
    return [each for each in reserved if each.upload.pk in ids]


def _record_stored(stored: dict[Upload, files_api.File], action: AuditAction) -> dict[str, File]:
    """Audit and mirror what one sender has put into one tenant."""
    events = []
    for upload, remote in stored.items():
        sender, about = trail.Actor.recall(upload.sender), {"file": remote.id, "size": remote.file_size}
        events.append(trail.event(sender, action, tenant=upload.tenant, target=upload.name, **about))
    trail.record_many(events)
    local: dict[str, Any] = {"replaced_at": timezone.now()} if action is AuditAction.FILE_REPLACED else {}
    return records.record(upload.tenant, stored.values(), uploaded_by=upload.sender_name, **local)


def finish_uploads(stored: dict[Upload, files_api.File], action: AuditAction) -> None:
    """Inside `run.atomic`: record the uploads, end them, and free their place in the spool."""
    if not stored:
        return
    files = _record_stored(stored, action)
    file_ids = _by_upload({upload.pk: files[remote.id].pk for upload, remote in stored.items() if remote.id in files})
    done = {"state": UploadState.DONE, "sent": F("size"), "problem": None, "ended_at": timezone.now()}
    Upload.objects.filter(pk__in=[upload.pk for upload in stored]).update(file=file_ids, **done)
    for upload, remote in stored.items():
        transaction.on_commit(partial(spool.discard, upload))
        # In a restored database, the file may have been made public and then private again since.
        publishing = upload.make_public and not restore_guard.lapsed(upload.requested_in_database)
        if publishing and (file := files.get(remote.id)) and not file.public:
            # Someone who is making it private just now has the last word.
            with suppress(ServiceError):
                visibility.queue(file, True, trail.Actor.recall(upload.sender))
