"""Knows, across processes, whether the platform is down or rejects the client token.

A failed call proves nothing by itself: it may be one tenant's trouble. So it is followed by a probe of one or two
reads, and only their failure opens an outage. From then on calls are held back, and one process at a time probes.
"""

import logging
import threading
import time
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple

from django.conf import settings
from django.db import IntegrityError, transaction
from django.dispatch import Signal
from django.utils import timezone

from portal import horusbi
from portal.core.db import release_connection
from portal.core.prepared import prepared
from portal.upstream.address import unwatched_api
from portal.upstream.models import Outage

log = logging.getLogger(__name__)
# The first probe keeps a caller waiting. Later ones are as patient as any call, so a slow platform counts as back.
QUICK_TIMEOUT, PATIENT_TIMEOUT = 10, 30
# From the start of one probe to the start of the next.
MIN_PAUSE, MAX_PAUSE = 2, 30
# How long a probe keeps others from starting, should its process die. Work must resume within a minute even then.
PROBE_LEASE = timedelta(seconds=40)

# The app that keeps Tenant Tokens answers with any one of them, or None.
tenant_token_wanted = Signal()
# Sent with the `outage`, in the transaction that opens or ends it.
began_or_ended = Signal()
_probing = threading.Lock()
_last_probe_began = 0.0


class ProbeFailure(NamedTuple):
    rejects_token: bool
    holds_everything: bool
    detail: str


# Asked before every call to the platform, and on every page.
_open_outages = prepared(lambda: Outage.objects.open())


def current() -> Outage | None:
    return next(iter(_open_outages()), None)


def confirm() -> Outage | None:
    """After a failed call: find out whether the platform as a whole is in trouble. Threads share one probe."""
    global _last_probe_began
    failed_at = time.monotonic()
    release_connection()
    with _probing:
        outage = current()
        if _last_probe_began < failed_at and not (outage and outage.holds_everything):
            _last_probe_began = time.monotonic()
            if outage:
                probe_again(outage)
            elif failure := _probe(QUICK_TIMEOUT):
                _open(failure)
    return current()


def claim_probe(outage: Outage) -> bool:
    """Take the turn to probe, if it is time to. `probe_again` must follow."""
    now = timezone.now()
    # A time too far ahead is left over from before the clock stepped back.
    if now < outage.next_probe_at <= now + PROBE_LEASE:
        return False
    unclaimed = Outage.objects.open().filter(pk=outage.pk, next_probe_at=outage.next_probe_at)
    return bool(unclaimed.update(next_probe_at=now + PROBE_LEASE))


def probe_again(outage: Outage) -> Outage | None:
    """End the outage, or set the time of its next probe. Returns it if it goes on."""
    next_probe_at = timezone.now() + timedelta(seconds=min(max(outage.seconds / 2, MIN_PAUSE), MAX_PAUSE))
    failure, now, row = _probe(PATIENT_TIMEOUT), timezone.now(), Outage.objects.open().filter(pk=outage.pk)
    if failure is None:
        with transaction.atomic():
            if row.update(ended_at=now):
                began_or_ended.send(Outage, outage=Outage.objects.get(pk=outage.pk))
        log.warning("The platform answers again; the work that waited carries on.")
        return None
    changed_at = outage.changed_at if failure[:2] == (outage.rejects_token, outage.holds_everything) else now
    row.update(**failure._asdict(), changed_at=changed_at, next_probe_at=next_probe_at)
    return current()


def _open(failure: ProbeFailure) -> None:
    # Another process may have been quicker.
    with suppress(IntegrityError), transaction.atomic():
        next_probe_at = timezone.now() + timedelta(seconds=MIN_PAUSE)
        began_or_ended.send(Outage, outage=Outage.objects.create(**failure._asdict(), next_probe_at=next_probe_at))
        log.warning("The platform is unavailable (%s); work waits for it.", failure.detail)


def _probe(timeout: float) -> ProbeFailure | None:
    """Try the platform. Two different reads must fail, or one broken route would hold all work for ever."""
    listing = _read("/tenants", settings.HORUSBI_CLIENT_TOKEN, timeout)
    if listing is None:
        return None
    # With no Tenant Token yet, the documented 401 shows as well that the platform is there.
    tokens = (token for _receiver, token in tenant_token_wanted.send(Outage) if token)
    files = _read("/tenant/files", next(tokens, settings.HORUSBI_CLIENT_TOKEN), timeout)
    if isinstance(listing, horusbi.Unauthorized):
        return ProbeFailure(True, files is not None, "HTTP 401")
    if files is None or isinstance(files, horusbi.Unauthorized):
        return None
    return ProbeFailure(False, True, listing.message[:200])


def _read(path: str, token: str, timeout: float) -> horusbi.PlatformError | None:
    """The error, unless the platform itself answered and took the token."""
    release_connection()
    try:
        unwatched_api(token).call("GET", path, params={"limit": 1}, timeout=timeout, fresh=True)
    except (horusbi.Unauthorized, horusbi.Redirected, horusbi.NotSent, horusbi.UnknownOutcome) as error:
        return error
    except horusbi.Refusal:
        pass
    return None
