"""The client for the platform that this portal is set up for, and its errors in plain words."""

import re
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from django.conf import settings
from django.utils.translation import gettext_lazy as _

from portal import horusbi
from portal.core.db import release_connection
from portal.core.messages import Message
from portal.horusbi.transport import NO_CONNECTION
from portal.jobs import counters
from portal.upstream import outages
from portal.upstream.address import SANDBOX_NOT_STARTED, api_url, unwatched_api
from portal.upstream.models import Outage

__all__ = ["Unavailable", "api", "api_url", "client", "explain", "recent_calls", "unwatched_api"]

# This process's latest calls, for the status page: the route, and the seconds taken or None for a failure.
recent_calls: deque[tuple[str, float | None]] = deque(maxlen=200)
# The names of the counters for /metrics, and their labels.
CALLS, CALLS_WITHIN, CALL_SECONDS = "platform_calls", "platform_calls_within", "platform_call_seconds"
OUTCOMES = SUCCEEDED, REFUSED, FAILED = "succeeded", "refused", "failed"
LATENCY_BUCKETS = ("0.1", "0.25", "0.5", "1.0", "2.5", "10.0", "30.0", "120.0", "+Inf")
# The only part of a path that varies. An id need not have a digit, and each one would be a label of its own.
FILE_ID = re.compile("(?<=/files/)(?!(presign|confirm|upload)$)[^/]+")
# A 429 asks for fewer calls, so it is followed by a probe only after this many failures.
FAILURES_IN_A_ROW = 10
FAILURES = (horusbi.NotSent, horusbi.Unauthorized, horusbi.UnknownOutcome)


class Unavailable(horusbi.NotSent):
    """Nothing was done, because the platform is down or rejects the client token."""

    def __init__(self, outage: Outage) -> None:
        super().__init__(outage.detail)
        self.outage = outage


def api(token: str) -> horusbi.Api:
    return replace(unwatched_api(token), watch=_watch)


def client() -> horusbi.Tenants:
    return horusbi.Tenants(api(settings.HORUSBI_CLIENT_TOKEN))


@contextmanager
def _watch(method: str, path: str) -> Iterator[None]:
    before_call(path)
    release_connection()
    try:
        with counting(method, path):
            yield
    except horusbi.PlatformError as error:
        if hints_at_outage(error):
            confirm_outage(path, error)
        raise


def before_call(path: str) -> None:
    """Raise `Unavailable` if an outage holds this call back."""
    outage = outages.current()
    if outage and outages.claim_probe(outage):
        outage = outages.probe_again(outage)
    _hold_back(path, outage)


def hints_at_outage(error: Exception) -> bool:
    if isinstance(error, horusbi.RateLimited):
        return _nothing_gets_through()
    return isinstance(error, FAILURES)


def confirm_outage(path: str, error: Exception) -> None:
    """Probe after a failed call. In an outage, a call that certainly did nothing becomes `Unavailable`."""
    outage = outages.confirm()
    if not isinstance(error, horusbi.UnknownOutcome):
        _hold_back(path, outage)


@contextmanager
def counting(method: str, path: str) -> Iterator[None]:
    """Count a call for the status page and the metrics. It needs no database."""
    route, began = f"{method} {FILE_ID.sub(':id', path)}", time.monotonic()
    try:
        yield
    except horusbi.PlatformError as error:
        _count(route, FAILED if isinstance(error, (*FAILURES, horusbi.Redirected)) else REFUSED, began)
        raise
    _count(route, SUCCEEDED, began)


def _count(route: str, outcome: str, began: float) -> None:
    """Only answered calls are timed, since a failure may be very quick."""
    seconds = time.monotonic() - began
    recent_calls.append((route, None if outcome == FAILED else seconds))
    counters.add(CALLS, route, outcome)
    if outcome != FAILED:
        counters.add(CALLS_WITHIN, route, next(limit for limit in LATENCY_BUCKETS if seconds <= float(limit)))
        counters.add(CALL_SECONDS, route, amount=seconds)


def _nothing_gets_through() -> bool:
    return [seconds for _route, seconds in recent_calls.copy()][-FAILURES_IN_A_ROW:] == [None] * FAILURES_IN_A_ROW


def _hold_back(path: str, outage: Outage | None) -> None:
    if outage and (outage.holds_everything or not path.startswith("/tenant/")):
        raise Unavailable(outage) from None


def explain(error: horusbi.PlatformError) -> Message:
    """Put the error in the reader's words."""
    detail = error.message
    match error:
        case horusbi.Unauthorized(tenant_token=True):
            return Message(
                "tenant_token_rejected",
                _("The platform rejected the Tenant Token (%(detail)s). Enter the current one on the tenant's page."),
                detail=detail,
            )
        case horusbi.Unauthorized() | Unavailable(outage=Outage(rejects_token=True)):
            return Message(
                "client_token_rejected",
                _("The platform rejected the client token (%(detail)s). Correct HORUSBI_CLIENT_TOKEN and restart."),
                detail=detail,
            )
        case horusbi.RateLimited():
            return Message(
                "platform_rate_limited", _("The platform asked us to slow down (%(detail)s)."), detail=detail
            )
        case horusbi.NotSent() if detail in (SANDBOX_NOT_STARTED, NO_CONNECTION) and not settings.HORUSBI_API_URL:
            return Message(
                "sandbox_not_running", _("The sandbox is not running. Start the portal with `scripts/start` or `up`.")
            )
        case horusbi.NotSent():
            return Message("platform_unreachable", _("The platform could not be reached (%(detail)s)."), detail=detail)
        case horusbi.Redirected():
            return Message(
                "platform_redirected",
                _(
                    "The platform answered with a redirect (%(detail)s). Correct HORUSBI_API_URL, run "
                    "`change_platform_url` and restart."
                ),
                detail=detail,
            )
        case horusbi.Refusal():
            return Message("platform_refused", _("The platform refused: “%(detail)s”."), detail=detail)
    return Message(
        "platform_answer_unreadable", _("No readable answer came from the platform (%(detail)s)."), detail=detail
    )
