"""An upload's life outside the worker: receiving its bytes, cancelling, retrying and clearing up."""

import time
from collections.abc import Callable, Iterable
from datetime import timedelta

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from filesrepo import mirror, names, parcels, spool
from filesrepo.admission import Choice, Offer
from filesrepo.forwarding import FORWARD
from filesrepo.models import SPOOLED, STOPPED, Stage, Upload
from portal.audit import trail
from portal.core.phrases import Phrase, Refused, phrase
from portal.core.text import fold
from portal.jobs import consent, queueing
from portal.jobs.models import Job

CANCELLED = trail.action("file.upload_cancelled", _("Cancelled an upload"))
# A smaller file arrives too soon for a head start to be worth a worker's thread.
OVERLAP_FROM = 4 << 20
ABANDONED_AFTER = timedelta(days=1)


def receive(upload: Upload, offset: int, read: Callable[[int], bytes], actor: trail.Actor) -> int:
    """Spool what `read` gives, and return the new offset. A large new file starts for the platform at once.

    `hand_over` must follow.
    """
    if offset == 0 and upload.size >= OVERLAP_FROM and not upload.replaces:
        spool.append(upload, 0, lambda size: b"")
        queueing.enqueue(FORWARD, upload, actor)
    return spool.append(upload, offset, read)


def hand_over(uploads: Iterable[Upload], actor: trail.Actor) -> None:
    """Queue those that have arrived whole."""
    whole = {each.pk: each for each in uploads if each.state == Stage.RECEIVING and spool.received(each) == each.size}
    if whole:
        waiting = Upload.objects.filter(pk__in=whole, state=Stage.RECEIVING)
        with transaction.atomic():
            ours = list(waiting.select_for_update().order_by("pk").values_list("pk", flat=True))
            waiting.update(state=Stage.SENDING)
            parcels.dispatch([whole[pk] for pk in ours], actor)


@transaction.atomic
def cancel(upload: Upload, actor: trail.Actor, why: Phrase | None = None) -> None:
    # The job before the upload: the order in which a worker locks them.
    jobs = list(Job.objects.active().about(upload).filter(kind=FORWARD.name).select_for_update())
    upload = Upload.objects.select_for_update().get(pk=upload.pk)
    if upload.state == Stage.CANCELLED:
        return
    if not upload.cancellable:
        raise Refused(_("It is too late to cancel: the platform may already have this file. Delete it afterwards."))
    doubt = phrase(_("The platform may have stored it all the same. Check the tenant's files."))
    upload.state, upload.ended_at = Stage.CANCELLED, timezone.now()
    upload.problem = doubt if upload.platform_id else why
    upload.save()
    for job in jobs:
        queueing.cancel(job)
    trail.record(actor, CANCELLED, tenant=upload.tenant, target=upload.name)
    transaction.on_commit(lambda: spool.discard(upload))


@transaction.atomic
def retry(upload: Upload, actor: trail.Actor, choice: Choice = Choice.ASK, target: str = "") -> None:
    """Send a stopped upload again from the spool. `choice` settles a name that was taken on the way."""
    mirror.lock(upload.tenant)
    upload = Upload.objects.select_for_update().get(pk=upload.pk)
    if not upload.stopped:
        raise Refused(_("This upload has moved on since the page was shown. Look at its state again."))
    if upload.replaces and not choice:
        # The consent was to overwrite what was there then.
        upload.state = Stage.CLASHED
        upload.problem = phrase(_("The file may have changed since this replacement was asked for. Choose again."))
        return upload.save()
    offer = Offer(upload.name, upload.size, target=target)
    offer.holders = names.holders(upload.tenant, [upload.name])[upload.name]
    if offer.holders and choice == Choice.KEEP_BOTH:
        upload.name = names.free_variant(upload.tenant, upload.name)
        upload.search_text, upload.replaces, upload.platform_id = fold(upload.name), "", ""
    elif choice == Choice.REPLACE and offer.replaceable:
        upload.replaces, upload.platform_id = offer.holders.files[0].platform_id, ""
        upload.agreed_in = consent.stamp()
    elif offer.holders.upload:
        raise Refused(_("Another upload with this name is under way. Wait for it, cancel it, or keep both."))
    if choice:
        upload.sender = actor.remember()
    upload.state = Stage.COMMITTING if upload.platform_id else Stage.SENDING
    upload.sent, upload.problem, upload.ended_at = 0, None, None
    upload.save()
    queueing.enqueue(FORWARD, upload, actor)


def clear_up() -> None:
    """Give up on what nobody has touched for a day, and remove spool files that belong to nothing."""
    cutoff, system = timezone.now() - ABANDONED_AFTER, trail.Actor.system()
    receiving = Upload.objects.filter(state=Stage.RECEIVING)
    # The web server may have stopped between the last byte and the queue.
    hand_over(receiving.all(), system)
    silent = [upload for upload in receiving.all() if spool.stat(upload)[1] < cutoff.timestamp()]
    for upload in [*silent, *Upload.objects.filter(state__in=STOPPED, ended_at__lt=cutoff)]:
        cancel(upload, system, phrase(_("Nobody touched it for a day, so it was discarded. Upload the file again.")))

    present = set(spool.folder().glob("*.upload"))
    for path in present - {spool.path(upload) for upload in Upload.objects.filter(state__in=SPOOLED).only("key")}:
        path.unlink(missing_ok=True)


def is_paused(upload: Upload) -> bool:
    return upload.state == Stage.RECEIVING and time.time() - spool.stat(upload)[1] > 2 * spool.STALL_SECONDS
