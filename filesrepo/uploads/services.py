"""An upload's life outside the worker: receiving its bytes, cancelling, retrying and clearing up."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import timedelta
from itertools import groupby
from typing import NamedTuple

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from filesrepo.mirror import records
from filesrepo.models import SPOOLED, Stage, Upload
from filesrepo.uploads import names, spool, upload_groups
from filesrepo.uploads.admission import Choice, consent_to_replace
from filesrepo.uploads.transfer import FORWARD
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.core.db import release_connection
from portal.core.errors import ServiceError
from portal.core.messages import Message
from portal.core.text import fold
from portal.jobs import queueing
from portal.jobs.models import Job

# A smaller file arrives too soon for a head start to be worth a worker's thread.
OVERLAP_FROM = 4 << 20
# The start of a large file that shows how fast its sender is.
SAMPLE_BYTES = 256 << 10
RETRIED_TOGETHER = 100
ABANDONED_AFTER = timedelta(days=1)


class BulkResult(NamedTuple):
    done: int
    skipped: int


def receive(upload: Upload, offset: int, read: Callable[[int], bytes], actor: trail.Actor) -> int:
    """Spool what `read` gives, and return the new offset. `hand_over` must follow.

    A large new file starts for the platform at once, unless its sender is so slow that a worker would only wait.
    """
    release_connection()
    if offset == 0 and upload.size >= OVERLAP_FROM and not upload.replaces:
        began = time.monotonic()
        offset = spool.append(upload, 0, read, until=SAMPLE_BYTES)
        if time.monotonic() - began < SAMPLE_BYTES / spool.MIN_BYTES_PER_SECOND:
            queueing.enqueue(FORWARD, upload, actor)
            release_connection()
    return spool.append(upload, offset, read)


def hand_over(uploads: Iterable[Upload], actor: trail.Actor) -> None:
    """Write to disk and queue those that have arrived whole. Only then may their sender be told so."""
    whole = {each.pk: each for each in uploads if each.state == Stage.RECEIVING and spool.received(each) == each.size}
    if whole:
        release_connection()
        spool.sync(whole.values())
        waiting = Upload.objects.filter(pk__in=whole, state=Stage.RECEIVING)
        with transaction.atomic():
            ours = list(waiting.select_for_update().order_by("pk").values_list("pk", flat=True))
            waiting.update(state=Stage.SENDING)
            upload_groups.dispatch([whole[pk] for pk in ours], actor)


@transaction.atomic
def cancel(upload: Upload, actor: trail.Actor, why: Message | None = None) -> None:
    # The job before the upload: the order in which a worker locks them.
    jobs = list(Job.objects.active().about(upload).filter(kind=FORWARD.name).select_for_update())
    upload = Upload.objects.select_for_update().get(pk=upload.pk)
    if upload.state == Stage.CANCELLED:
        return
    if not upload.cancellable:
        raise ServiceError(
            "upload_not_cancellable",
            _("It is too late to cancel: the platform may already have this file. Delete it afterwards."),
        )
    doubt = Message(
        "upload_may_be_stored", _("The platform may have stored it all the same. Check the tenant's files.")
    )
    upload.state, upload.ended_at = Stage.CANCELLED, timezone.now()
    upload.problem = doubt if upload.platform_id else why
    upload.save()
    for job in jobs:
        queueing.cancel(job)
    trail.record(actor, AuditAction.FILE_UPLOAD_CANCELLED, tenant=upload.tenant, target=upload.name)
    transaction.on_commit(lambda: spool.discard(upload))


def cancel_all(uploads: QuerySet[Upload], actor: trail.Actor) -> BulkResult:
    """Cancel each upload that can still be cancelled, and skip the rest."""
    chosen, done = list(uploads.order_by("pk")), 0
    for upload in chosen:
        if upload.cancellable:
            with suppress(ServiceError):
                cancel(upload, actor)
                done += 1
    return BulkResult(done, len(chosen) - done)


@transaction.atomic
def retry(upload: Upload, actor: trail.Actor, choice: Choice = Choice.ASK, target: str = "") -> None:
    """Send a stopped upload again from the spool.

    `choice` settles a name that was taken on the way, and `target` is the `File.version` that may be replaced.
    """
    upload = _reopen(upload, actor, choice, target)
    if upload.under_way:
        queueing.enqueue(FORWARD, upload, actor)


def retry_all(uploads: QuerySet[Upload], actor: trail.Actor) -> BulkResult:
    """Send each failed upload again. Those that need a decision, as every replacement does, are skipped."""
    chosen, done = list(uploads.order_by("tenant_id", "pk")), 0
    failed = [upload for upload in chosen if upload.state == Stage.FAILED]
    # In short transactions, since other writers wait for each.
    for _tenant_id, same_tenant in groupby(failed, lambda upload: upload.tenant_id):
        its = list(same_tenant)
        for start in range(0, len(its), RETRIED_TOGETHER):
            done += _retry_together(its[start : start + RETRIED_TOGETHER], actor)
    return BulkResult(done, len(chosen) - done)


@transaction.atomic
def _retry_together(uploads: list[Upload], actor: trail.Actor) -> int:
    reopened = []
    for upload in uploads:
        with suppress(ServiceError):
            reopened.append(_reopen(upload, actor))
    going = [upload for upload in reopened if upload.under_way]
    upload_groups.dispatch(going, actor)
    return len(going)


def _reopen(upload: Upload, actor: trail.Actor, choice: Choice = Choice.ASK, target: str = "") -> Upload:
    """In a transaction: put a stopped upload under way again, or make it ask. Returns its current row."""
    records.lock(upload.tenant)
    upload = Upload.objects.select_for_update().get(pk=upload.pk)
    if not upload.stopped:
        raise ServiceError(
            "upload_moved_on", _("This upload has moved on since the page was shown. Look at its state again.")
        )
    if upload.replaces and not choice:
        # The consent was to overwrite what was there then.
        upload.state = Stage.CLASHED
        upload.problem = Message(
            "replacement_needs_consent",
            _("The file may have changed since this replacement was asked for. Choose again."),
        )
        upload.save()
        return upload
    holders, replaced = names.holders(upload.tenant, [upload.name])[upload.name], None
    if holders and choice == Choice.KEEP_BOTH:
        upload.name = names.free_variant(upload.tenant, upload.name)
        upload.search_text, upload.platform_id = fold(upload.name), ""
    elif holders.upload:
        raise ServiceError.because(names.UPLOAD_UNDER_WAY)
    elif holders and choice == Choice.REPLACE and not (replaced := holders.target(upload.size, target)):
        raise ServiceError(
            "file_not_replaced",
            _("The file has changed since the page was shown, so it was not replaced. Choose again."),
        )
    if replaced or upload.replaces:
        upload.platform_id = ""
    vars(upload).update(consent_to_replace(replaced))
    if choice:
        upload.sender = actor.remember()
    upload.state = Stage.COMMITTING if upload.platform_id else Stage.SENDING
    upload.sent, upload.problem, upload.ended_at = 0, None, None
    upload.save()
    return upload


def clear_up() -> None:
    """Give up on parts of files that nobody has resumed for a day, and remove spool files that belong to nothing.

    A file that arrived whole stays until it is stored, or a person discards it.
    """
    cutoff, system = timezone.now() - ABANDONED_AFTER, trail.Actor.system()
    receiving = Upload.objects.filter(state=Stage.RECEIVING)
    # The web server may have stopped between the last byte and the queue.
    hand_over(receiving.all(), system)
    silent = [upload for upload in receiving.all() if spool.stat(upload)[1] < cutoff.timestamp()]
    for upload in silent:
        cancel(
            upload,
            system,
            Message("upload_abandoned", _("Nobody touched it for a day, so it was discarded. Upload the file again.")),
        )

    present = set(spool.folder().glob("*.upload"))
    for path in present - {spool.path(upload) for upload in Upload.objects.filter(state__in=SPOOLED).only("key")}:
        path.unlink(missing_ok=True)


def is_paused(upload: Upload) -> bool:
    return upload.state == Stage.RECEIVING and abs(time.time() - spool.stat(upload)[1]) > 2 * spool.STALL_SECONDS
