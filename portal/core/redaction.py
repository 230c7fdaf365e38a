"""Masks secrets in text on its way to a log, a timeline or an audit event."""

import json
import re
from collections import deque
from collections.abc import Iterator
from typing import Any

from django.conf import settings

MASK = "•••"
NAMES = r"(?: \w*token | value | password\d? | secret | uploadUrl )"
PATTERNS = re.compile(
    rf"""(?ix)
      (?P<bearer> Bearer\s+ ) [!-~]+
    | (?P<query> [?&] (?: token | X-Amz-[\w-]+ | Signature | secret ) = ) [^\s&"']+
    | (?P<password> ://[^\s:/@]*: ) [^\s/]+ (?=@)
    | (?P<double> \b {NAMES} (?: ["']\s*: \s* | = ) " ) (?: \\. | [^"\\] )*
    | (?P<single> \b {NAMES} (?: ["']\s*: \s* | = ) ' ) (?: \\. | [^'\\] )*
    """
)
MIN_SECRET_LENGTH, MAX_SECRET_LENGTH = 8, 20_000

# What this process has lately encrypted or decrypted, which is what an exception of ours could quote.
_handled: deque[str] = deque(maxlen=1000)


def redact(text: str) -> str:
    text = text.replace(settings.HORUSBI_CLIENT_TOKEN, MASK)
    return PATTERNS.sub(lambda match: f"{match[match.lastgroup or 0]}{MASK}", text)


def remember(plain: str) -> None:
    if MIN_SECRET_LENGTH <= len(plain) <= MAX_SECRET_LENGTH:
        _handled.append(plain)


def redact_thoroughly(text: str) -> str:
    """Like `redact`, and mask recently handled secrets too. It may mask too much, so it is only for logs."""
    known = {settings.SECRET_KEY, *(settings.ENCRYPTION_KEYS or "").replace(",", " ").split()}
    for plain in set(_handled.copy()):
        try:
            known.update(_texts(json.loads(plain)))
        except ValueError:
            known.add(plain)
    text = redact(text)
    for secret in sorted(known, key=len, reverse=True):
        if len(secret) >= MIN_SECRET_LENGTH:
            text = text.replace(secret, MASK).replace(repr(secret)[1:-1], MASK)
    return text


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
