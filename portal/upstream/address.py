from django.conf import settings

from portal import horusbi
from portal.core.redaction import redact


def api_url() -> str:
    if settings.HORUSBI_API_URL:
        return str(settings.HORUSBI_API_URL)
    try:
        return str((settings.SANDBOX_DIR / "url").read_text().strip())
    except FileNotFoundError:
        raise horusbi.NotSent("the sandbox has not been started") from None


def unwatched_api(token: str) -> horusbi.Api:
    """For checks, which must reach the platform during an outage and may have no database."""
    return horusbi.Api(api_url(), token, apply_timeout=settings.HORUSBI_APPLY_TIMEOUT, redact=redact)
