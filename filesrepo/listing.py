"""Reads a tenant's listing into the mirror: all of it, or only until the new names are known."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import TypeVar

from django.utils import timezone

from filesrepo import mirror
from filesrepo.models import File, Shelf
from onboarding.models import Tenant
from portal.horusbi.files import Files

T = TypeVar("T")
# Called between calls to the platform; it raises to give up.
Check = Callable[[], None]

_checking: defaultdict[int, threading.Lock] = defaultdict(threading.Lock)
# Tenant -> when this process's latest search for new names began.
_checked: dict[int, datetime] = {}


def read_all(files: Files, tenant: Tenant, check: Check) -> None:
    _walk(files, mirror.shelf_of(tenant), check, only_news=False)


def learn_names(files: Files, tenant: Tenant, since: datetime, check: Check) -> None:
    """Make sure that the mirror has every name that was in use at `since`. Threads share one listing."""
    with _checking[tenant.pk]:
        if tenant.pk not in _checked or _checked[tenant.pk] < since:
            check()
            began = timezone.now()
            _walk(files, mirror.shelf_of(tenant), check, only_news=True)
            _checked[tenant.pk] = began


def _walk(files: Files, shelf: Shelf, check: Check, *, only_news: bool) -> None:
    began, tenant, row = timezone.now(), shelf.tenant, Shelf.objects.filter(pk=shelf.pk)
    expected, seen = shelf.file_count, set[str]()
    for page, last in files.pages() if only_news else _one_ahead(files.pages()):
        new = mirror.absorb(tenant, page.rows, began)
        seen.update(theirs.id for theirs in page.rows)
        expected += len(new)
        if last:
            break
        # A file takes its place in the order when it is reserved, not when it appears, so meeting known
        # files is not enough: the total must add up too, give or take what the portal did meanwhile.
        if only_news and page.rows[-1].id not in new:
            fewest, most = sorted([expected, row.get().file_count])
            if fewest <= page.total <= most:
                return
        check()

    # Absence from a listing proves nothing: each file must be missed by its own id.
    mirrored = File.objects.filter(tenant=tenant, as_of__lt=began).values_list("platform_id", flat=True)
    for file_id in set(mirrored) - seen:
        check()
        mirror.reread(files, tenant, file_id)
    row.update(refreshed_at=began, tried_at=began, problem=None)


def _one_ahead(pages: Iterator[tuple[T, bool]]) -> Iterator[tuple[T, bool]]:
    """Fetch each page while the one before it is being written. A single page needs no thread."""
    page, last = next(pages)
    with ThreadPoolExecutor(1) as fetcher:
        while not last:
            following = fetcher.submit(next, pages)
            yield page, last
            page, last = following.result()
    yield page, last
