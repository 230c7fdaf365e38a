from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from portal.vault import keys
from portal.vault.models import Installation


def verify() -> None:
    """Stop unless the database, the key and the platform belong together. A new database adopts them."""
    platform = "the sandbox" if settings.SANDBOX else str(settings.HORUSBI_API_URL)
    if not Installation.objects.exists():
        keys.generate_if_missing()
    installation, _ = Installation.objects.get_or_create(pk=1, defaults={"platform": platform, "canary": "open"})
    if installation.platform != platform:
        raise ImproperlyConfigured(
            f"This database mirrors {installation.platform}, but the settings name {platform}. "
            "Use another DATABASE_URL or PORTAL_DATA_DIR, or correct HORUSBI_API_URL and HORUSBI_CLIENT_TOKEN."
        )
