"""How often a tenant's files are read unasked: often just after a change, and ever less while nothing changes."""

from datetime import datetime, timedelta

from django.utils import timezone

from filesrepo.models import TenantFileStats
from portal import horusbi

# How often the portal looks for tenants that are due, and so the quickest pace.
ROUND_EVERY = timedelta(minutes=15)
MAX_AGE = timedelta(hours=6)
# This leaves time for the wait until the next round, and for that round itself.
SLOWEST = MAX_AGE - 2 * ROUND_EVERY
# A pause lasts this many times as long as the tenant had been quiet.
BACK_OFF = 3
# Its multiples spread evenly, however the ids run.
GOLDEN_RATIO = 0.6180339887


def is_due(
    pk: int, tried_at: datetime | None, quiet_since: datetime | None, edited_at: datetime, *, now: datetime
) -> bool:
    """Whether a round should read this tenant. `edited_at` is when the portal last wrote the tenant's own row."""
    # A time in the future predates a step back of the clock.
    if tried_at is None or tried_at > now or tried_at < edited_at <= now:
        return True
    if _period(pk, tried_at) != _period(pk, now):
        return True
    if quiet_since is None:
        return False
    # The nearest round will do, or a pause of one round would always last two.
    return now + ROUND_EVERY / 2 >= tried_at + max(BACK_OFF * (tried_at - quiet_since), ROUND_EVERY)


def _period(pk: int, moment: datetime) -> int:
    """Each tenant's periods begin at a time of its own, so those that were read together do not fall due together."""
    return int(moment.timestamp() / SLOWEST.total_seconds() + pk * GOLDEN_RATIO % 1)


def failing_since(before: TenantFileStats, error: Exception | None, began: datetime) -> datetime | None:
    """A failure may pass by itself, so it is soon tried again. A rejected token waits for someone's edit."""
    if error is None or isinstance(error, horusbi.Unauthorized):
        return None
    return min(before.failing_since or began, began)


def starts_over(before: TenantFileStats) -> bool:
    """Whether a reading puts its tenant back at the quickest pace, although no file has changed."""
    now, tenant = timezone.now(), before.tenant
    if before.changed_at and before.changed_at > now:
        return True
    return before.tried_at < tenant.updated_at <= now if before.tried_at else not tenant.adopted
