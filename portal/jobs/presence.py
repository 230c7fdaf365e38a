"""Records when any worker last ran, which shows a long time without one, and a clock that has stepped back."""

from datetime import datetime, timedelta

from django.db import transaction
from django.utils import timezone

from portal.core.prepared import prepared
from portal.jobs import leases
from portal.jobs.models import Job, WorkerPresence

LONG_ABSENCE = timedelta(hours=1)
NOTE_EVERY = timedelta(seconds=30)
_presences = prepared(WorkerPresence.objects.all)


def note_worker() -> WorkerPresence:
    """Record that a worker is running now."""
    presence = WorkerPresence.objects.get_or_create(pk=1, defaults={"seen_at": timezone.now()})[0]
    now = timezone.now()
    if now - presence.seen_at > LONG_ABSENCE:
        presence.seen_at = presence.returned_at = now
        presence.save()
    elif now - presence.seen_at > NOTE_EVERY:
        WorkerPresence.objects.update(seen_at=now)
    elif presence.seen_at - now > NOTE_EVERY:
        _follow_clock_back(presence)
    return presence


def latest_return() -> datetime | None:
    """When the latest long time with no worker ended. While one lasts, that is now."""
    presence, now = next(iter(_presences()), None), timezone.now()
    if presence is None:
        return None
    return now if now - presence.seen_at > LONG_ABSENCE else presence.returned_at


@transaction.atomic
def _follow_clock_back(presence: WorkerPresence) -> None:
    """Bring in the times that now lie ahead, or jobs would wait, and consent would lapse, until the clock caught up."""
    presence.seen_at = timezone.now()
    presence.returned_at = presence.returned_at and min(presence.returned_at, presence.seen_at)
    presence.save()
    # No sooner than a lease, which a living worker still has time to renew.
    soon = leases.new_expiry()
    Job.objects.active().filter(held=False, due_at__gt=soon).update(due_at=soon)
