from django.conf import settings

from portal import horusbi
from portal.core.redaction import redact

SANDBOX_NOT_STARTED = "the sandbox has not been started"


def api_url() -> str:
    if settings.HORUSBI_API_URL:
        return str(settings.HORUSBI_API_URL)
    try:
        return str((settings.SANDBOX_DIR / "url").read_text().strip())
    except FileNotFoundError:
        raise horusbi.NotSent(SANDBOX_NOT_STARTED) from None


def unwatched_api(token: str) -> horusbi.Api:
    """Return a client that ignores outages and needs no database, for probes and `doctor`."""
    return horusbi.Api(api_url(), token, apply_timeout=settings.HORUSBI_APPLY_TIMEOUT, redact=redact)
