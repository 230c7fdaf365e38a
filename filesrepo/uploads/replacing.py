"""The part of an upload's job that overwrites a file, provided that it is still the version that was agreed to."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from django.utils.translation import gettext_lazy as _

from filesrepo.mirror import records
from filesrepo.models import File, Stage
from filesrepo.uploads import spool, stored
from portal.audit.actions import AuditAction
from portal.core.messages import Message
from portal.horusbi import files as remote
from portal.horusbi import storage
from portal.jobs import restore_guard
from portal.jobs.runner import Retry

if TYPE_CHECKING:
    from filesrepo.uploads.transfer import UploadTransfer

# In the job's progress once the whole content has left, until the outcome is known: the size that the file had,
# or None if that could not be read.
SIZE_BEFORE = "size_before"
CHANGED = Message(
    "replacement_outdated",
    _("The file has changed since this replacement was asked for, so it was left as it is. Choose again."),
)
IN_DOUBT = Message(
    "replacement_in_doubt",
    _(
        "The answer to this replacement was lost, so the file may already have the new content. "
        "It was not sent again. Check the file, then choose again."
    ),
)


def replace(sending: "UploadTransfer", target: File) -> remote.File:
    """Overwrite a file that has just been reread, and return its new record."""
    upload, progress = sending.upload, sending.run.job.progress
    if why := restore_guard.lapsed(upload.agreed_in):
        raise sending.clash(Message(why))
    if not records.has_changed(target, upload.replaces_version):
        answered_id = _send(sending, target)
    elif target.size == upload.size and progress.get(SIZE_BEFORE) not in (None, upload.size):
        # The change is the one that an earlier attempt made, whose answer was lost.
        answered_id = None
    else:
        raise sending.clash(CHANGED)

    theirs = sending.check_size(_read_back(sending, target, answered_id))
    if theirs.file_size != upload.size:
        with sending.run.atomic():
            progress.pop(SIZE_BEFORE, None)
            stored.record({upload: theirs}, AuditAction.FILE_REPLACED)
        raise sending.clash(
            Message(
                "replacement_cut_short",
                _(
                    "The platform kept %(stored)s of %(size)s bytes, so the file there is now incomplete. "
                    "Keep both to store the whole file, then delete the incomplete one."
                ),
                stored=theirs.file_size,
                size=upload.size,
            )
        )
    return theirs


def _send(sending: "UploadTransfer", target: File) -> str | None:
    upload = sending.upload
    if spool.stat(upload)[0] != upload.size:
        raise spool.Stalled

    def blocks() -> Iterator[memoryview]:
        # Not sooner: an upload that is held back by an outage can still be cancelled.
        sending.save(state=Stage.COMMITTING, platform_id=target.platform_id)
        yield from spool.follow(upload, sending.report)
        # Raising here leaves the form unfinished, and so the old content in place.
        if sending.is_slow:
            if (current := records.reread_row(sending.files, sending.tenant, target.platform_id)) is None:
                raise Retry(
                    Message("replaced_file_gone", _("The file was deleted while its replacement was being sent."))
                )
            if records.has_changed(current, upload.replaces_version):
                raise sending.clash(CHANGED)
        sending.run.job.progress[SIZE_BEFORE] = None if "size" in target.unreadable else target.size
        # A worker that has lost its lease must not finish: newer content may be there by now.
        sending.save(sent=upload.size)

    return sending.files.overwrite(target.name, upload.mime, storage.Content(upload.size, blocks()))


def _read_back(sending: "UploadTransfer", target: File, answered_id: str | None) -> remote.File | None:
    """The platform writes by name, so it makes a new file if the target went just then. No other id is believed."""
    if answered_id and answered_id != target.platform_id:
        other = sending.files.get(answered_id)
        if other and other.file_name == target.name:
            return other
    return sending.files.get(target.platform_id)
