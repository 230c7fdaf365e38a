"""What the staff's pages, the customers' site and the API all need to know of the web server."""

import functools

from django.conf import settings
from django.http import HttpRequest
from django.urls import get_script_prefix, get_urlconf, reverse

SILENCE_SECONDS = 60
# Holds the place of the id in a remembered address.
ANY_ID = "9876543210"


def page_url(name: str, pk: int | None = None) -> str:
    """`reverse` for a staff page, worked out only once: a list needs hundreds."""
    return _reversed(name, pk is not None, get_urlconf(), get_script_prefix()).replace(ANY_ID, str(pk))


@functools.lru_cache(maxsize=500)
def _reversed(name: str, has_id: bool, urlconf: str | None, script_prefix: str) -> str:
    # `reverse` reads the prefix by itself. It is an argument only to be part of the cache's key.
    return reverse(name, urlconf, args=[ANY_ID] if has_id else [])


def local_origin() -> str:
    """Where `up` serves the portal on this machine."""
    return settings.ADDRESS_FILE.read_text() if settings.ADDRESS_FILE.exists() else "http://127.0.0.1:8000"


def allow_silence(request: HttpRequest, seconds: float = SILENCE_SECONDS) -> None:
    """Limit each wait for the sender, or a connection that died silently would keep its thread for ever."""
    if connection := request.META.get("gunicorn.socket"):
        connection.settimeout(seconds)
