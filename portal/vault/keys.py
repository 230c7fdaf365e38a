"""The encryption keys: the first one encrypts, and any of them may decrypt."""

import functools
import hashlib

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from portal.core.files import write_once


def source() -> str:
    return "PORTAL_ENCRYPTION_KEYS" if settings.ENCRYPTION_KEYS else str(settings.ENCRYPTION_KEYS_FILE)


def generate_if_missing() -> None:
    """Only for a database that holds nothing encrypted yet."""
    if not settings.ENCRYPTION_KEYS:
        write_once(settings.ENCRYPTION_KEYS_FILE, Fernet.generate_key().decode())


@functools.cache
def cipher() -> MultiFernet:
    try:
        text = settings.ENCRYPTION_KEYS or settings.ENCRYPTION_KEYS_FILE.read_text()
        return MultiFernet([Fernet(key) for key in text.replace(",", " ").split()])
    except FileNotFoundError:
        raise ImproperlyConfigured(
            f"The encryption key is missing. Restore {source()} or set PORTAL_ENCRYPTION_KEYS."
        ) from None
    except ValueError:
        raise ImproperlyConfigured(f"{source()} must hold Fernet keys, separated by commas.") from None


def encrypt(text: str) -> str:
    return cipher().encrypt(text.encode()).decode()


def decrypt(stored: str) -> str:
    try:
        return cipher().decrypt(stored).decode()
    except InvalidToken:
        raise ImproperlyConfigured(
            f"No key in {source()} opens this database. Restore the key that it was encrypted with."
        ) from None


def fingerprint(token: str) -> str:
    """Tells equal tokens apart from different ones without decrypting. Tokens are too random to guess from it."""
    return hashlib.sha256(token.encode()).hexdigest()
