"""The encryption keys: the first one encrypts, and any of them may decrypt."""

import functools
import hashlib
import os

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from portal.core import redaction
from portal.core.files import write_once


def source() -> str:
    return "PORTAL_ENCRYPTION_KEYS" if settings.ENCRYPTION_KEYS else str(settings.ENCRYPTION_KEYS_FILE)


def generate_if_missing() -> None:
    """Make the key file. Only for a database that holds nothing encrypted yet."""
    if not settings.ENCRYPTION_KEYS:
        write_once(settings.ENCRYPTION_KEYS_FILE, Fernet.generate_key().decode())


def listed() -> tuple[str, ...]:
    """Return the keys. The file is read every time, so that a running portal follows `rotate_keys`."""
    try:
        text = settings.ENCRYPTION_KEYS or settings.ENCRYPTION_KEYS_FILE.read_text(errors="replace")
    except OSError as error:
        state = "is missing" if isinstance(error, FileNotFoundError) else f"cannot be read ({error.strerror})"
        raise ImproperlyConfigured(
            f"The encryption key {state}. Restore {source()} or set PORTAL_ENCRYPTION_KEYS."
        ) from None
    return tuple(text.replace(",", " ").split())


def rewrite_file(keys: tuple[str, ...]) -> None:
    """Replace the key file atomically, and flush it to disk before anything is encrypted with it."""
    path = settings.ENCRYPTION_KEYS_FILE.resolve()
    draft, old = path.with_suffix(".new"), path.stat()
    draft.unlink(missing_ok=True)
    write_once(draft, "\n".join(keys) + "\n")
    # Whoever could read the old file must read the new one, also when root rotates the keys.
    os.chown(draft, old.st_uid, old.st_gid)
    draft.chmod(old.st_mode)
    draft.replace(path)
    folder = os.open(draft.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


@functools.cache
def cipher(keys: tuple[str, ...]) -> MultiFernet:
    try:
        return MultiFernet([Fernet(key) for key in keys])
    except ValueError:
        raise ImproperlyConfigured(
            f"{source()} must hold Fernet keys, separated by commas. Restore it from your copy."
        ) from None


def encrypt(text: str) -> str:
    redaction.remember(text)
    return cipher(listed()).encrypt(text.encode()).decode()


def decrypt(stored: str) -> str:
    try:
        text = cipher(listed()).decrypt(stored).decode()
    except InvalidToken:
        raise ImproperlyConfigured(
            f"No key in {source()} opens this database. Restore the key that it was encrypted with."
        ) from None
    redaction.remember(text)
    return text


def current_fingerprint() -> str:
    return fingerprint(listed()[0])


def fingerprint(token: str) -> str:
    """Hash a token, so that it can be compared without decrypting. Tokens are too random to guess from the hash."""
    return hashlib.sha256(token.encode()).hexdigest()
