"""Whether the database, the key and the platform belong together."""

from allauth.mfa.models import Authenticator
from django.conf import settings
from django.core.cache import cache
from django.core.exceptions import ImproperlyConfigured
from django.db import connection

from portal.crypto import keys, rotation
from portal.crypto.models import Installation

SANDBOX = "the sandbox"


def configured_platform() -> str:
    return SANDBOX if settings.SANDBOX else str(settings.HORUSBI_API_URL)


def describe() -> str:
    """Name the database and the platform that the settings point to, with no password."""
    database = connection.settings_dict
    if connection.vendor == "sqlite":
        name = f"the SQLite database {database['NAME']}"
    else:
        name = f"the PostgreSQL database {database['NAME']} on {database['HOST'] or 'this host'}"
    return f"{name}, for {configured_platform()}{' (HORUSBI_CLIENT_TOKEN is not set)' if settings.SANDBOX else ''}"


def require_platform(mirrored: str) -> None:
    if mirrored != (configured := configured_platform()):
        moved = " If this is the same platform at a new address, run `change_platform_url`."
        raise ImproperlyConfigured(
            f"This database mirrors {mirrored}, but the settings name {configured}. "
            "Use another DATABASE_URL or PORTAL_DATA_DIR, or correct HORUSBI_API_URL and HORUSBI_CLIENT_TOKEN."
            + ("" if SANDBOX in (mirrored, configured) else moved)
        )


def _migrated() -> bool:
    return Installation._meta.db_table in connection.introspection.table_names()


def verify_if_claimed() -> bool:
    """Check the key and platform of a database that has them on record. Reading the canary is what tries the key."""
    if found := _migrated() and Installation.objects.first():
        require_platform(found.platform)
    return bool(found)


def verify() -> None:
    """Stop unless the database belongs with this key and this platform. A new database adopts them."""
    if verify_if_claimed():
        return
    if not _migrated():
        raise ImproperlyConfigured("The database is not set up. Run `migrate` first, with the same settings.")
    samples = [stored for _name, rows in rotation.columns() for stored in rows.values_list("stored", flat=True)[:1]]
    samples += Authenticator.objects.filter(type="totp").values_list("data__secret", flat=True)[:1]
    # Even with the canary gone, a new key never takes over data that another encrypted.
    for stored in samples:
        keys.decrypt(stored)
    keys.generate_if_missing()
    found, _ = Installation.objects.get_or_create(pk=1, defaults={"platform": configured_platform(), "canary": "open"})
    require_platform(found.platform)


def _start_cache_key() -> str:
    return f"started-with-{keys.current_fingerprint()}"


def note_start() -> None:
    """Record the key that the web server started with, so that `rotate_keys` can notice a missing restart."""
    cache.set(_start_cache_key(), True, timeout=None)


def started_with_first_key() -> bool:
    return bool(cache.get(_start_cache_key()))
