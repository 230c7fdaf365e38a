"""One call to the API: its answer is read as a success, a refusal or an unknown outcome."""

import json
import re
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from .errors import Cause, RateLimited, Redirected, Refusal, Unauthorized, UnknownOutcome, cause_of
from .transport import Answer, exchange


@dataclass(frozen=True)
class Api:
    """The platform as the holder of one token sees it."""

    url: str
    token: str = field(repr=False)
    apply_timeout: float = 180
    # Wraps each call, and is given its method and path. It sees the call's error, and may raise `NotSent` first.
    watch: Callable[[str, str], AbstractContextManager[object]] = lambda method, path: nullcontext()

    def call(
        self, method: str, path: str, *, timeout: float = 30, secrets: Iterable[str | None] = (), **content: Any
    ) -> dict[str, Any]:
        """Return the envelope of a success. `secrets` are masked should the platform quote them in an error."""
        with self.watch(method, path):
            answer = exchange(method, self.url + path, token=self.token, timeout=timeout, **content)
            return self._open(answer, path, secrets)

    def _open(self, answer: Answer, path: str, secrets: Iterable[str | None]) -> dict[str, Any]:
        try:
            envelope = json.loads(answer.body)
        except (ValueError, RecursionError):
            envelope = None
        if not isinstance(envelope, dict):
            envelope = {}

        if 200 <= answer.status < 300 and "data" in envelope and envelope.get("status") != "error":
            return envelope
        if answer.status == 429:
            raise RateLimited(answer.retry_after)
        if 300 <= answer.status < 400:
            raise Redirected(f"HTTP {answer.status}", answer.status)
        said = str(envelope.get("message") or "")
        message = _mask(said, [self.token, *secrets])
        if answer.status == 401:
            raise Unauthorized(message or "HTTP 401", tenant_token=path.startswith("/tenant/"))
        cause = cause_of(said)
        if cause is Cause.OTHER and b"AGENT_OFFLINE" in answer.body:
            cause = Cause.AGENT_OFFLINE
        client_error = 400 <= answer.status < 500 and answer.status != 408
        if envelope.get("status") == "error" and (client_error or cause is not Cause.OTHER):
            raise Refusal(message or f"HTTP {answer.status}", answer.status, cause)
        unknown = UnknownOutcome(f"HTTP {answer.status}: {message}" if message else f"HTTP {answer.status}")
        unknown.retry_after, unknown.over = answer.retry_after, answer.status == 500 and "message" in envelope
        raise unknown


def _mask(message: str, secrets: Iterable[str | None]) -> str:
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        spellings = (secret, json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1])
        pattern = "|".join(map(re.escape, spellings))
        # A very short secret is masked only as a whole word, or it would garble the message.
        message = re.sub(pattern if len(secret) > 3 else rf"(?<!\w)(?:{pattern})(?!\w)", "•••", message)
    return message.replace("\0", "")[:500]
