"""Reads a tenant's listing into the mirror: all of it, or only until the new names are known."""

import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from django.utils import timezone

from filesrepo.mirror import pace, records
from filesrepo.models import File, TenantFileStats
from onboarding.models import Tenant
from portal import horusbi
from portal.core.db import release_connection
from portal.core.errors import ServiceError
from portal.core.messages import Message
from portal.horusbi.files import PAGE_SIZE, FilePage, Files, UnreadableAnswer
from portal.upstream import outages, platform

Failure = horusbi.PlatformError | ServiceError
# Starts a call to the platform, and returns something like a `Future`.
Submit = Callable[[Callable[[], Any]], Any]
# Called between calls to the platform; it raises to give up.
Check = Callable[[], None]
# Once a name check has run for this long, other threads no longer wait for it.
MAX_WAIT_SECONDS = 2


class Busy(TimeoutError):
    """Another thread is reading this tenant's listing, and the platform is slow to answer."""


@dataclass(frozen=True)
class _NameCheck:
    token: str = field(repr=False)
    began: datetime = field(default_factory=timezone.now)
    began_monotonic: float = field(default_factory=time.monotonic)

    @property
    def age(self) -> float:
        return time.monotonic() - self.began_monotonic

    def covers(self, token: str, since: datetime) -> bool:
        clock_stepped = abs((timezone.now() - self.began).total_seconds() - self.age) > 0.1
        return token == self.token and self.began >= since and not clock_stepped


class _NameChecks:
    """This process's checks of one tenant's names. One runs at a time, and serves every thread that it can."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.running: _NameCheck | None = None
        self.finished: _NameCheck | None = None

    @contextmanager
    def turn(self, token: str, since: datetime) -> Iterator[bool]:
        """Yields whether this thread must read the listing, or another's reading is recent enough."""
        with self.changed:
            while (needed := not (self.finished and self.finished.covers(token, since))) and self.running:
                if self.running.age >= MAX_WAIT_SECONDS:
                    raise Busy
                release_connection()
                self.changed.wait(MAX_WAIT_SECONDS - self.running.age)
            if needed:
                self.running = _NameCheck(token)
        if not needed:
            yield False
            return
        try:
            yield True
            self.finished = self.running
        finally:
            with self.changed:
                self.running = None
                self.changed.notify_all()


_name_checks: dict[int, _NameChecks] = {}


def platform_is_down() -> bool:
    """Whether an outage holds back file calls. A rejected client token alone does not."""
    return bool((outage := outages.current()) and outage.holds_everything)


def explain(error: Failure) -> Message:
    return error.message if isinstance(error, ServiceError) else platform.explain(error)


class _Deferred(NamedTuple):
    """A call that is made in this thread, when its result is asked for."""

    result: Callable[[], Any]


def read_new_names(files: Files, tenant: Tenant, since: datetime, check: Check) -> datetime:
    """Make sure that the mirror has every name that was in use at `since`. Returns when that reading began.

    Raises `Busy` rather than wait long.
    """
    checks = _name_checks.setdefault(tenant.pk, _NameChecks())
    with checks.turn(files.api.token, since) as needed:
        if needed:
            reading = Reading(records.stats_of(tenant), names=())
            for step in reading.steps(files, _Deferred):
                if isinstance(step, records.Answer):
                    records.update_from_listings([step])
                else:
                    check()
            if not reading.repeats_the_last:
                reading.save()
    assert checks.finished
    return checks.finished.began


@dataclass
class Reading:
    """One reading of a tenant's listing. With `names`, it may stop once it knows the new files and those so named."""

    stats: TenantFileStats
    names: Collection[str] | None = None
    began: datetime = field(default_factory=timezone.now)
    # Set once the whole listing is read.
    unreadable: list[str] | None = None
    error: Failure | None = None

    @property
    def tenant(self) -> Tenant:
        return self.stats.tenant

    def steps(self, files: Files, submit: Submit) -> Iterator[Any]:
        """Yield each call, to be waited for, and each page, to be stored. So one thread can serve many readings."""
        pages = files.pages()
        expected, seen, unidentified = self.stats.file_count, set[str](), dict[int, str]()
        call, last = submit(partial(next, pages)), False
        while not last:
            yield call
            page, last = call.result()
            if not last and self.names is None:
                # The next page travels while this one is written.
                call = submit(partial(next, pages))
            listed = {remote.id: remote for remote in page.rows}
            yield (stored := records.Answer(self.stats.pk, listed, self.began, whole=last and not seen))
            seen.update(listed)
            unidentified |= page.unidentified
            expected += len(stored.new)
            if not last and self.names is not None:
                nothing_odd = set(unidentified.values()) <= set(self.stats.unreadable)
                if nothing_odd and self._knows_new_files(page, stored.new, expected):
                    named = self._unseen(seen, name__in=self.names)
                    # Unless the rest of the listing takes fewer calls.
                    if len(named) <= (page.total - len(seen)) / PAGE_SIZE + 1:
                        yield from self._reread(files, submit, named, [])
                        return
                call = submit(partial(next, pages))

        # Absence from a listing proves nothing: each file must be missed by its own id.
        unreadable = list(unidentified.values())
        if stored.leaves_out:
            yield from self._reread(files, submit, self._unseen(seen), unreadable)
        self.unreadable = unreadable

    def _knows_new_files(self, page: FilePage, new: set[str], expected: int) -> bool:
        # A file takes its place in the order when it is reserved, not when it appears, so meeting known
        # files is not enough: the total must add up too, give or take what the portal did meanwhile.
        if not page.rows or page.rows[-1].id in new or page.total is None:
            return False
        fewest, most = sorted([expected, TenantFileStats.objects.get(pk=self.stats.pk).file_count])
        return fewest <= page.total - len(self.stats.unreadable) <= most

    def _unseen(self, seen: set[str], **only: Any) -> dict[str, str]:
        """The names, by id, of the mirrored files about which the platform has said nothing since this began."""
        rows = File.objects.filter(tenant=self.stats.pk, **only).values_list("platform_id", "name", "as_of")
        return {
            file_id: name
            for file_id, name, as_of in rows.iterator()
            if file_id not in seen and not records.is_at_or_after(as_of, self.began)
        }

    def _reread(self, files: Files, submit: Submit, names: dict[str, str], unreadable: list[str]) -> Iterator[Any]:
        for file_id, name in names.items():
            asked_at = timezone.now()
            yield (call := submit(partial(files.get, file_id)))
            try:
                records.update_one(self.tenant, file_id, call.result(), asked_at)
            except UnreadableAnswer:
                if name not in unreadable:
                    unreadable.append(name)

    @property
    def repeats_the_last(self) -> bool:
        """Whether saving it would only move the time by seconds, which is not worth a write for each upload."""
        last = self.stats
        recent = last.refreshed_at and 0 <= (self.began - last.refreshed_at).total_seconds() < 60
        return bool(recent and not last.problem and self.unreadable == last.unreadable)

    def save(self) -> None:
        """Note how the reading ended, for the pages and for the pace. One that stopped early leaves no trace."""
        if self.error:
            values: dict[str, Any] = {"problem": explain(self.error)}
        elif self.unreadable is not None:
            values = {"problem": None, "refreshed_at": self.began, "unreadable": self.unreadable}
        else:
            return
        values["failing_since"] = pace.failing_since(self.stats, self.error, self.began)
        if pace.starts_over(self.stats):
            values["changed_at"] = self.began
        token = self.tenant.token_fingerprint or ""
        TenantFileStats.objects.filter(pk=self.stats.pk).update(tried_at=self.began, tried_with=token, **values)
