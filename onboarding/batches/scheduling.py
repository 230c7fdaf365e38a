"""Releases rows as others end, so that all batches together keep CREATE_CONCURRENCY of them in flight.

Lock order: a job, that job's own tenant, the `SchedulerLock`, then the tenants of other rows.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings
from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from onboarding.batches import mail
from onboarding.batches.models import Batch, Row, SchedulerLock
from onboarding.batches.progress import PENDING
from onboarding.models import State, Tenant, TenantJob
from onboarding.services import creation, lifecycle, locks
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.core.messages import Message
from portal.jobs.models import Job
from portal.jobs.queueing import enqueue
from portal.jobs.types import Queue
from portal.upstream.jobs import PlatformJobType

FAILURES_IN_A_ROW = 5
# Causes that lie in the portal's settings and not in the row, so that the next row would meet them too.
SETTINGS_PROBLEMS = ("unauthorized", "redirected")
STILL_CANCELLED = Message(
    "batch_still_cancelled",
    _("The failed rows were retried. The cancelled rows were not: import the sheet again for those."),
)
TRIAL_DONE = Message(
    "batch_trial_done", _("The first row has run. Look at how it went, then resume or cancel the rest.")
)


@contextmanager
def lock_batch(batch_id: int) -> Iterator[Batch]:
    """Yield the batch as it is now, save it, and release whatever may start, all in one transaction."""
    with transaction.atomic():
        _lock_scheduler()
        batch = Batch.objects.get(pk=batch_id)
        yield batch
        batch.save()
        _advance()


def sweep() -> None:
    """Catch up with what people did on the tenants' own pages, and with a raised limit."""
    if Batch.objects.filter(state__in=[Batch.State.RUNNING, Batch.State.PAUSED]).exists():
        with transaction.atomic():
            _lock_scheduler()
            _advance()


def _lock_scheduler() -> None:
    SchedulerLock.objects.select_for_update().get_or_create(pk=1)


def _advance() -> None:
    in_flight = Counter(
        job["batch"] for job in Job.objects.active().filter(kind=CREATE.name).values_list("arguments", flat=True)
    )
    batches = list(Batch.objects.filter(state__in=[Batch.State.RUNNING, Batch.State.PAUSED]).order_by("pk"))
    candidates = [batch for batch in batches if batch.state == Batch.State.RUNNING]
    while candidates and in_flight.total() < settings.CREATE_CONCURRENCY:
        # A small batch is not kept waiting behind a large one.
        batch = min(candidates, key=lambda each: in_flight[each.pk])
        if not (batch.trial and in_flight[batch.pk]) and _release_next(batch):
            in_flight[batch.pk] += 1
        else:
            candidates.remove(batch)
    for batch in batches:
        if not in_flight[batch.pk] and not _has_waiting(batch) and not _awaits_other_requests(batch):
            _end(batch)


def _end(batch: Batch) -> None:
    batch.state, batch.reason, batch.finished_at = Batch.State.FINISHED, None, timezone.now()
    if batch.was_cancelled:
        batch.state, batch.reason = Batch.State.CANCELLED, STILL_CANCELLED
    mail.notify_owner(batch)
    batch.save()


def _awaits_other_requests(batch: Batch) -> bool:
    return not batch.was_cancelled and batch.rows.filter(stage=Row.Stage.SHARED, tenant__state__in=PENDING).exists()


def _has_waiting(batch: Batch) -> bool:
    return batch.rows.filter(stage=Row.Stage.WAITING, tenant__state=State.WAITING).exists()


def _release_next(batch: Batch) -> bool:
    waiting = batch.rows.filter(stage=Row.Stage.WAITING).order_by("number")
    number = 0
    while row := waiting.filter(number__gt=number).first():
        number = row.number
        with locks.lock_tenant(row.tenant_id or 0) as tenant:
            # A person has asked to discard it, and that job is still looking at the platform.
            if tenant.state == State.WAITING and tenant.jobs().active().exists():
                continue
            waiting.filter(pk=row.pk).update(stage=Row.Stage.RELEASED)
            if tenant.state == State.WAITING:
                lifecycle.set_state(tenant, State.QUEUED)
                enqueue(CREATE, tenant, trail.Actor.system(batch.owner), batch=batch.pk)
                return True
    return False


def _row_ended(job: Job) -> None:
    creation.stall_if_unfinished(job)
    with lock_batch(job.arguments["batch"]) as batch:
        if job.state == Job.State.CANCELLED:
            # It frees its slot, but says nothing of how the rows fare.
            return
        cause = Tenant.objects.values_list("problem_cause", flat=True).get(pk=job.subject_id)
        batch.streak = batch.streak + 1 if cause == batch.streak_cause else 1
        batch.streak_cause = cause
        # A row that had to wait, as through an outage, says nothing of the pace.
        if not job.error and job.attempts == 1:
            seconds = (timezone.now() - job.created_at).total_seconds()
            batch.row_seconds = 0.8 * (batch.row_seconds or seconds) + 0.2 * seconds
        if cause in SETTINGS_PROBLEMS and not batch.over:
            _put_back(batch, job.subject_id)
            return _pause(batch, job.error)
        if cause and batch.streak >= FAILURES_IN_A_ROW:
            reason = Message(
                "batch_failing",
                _("%(count)s rows in a row failed in the same way. %(why)s"),
                count=batch.streak,
                why=job.error or "",
            )
            _pause(batch, reason)
        elif batch.trial:
            _pause(batch, TRIAL_DONE)
        batch.trial = False


def _put_back(batch: Batch, tenant_id: int) -> None:
    """Put a row that failed on a bad setting back in line, to be sent again when the batch resumes."""
    with locks.lock_tenant(tenant_id) as tenant:
        lifecycle.set_state(tenant, State.WAITING)
    Row.objects.filter(batch=batch, tenant=tenant, stage=Row.Stage.RELEASED).update(stage=Row.Stage.WAITING)


def _pause(batch: Batch, reason: Message | None) -> None:
    if batch.state == Batch.State.RUNNING and _has_waiting(batch):
        batch.state, batch.reason = Batch.State.PAUSED, reason
        trail.record(
            trail.Actor.system(),
            AuditAction.BATCH_PAUSED,
            target=batch,
            cause=batch.streak_cause or "trial",
            reason=reason,
        )
        mail.notify_owner(batch)


CREATE = PlatformJobType(TenantJob.BATCH_CREATE, _("Create the tenant"), Queue.BATCHES, creation.attempt, _row_ended)
