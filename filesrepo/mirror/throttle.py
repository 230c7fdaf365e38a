"""Keeps the calls of many threads within the platform's rate limit, which is not published."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from portal import horusbi
from portal.horusbi.api import Envelope
from portal.upstream import platform

MAX_AT_ONCE = 24
# A longer Retry-After, or more 429s for one call, is left to the job, which waits without holding a thread.
MAX_PAUSE_SECONDS, MAX_TRIES = 30, 5


class Throttle:
    """Limits the calls in flight. A 429 pauses them all and halves the limit, which then grows back slowly."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._users = self._in_flight = 0
        self._reset()

    def _reset(self) -> None:
        self._limit, self._paused_until = float(MAX_AT_ONCE), 0.0

    @property
    def limit(self) -> int:
        return int(self._limit)

    @contextmanager
    def session(self) -> Iterator[threading.Event]:
        """Yields an event for `api`. Once the block ends, the calls that still wait for their turn are not sent."""
        ended = threading.Event()
        with self._changed:
            self._users += 1
        try:
            yield ended
        finally:
            with self._changed:
                ended.set()
                self._users -= 1
                if not self._users:
                    self._reset()
                self._changed.notify_all()

    @contextmanager
    def turn(self, ended: threading.Event) -> Iterator[None]:
        with self._changed:
            while not ended.is_set():
                if (pause := self._paused_until - time.monotonic()) <= 0 and self._in_flight < self.limit:
                    break
                self._changed.wait(pause if pause > 0 else None)
            else:
                raise horusbi.NotSent("no longer wanted")
            self._in_flight += 1
        limited = None
        try:
            yield
        except horusbi.RateLimited as error:
            limited = error
            raise
        finally:
            with self._changed:
                self._in_flight -= 1
                if not limited:
                    self._limit = min(self._limit + 1 / self._limit, MAX_AT_ONCE)
                elif self._users:
                    self._slow_down(1 if limited.retry_after is None else limited.retry_after)
                self._changed.notify_all()

    def _slow_down(self, seconds: float) -> None:
        now = time.monotonic()
        # The calls that were in flight together are one complaint.
        if now >= self._paused_until:
            self._limit = max(self._limit / 2, 1)
        self._paused_until = max(self._paused_until, now + min(seconds, MAX_PAUSE_SECONDS))


# One for the process, so that two jobs together are no bolder than one.
shared = Throttle()


@dataclass(frozen=True)
class _ThrottledApi(horusbi.Api):
    ended: threading.Event = field(default_factory=threading.Event)

    def call(self, *args: Any, **options: Any) -> Envelope:
        tries = count(1)
        while True:
            try:
                with shared.turn(self.ended):
                    return super().call(*args, **options)
            except horusbi.RateLimited as error:
                if next(tries) >= MAX_TRIES or (error.retry_after or 0) > MAX_PAUSE_SECONDS:
                    raise


def api(plain: horusbi.Api, ended: threading.Event) -> horusbi.Api:
    """The same client, for a thread with no database connection. Whoever starts the thread must mind outages."""
    return _ThrottledApi(**vars(replace(plain, watch=platform.counting)), ended=ended)
