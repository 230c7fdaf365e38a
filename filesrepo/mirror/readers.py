"""Reads the files of many tenants at once.

The threads only call the platform. The caller's thread does all the database work, so a refresh of thousands of
tenants is one writer on SQLite and takes one connection on PostgreSQL.
"""

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

from django.db import connection, transaction
from django.db.models import QuerySet

from filesrepo.mirror import records, throttle
from filesrepo.mirror.listing import Check, Reading, platform_is_down
from filesrepo.models import TenantFileStats
from onboarding.models import Tenant
from portal import horusbi
from portal.core.db import release_connection
from portal.core.errors import ServiceError
from portal.horusbi.files import Files
from portal.upstream import platform

ROUTE = "/tenant/files"
LOADED_AT_ONCE = 100
# On SQLite every other writer waits for a transaction.
ROWS_PER_TRANSACTION = 200
# After this many failures in a row, tenants are read one at a time until one succeeds.
SLOW_AFTER_FAILURES = 3


@dataclass
class Tally:
    read: int = 0
    failed: int = 0
    in_a_row: int = 0

    @property
    def slowed(self) -> bool:
        return self.in_a_row >= SLOW_AFTER_FAILURES

    def count(self, error: Exception | None) -> None:
        if error is None:
            self.read, self.in_a_row = self.read + 1, 0
        else:
            self.failed += 1
            # A rejected token is a clear answer about one tenant, and no sign that the platform struggles.
            self.in_a_row += not isinstance(error, horusbi.Unauthorized)


def load(tenants: QuerySet[Tenant], ids: list[int] | None = None) -> Iterator[TenantFileStats]:
    """These tenants' stats, a few at a time. With `ids`, only those that are still among them, in that order."""
    ids = list(tenants.values_list("pk", flat=True)) if ids is None else ids
    for start in range(0, len(ids), LOADED_AT_ONCE):
        some = ids[start : start + LOADED_AT_ONCE]
        found = tenants.only("name", "token", "token_fingerprint", "adopted", "updated_at").in_bulk(some)
        stats = TenantFileStats.objects.in_bulk(found)
        missing = [TenantFileStats(tenant_id=pk) for pk in sorted(found.keys() - stats.keys())]
        stats |= {each.pk: each for each in TenantFileStats.objects.bulk_create(missing, ignore_conflicts=True)}
        for pk in filter(found.__contains__, some):
            stats[pk].tenant = found[pk]
            yield stats[pk]


def read_many(
    tenants: Iterable[TenantFileStats],
    check: Check = lambda: None,
    *,
    timeout: float = Files.timeout,
    names: Collection[str] | None = None,
    tally: Tally | None = None,
) -> Iterator[Reading]:
    """Refresh these tenants, and yield each reading once it is saved. Its `error` is the tenant's own trouble.

    Trouble that concerns every tenant is raised, and blames none: an outage, a redirect, a lasting rate limit.
    Each tenant has one call in flight, so a large or hanging one takes a single place.
    """
    waiting, tally = iter(tenants), tally or Tally()
    in_flight: dict[Future[Any], tuple[Reading, Iterator[Any]]] = {}
    to_store: deque[tuple[records.Answer, Reading, Iterator[Any]]] = deque()
    ended: list[Reading] = []
    threads = ThreadPoolExecutor(throttle.MAX_AT_ONCE)

    def steps(reading: Reading) -> Iterator[Any]:
        yield from reading.steps(Files(throttle.api(reading.tenant.api(), session), timeout), threads.submit)

    def advance(reading: Reading, rest: Iterator[Any]) -> None:
        try:
            step = next(rest, None)
        except (horusbi.PlatformError, ServiceError) as error:
            step, reading.error = None, error
        if step is None:
            ended.append(reading)
        elif isinstance(step, records.Answer):
            to_store.append((step, reading, rest))
        else:
            in_flight[step] = reading, rest

    def store_some() -> None:
        some = [to_store.popleft()]
        while to_store and sum(len(page.files) for page, *_ in (*some, to_store[0])) <= ROWS_PER_TRANSACTION:
            some.append(to_store.popleft())
        records.update_from_listings([page for page, *_ in some])
        for _page, reading, rest in some:
            advance(reading, rest)

    try:
        with throttle.shared.session() as session:
            while True:
                check()
                platform.before_call(ROUTE)
                while len(in_flight) < (1 if tally.slowed else throttle.shared.limit) and not ended:
                    if (stats := next(waiting, None)) is None:
                        break
                    advance(reading := Reading(stats, names), steps(reading))
                if not in_flight and not ended:
                    return
                # A connection of the thread's own is kept: opening it again costs more than a page.
                if getattr(connection, "pooled", False):
                    release_connection()
                for call in wait(in_flight, 0 if ended else 1, FIRST_COMPLETED).done:
                    advance(*in_flight.pop(call))
                while to_store:
                    store_some()
                for reading in _settle(ended):
                    tally.count(reading.error)
                    yield reading
                ended.clear()
    finally:
        # A call that hangs is left to its time-out.
        threads.shutdown(wait=False, cancel_futures=True)


def _settle(ended: list[Reading]) -> Iterator[Reading]:
    """Save the readings that have just ended in one transaction. Then raise the trouble that concerns everyone."""
    errors: list[Exception] = [each.error for each in ended if each.error]
    common: list[Exception] = [each for each in errors if isinstance(each, horusbi.NotSent | horusbi.Redirected)]
    if suspect := next(filter(platform.hints_at_outage, errors), None):
        try:
            platform.confirm_outage(ROUTE, suspect)
        except platform.Unavailable as unavailable:
            suspect = unavailable
        if platform_is_down():
            common = [suspect, *errors]
    # In the order of their ids, so that two refreshes cannot deadlock.
    settled = sorted((each for each in ended if each.error not in common), key=lambda each: each.stats.pk)
    if settled:
        with transaction.atomic():
            for reading in settled:
                reading.save()
    yield from settled
    if common:
        raise common[0]
