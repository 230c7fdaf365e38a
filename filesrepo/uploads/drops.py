"""How far a drop of files has come, and which of its uploads a browser is still sending.

The portal cannot tell an upload that waits its turn in a browser from one whose page was closed. So each page says
every few seconds which uploads it holds, and says so when it is left.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.core.cache import cache
from django.db.models import Count, Max
from django.utils import timezone

from filesrepo.models import STOPPED, Stage, Upload
from filesrepo.uploads import services

SILENT_PAGE_SECONDS = 15
FINISHED_DROP_SHOWN_FOR = timedelta(hours=8)


@dataclass(frozen=True)
class Drop:
    key: str
    total: int
    stored: int
    in_browser: int
    never_sent: int
    in_portal: int
    stopped: int
    cancelled: int
    ended_at: datetime | None

    @property
    def finished(self) -> bool:
        return self.stored + self.cancelled == self.total


def latest(tenant_id: int, user_id: int | None) -> Drop | None:
    """This person's latest drop for the tenant, unless it finished long ago."""
    theirs = Upload.objects.filter(tenant_id=tenant_id, owner_id=user_id).exclude(drop="")
    if not (key := theirs.order_by("-pk").values_list("drop", flat=True).first()):
        return None
    dropped = theirs.filter(drop=key)
    by_state = list(dropped.values_list("state").annotate(Count("pk"), Max("ended_at")))
    counts = {state: count for state, count, _ended in by_state}
    never_sent = len(stranded(dropped.filter(state=Stage.RECEIVING))) if Stage.RECEIVING in counts else 0
    drop = Drop(
        key=key,
        total=sum(counts.values()),
        stored=counts.get(Stage.DONE, 0),
        in_browser=counts.get(Stage.RECEIVING, 0) - never_sent,
        never_sent=never_sent,
        in_portal=counts.get(Stage.SENDING, 0) + counts.get(Stage.COMMITTING, 0),
        stopped=sum(counts.get(state, 0) for state in STOPPED),
        cancelled=counts.get(Stage.CANCELLED, 0),
        ended_at=max((ended for *_counted, ended in by_state if ended), default=None),
    )
    old = drop.finished and drop.ended_at and timezone.now() - drop.ended_at > FINISHED_DROP_SHOWN_FOR
    return None if old else drop


def note_page(user_id: int | None, page: str, held: list[int] | None) -> None:
    """Record the uploads that one of this person's pages holds, or with None that the page was left."""
    pages = _heard_lately(cache.get(_key(user_id), {}))
    _at, held_before, left = pages.get(page, (0, [], False))
    # A report that was sent before the page was left may arrive after.
    if not left:
        pages[page] = (time.time(), held_before if held is None else held, held is None)
        cache.set(_key(user_id), pages, SILENT_PAGE_SECONDS)


def stranded(rows: Iterable[Upload]) -> set[int]:
    """The ids of those uploads that are incomplete and that nobody is sending."""
    receiving = [row for row in rows if row.state == Stage.RECEIVING]
    held, left = set[int](), set[int]()
    for pages in cache.get_many({_key(row.owner_id) for row in receiving}).values():
        for _at, ids, was_left in _heard_lately(pages).values():
            (left if was_left else held).update(ids)
    return {row.pk for row in receiving if row.pk not in held and (row.pk in left or services.is_paused(row))}


def _key(user_id: int | None) -> str:
    return f"uploading-pages:{user_id}"


def _heard_lately(pages: dict[str, tuple[float, list[int], bool]]) -> dict[str, tuple[float, list[int], bool]]:
    return {page: report for page, report in pages.items() if abs(time.time() - report[0]) < SILENT_PAGE_SECONDS}
