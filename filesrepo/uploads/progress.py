"""How far uploads have come: each one, and each set of files that a person chose together.

The portal cannot tell an upload that waits its turn in a browser from one whose page was closed. So each page says
every few seconds which uploads and unanswered questions it holds, and says so when it is left.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from django.core.cache import cache
from django.db.models import Count, Max, Q
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from filesrepo.models import STOPPED, Upload, UploadState
from filesrepo.uploads import spool
from portal.jobs.models import Job

SILENT_PAGE_SECONDS = 15
FINISHED_SET_SHOWN_FOR = timedelta(hours=8)


def annotate(rows: list[Upload]) -> list[Upload]:
    """Give each row `received`, `stranded`, `moving`, `waiting_job`, and a badge's `label` and `label_tone`."""
    under_way = [row for row in rows if row.under_way]
    queued = Job.objects.filter(state=Job.State.QUEUED, subject_type=Upload._meta.label_lower)
    own_or_shared = Q(subject_id__in=[row.pk for row in under_way]) | Q(pk__in=[row.shared_job_id for row in under_way])
    jobs = list(queued.filter(own_or_shared).only("subject_id", "state", "held", "timeline"))
    stranded = _stranded_ids(under_way)
    for row in rows:
        job = next((job for job in jobs if job.subject_id == row.pk or job.pk == row.shared_job_id), None)
        received, is_stranded = spool.received(row), row.pk in stranded
        moving = (
            received and not is_stranded
            if row.state == UploadState.RECEIVING
            else row.under_way and row.sent and not job
        )
        label, tone = _badge(row, job, received, is_stranded)
        vars(row).update(
            received=received, stranded=is_stranded, moving=moving, waiting_job=job, label=label, label_tone=tone
        )
    return rows


def _badge(row: Upload, waiting_job: Job | None, received: int, stranded: bool) -> tuple[StrOrPromise, str]:
    if stranded:
        return _("Paused") if received else _("Never sent"), "warn"
    if row.state == UploadState.RECEIVING and not received:
        return _("Waiting for the sender"), "plain"
    if row.state != UploadState.RECEIVING and waiting_job:
        return (_("Waiting for the platform"), "warn") if waiting_job.held else (_("Queued"), "plain")
    if row.state == UploadState.DONE and not row.file_id:
        return _("Deleted since"), "plain"
    return row.get_state_display(), row.tone


@dataclass(frozen=True)
class UploadSet:
    """The counts for the files that a person chose together."""

    key: str
    total: int
    stored: int
    unanswered: int
    in_browser: int
    never_sent: int
    in_portal: int
    stopped: int
    cancelled: int
    ended_at: datetime | None

    @property
    def finished(self) -> bool:
        return self.stored + self.cancelled == self.total


def latest_set(tenant_id: int, user_id: int | None) -> UploadSet | None:
    """This person's latest set for the tenant, unless it finished long ago."""
    own = Upload.objects.filter(tenant_id=tenant_id, owner_id=user_id).exclude(set_key="")
    if not (key := own.order_by("-pk").values_list("set_key", flat=True).first()):
        return None
    uploads = own.filter(set_key=key)
    by_state = list(uploads.values_list("state").annotate(Count("pk"), Max("ended_at")))
    counts = {state: count for state, count, _ended in by_state}
    never_sent = (
        len(_stranded_ids(uploads.filter(state=UploadState.RECEIVING))) if UploadState.RECEIVING in counts else 0
    )
    # A file whose name is in use has no upload until its question is answered.
    asked = cache.get(_questions_key(user_id, key), {})
    if asked:
        for name in uploads.values_list("name", flat=True):
            asked.pop(name, None)
    pages = _heard_lately(cache.get(_key(user_id), {})) if asked else {}
    unanswered = sum(page in pages and not pages[page].left for page in asked.values())
    found = UploadSet(
        key=key,
        total=sum(counts.values()) + len(asked),
        unanswered=unanswered,
        stored=counts.get(UploadState.DONE, 0),
        in_browser=counts.get(UploadState.RECEIVING, 0) - never_sent,
        never_sent=never_sent + len(asked) - unanswered,
        in_portal=counts.get(UploadState.SENDING, 0) + counts.get(UploadState.COMMITTING, 0),
        stopped=sum(counts.get(state, 0) for state in STOPPED),
        cancelled=counts.get(UploadState.CANCELLED, 0),
        ended_at=max((ended for *_counted, ended in by_state if ended), default=None),
    )
    old = found.finished and found.ended_at and timezone.now() - found.ended_at > FINISHED_SET_SHOWN_FOR
    return None if old else found


class PageReport(NamedTuple):
    at: float
    held: list[int]
    left: bool


def note_page(user_id: int | None, page: str, held: list[int] | None, set_key: str, unanswered: list[str]) -> None:
    """Record the uploads that a page holds and the names that it asks about, or with None that it was left."""
    pages = _heard_lately(cache.get(_key(user_id), {}))
    before = pages.get(page, PageReport(0, [], False))
    # A report that was sent before the page was left may arrive after.
    if before.left:
        return
    pages[page] = PageReport(time.time(), before.held if held is None else held, held is None)
    cache.set(_key(user_id), pages, SILENT_PAGE_SECONDS)
    if held is not None:
        key = _questions_key(user_id, set_key)
        others = {name: asker for name, asker in cache.get(key, {}).items() if asker != page}
        cache.set(key, others | dict.fromkeys(unanswered, page), FINISHED_SET_SHOWN_FOR.total_seconds())


def _stranded_ids(rows: Iterable[Upload]) -> set[int]:
    """The ids of those uploads that are incomplete and that nobody is sending."""
    receiving = [row for row in rows if row.state == UploadState.RECEIVING]
    held, left = set[int](), set[int]()
    for pages in cache.get_many({_key(row.owner_id) for row in receiving}).values():
        for report in _heard_lately(pages).values():
            (left if report.left else held).update(report.held)
    return {row.pk for row in receiving if row.pk not in held and (row.pk in left or spool.is_paused(row))}


def _key(user_id: int | None) -> str:
    return f"upload-pages:{user_id}"


def _questions_key(user_id: int | None, set_key: str) -> str:
    return f"upload-questions:{user_id}:{set_key}"


def _heard_lately(pages: dict[str, PageReport]) -> dict[str, PageReport]:
    return {page: report for page, report in pages.items() if abs(time.time() - report.at) < SILENT_PAGE_SECONDS}
