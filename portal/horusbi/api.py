"""One call to the API: its answer is read as a success, a refusal or an unknown outcome."""

import json
import re
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import quote

from .errors import Cause, RateLimited, Redirected, Refusal, Unauthorized, UnknownOutcome, cause_of
from .shapes import UNSTORABLE
from .transport import Answer, exchange


class Envelope(dict[str, Any]):
    """The body of a success. It always has `data`, which may be None."""

    # How far our clock is ahead of the platform's.
    clock_skew = timedelta()


@dataclass(frozen=True)
class Api:
    """The platform as the holder of one token sees it."""

    url: str
    token: str = field(repr=False)
    apply_timeout: float = 180
    # Wraps each call, and is given its method and path. It sees the call's error, and may raise `NotSent` first.
    watch: Callable[[str, str], AbstractContextManager[object]] = lambda method, path: nullcontext()
    # Masks what looks like a secret in the platform's messages.
    redact: Callable[[str], str] = lambda text: text

    def call(
        self, method: str, path: str, *, timeout: float = 30, secrets: Iterable[str | None] = (), **content: Any
    ) -> Envelope:
        """Return the envelope of a success. `secrets` are masked should the platform quote them in an error."""
        with self.watch(method, path):
            answer = exchange(method, self.url + path, token=self.token, timeout=timeout, **content)
            return self._open(answer, path, secrets, names_agent="token" in (content.get("json") or {}))

    def mask(self, text: str, secrets: Iterable[str | None] = ()) -> str:
        """Make the platform's words fit to store and show."""
        return UNSTORABLE.sub("", self.redact(_mask(text, [self.token, *secrets])))[:500]

    def _open(self, answer: Answer, path: str, secrets: Iterable[str | None], *, names_agent: bool) -> Envelope:
        try:
            body = json.loads(answer.body)
        except (ValueError, RecursionError):
            body = None
        envelope = Envelope(body if isinstance(body, dict) else {})
        said = str(envelope.get("message") or "")
        cause = cause_of(said)

        succeeded = envelope.get("status") == "success" or ("data" in envelope and envelope.get("status") != "error")
        if 200 <= answer.status < 300 and succeeded and (envelope.get("data") or cause is Cause.OTHER):
            envelope.setdefault("data", None)
            envelope.clock_skew = _clock_skew(answer)
            return envelope
        if answer.status == 429:
            raise RateLimited(answer.retry_after)
        if 300 <= answer.status < 400:
            raise Redirected(f"HTTP {answer.status}", answer.status)
        message = self.mask(said, secrets)
        # "Token inválido!" is about an agent's token only if the request had one.
        if answer.status == 401 and (cause is Cause.OTHER or (cause is Cause.AGENT and not names_agent)):
            raise Unauthorized(message or "HTTP 401", tenant_token=path.startswith("/tenant/"))
        explained = bool(said) or envelope.get("status") == "error"
        if explained and cause is Cause.OTHER and b"AGENT_OFFLINE" in answer.body:
            cause = Cause.AGENT_OFFLINE
        client_error = 400 <= answer.status < 500 and answer.status != 408
        if explained and (client_error or cause is not Cause.OTHER):
            raise Refusal(message or f"HTTP {answer.status}", answer.status, cause)
        unknown = UnknownOutcome(f"HTTP {answer.status}: {message}" if message else f"HTTP {answer.status}")
        unknown.retry_after, unknown.over = answer.retry_after, answer.status == 500 and "message" in envelope
        raise unknown


def _clock_skew(answer: Answer) -> timedelta:
    try:
        return datetime.now(UTC) - parsedate_to_datetime(answer.date or "").replace(tzinfo=UTC)
    except ValueError:
        return timedelta()


def _mask(message: str, secrets: Iterable[str | None]) -> str:
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        in_json = (json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1])
        spellings = (secret, *in_json, quote(secret, safe="", errors="replace"))
        pattern = "|".join(map(re.escape, spellings))
        # A very short secret is masked only as a whole word, or it would garble the message.
        message = re.sub(pattern if len(secret) > 3 else rf"(?<!\w)(?:{pattern})(?!\w)", "•••", message)
    return message
