"""Reads a tenant's listing into the mirror: all of it, or only until the new names are known."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from typing import TypeVar

from django.db import connections
from django.utils import timezone

from filesrepo.mirror import records
from filesrepo.models import File, TenantFileStats
from onboarding.models import Tenant
from portal.core.db import release_connection
from portal.horusbi.files import Files, UnreadableAnswer
from portal.upstream import outages

T = TypeVar("T")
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


def read_all(files: Files, tenant: Tenant, check: Check) -> None:
    _walk(files, records.stats_of(tenant), check, only_new=False)


def read_new_names(files: Files, tenant: Tenant, since: datetime, check: Check) -> None:
    """Make sure that the mirror has every name that was in use at `since`. Raises `Busy` rather than wait long."""
    with _name_checks.setdefault(tenant.pk, _NameChecks()).turn(files.api.token, since) as needed:
        if needed:
            check()
            _walk(files, records.stats_of(tenant), check, only_new=True)


def _walk(files: Files, stats: TenantFileStats, check: Check, *, only_new: bool) -> None:
    began, tenant, row = timezone.now(), stats.tenant, TenantFileStats.objects.filter(pk=stats.pk)
    expected, seen, unidentified = stats.file_count, set[str](), dict[int, str]()
    for page, last in files.pages() if only_new else _one_ahead(files.pages()):
        new = records.update_from_listing(tenant, page.rows, began)
        seen.update(remote.id for remote in page.rows)
        unidentified |= page.unidentified
        expected += len(new)
        if last:
            break
        # A file takes its place in the order when it is reserved, not when it appears, so meeting known
        # files is not enough: the total must add up too, give or take what the portal did meanwhile.
        met_known = page.rows and page.rows[-1].id not in new and set(unidentified.values()) <= set(stats.unreadable)
        if only_new and met_known and page.total is not None:
            fewest, most = sorted([expected, row.get().file_count])
            if fewest <= page.total - len(stats.unreadable) <= most:
                return
        check()

    # Absence from a listing proves nothing: each file must be missed by its own id.
    unreadable = list(unidentified.values())
    mirrored = File.objects.filter(tenant=tenant).exclude(as_of__range=(began, timezone.now()))
    for file_id in set(mirrored.values_list("platform_id", flat=True)) - seen:
        check()
        try:
            records.reread(files, tenant, file_id)
        except UnreadableAnswer:
            unreadable += (
                mirrored.filter(platform_id=file_id).exclude(name__in=unreadable).values_list("name", flat=True)
            )
    tried = {"tried_at": began, "tried_with": tenant.token_fingerprint or ""}
    row.update(refreshed_at=began, problem=None, unreadable=unreadable, **tried)


def _one_ahead(pages: Iterator[tuple[T, bool]]) -> Iterator[tuple[T, bool]]:
    """Fetch each page while the one before it is being written. A single page needs no thread."""
    page, last = next(pages)
    if not last:
        with ThreadPoolExecutor(1) as fetcher:
            try:
                while not last:
                    following = fetcher.submit(next, pages)
                    yield page, last
                    release_connection()
                    page, last = following.result()
            finally:
                fetcher.submit(connections.close_all)
    yield page, last
