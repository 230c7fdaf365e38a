"""The platform that this portal is set up for, and its errors in plain words."""

import re
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings
from django.utils.translation import gettext_lazy as _

from portal import horusbi
from portal.core.db import release_connection
from portal.core.phrases import Phrase, phrase

recent_calls: deque[tuple[str, float]] = deque(maxlen=200)


class Unavailable(horusbi.NotSent):
    """The call was held back, because the platform is down or rejects the client token."""


def api_url() -> str:
    if settings.HORUSBI_API_URL:
        return str(settings.HORUSBI_API_URL)
    try:
        return str((settings.SANDBOX_DIR / "url").read_text().strip())
    except FileNotFoundError:
        raise horusbi.NotSent("the sandbox has not been started") from None


def api(token: str) -> horusbi.Api:
    return horusbi.Api(api_url(), token, apply_timeout=settings.HORUSBI_APPLY_TIMEOUT, watch=_watch)


@contextmanager
def _watch(method: str, path: str) -> Iterator[None]:
    release_connection()
    began = time.monotonic()
    yield
    recent_calls.append((f"{method} {re.sub('[0-9a-f-]{36}', ':id', path)}", time.monotonic() - began))


def unwatched_api(token: str) -> horusbi.Api:
    """For checks, which must reach the platform during an outage and may have no database."""
    return horusbi.Api(api_url(), token)


def client() -> horusbi.Tenants:
    return horusbi.Tenants(api(settings.HORUSBI_CLIENT_TOKEN))


def explain(error: horusbi.PlatformError) -> Phrase:
    match error:
        case horusbi.RateLimited():
            text = _("The platform asked us to slow down (%(detail)s).")
        case horusbi.NotSent() if not settings.HORUSBI_API_URL:
            text = _("The sandbox is not running. Start the portal with `scripts/start` or `up`.")
        case horusbi.NotSent():
            text = _("The platform could not be reached (%(detail)s).")
        case horusbi.Unauthorized(tenant_token=True):
            text = _("The platform rejected the Tenant Token (%(detail)s). Enter the current one on the tenant's page.")
        case horusbi.Unauthorized():
            text = _("The platform rejected the client token (%(detail)s). Correct HORUSBI_CLIENT_TOKEN and restart.")
        case horusbi.Redirected():
            text = _("The platform answered with a redirect (%(detail)s). Correct HORUSBI_API_URL and restart.")
        case horusbi.Refusal():
            text = _("The platform refused: “%(detail)s”")
        case _:
            text = _("No readable answer came from the platform (%(detail)s).")
    return phrase(text, detail=error.message)
