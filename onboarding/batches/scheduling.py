"""Releases rows as others end, so that all batches together keep CREATE_CONCURRENCY of them in flight.

Lock order: a job, that job's own tenant, the `SchedulerLock`, then the tenants of other rows.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db import connection, transaction
from django.dispatch import receiver
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from onboarding.batches import mail
from onboarding.batches.models import FAILURES, OPEN, Batch, Row, SchedulerLock
from onboarding.batches.progress import PENDING
from onboarding.batches.rollouts import rollout_rows
from onboarding.batches.rollouts.actions import ACTIONS
from onboarding.models import State, Tenant, TenantJob
from onboarding.services import creation, lifecycle, locks
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.core.messages import Message
from portal.core.prepared import prepared
from portal.jobs import restore_guard
from portal.jobs.models import Job
from portal.jobs.queueing import enqueue
from portal.jobs.signals import job_ended
from portal.jobs.types import Queue
from portal.upstream.jobs import PlatformJobType

FAILURES_IN_A_ROW = 5
# How long a finished rollout keeps the secrets or files that its failed rows would need for a retry.
KEPT_FOR_RETRY = timedelta(days=1)
# Causes that lie in the portal's settings and not in the row, so that the next row would meet them too.
SETTINGS_PROBLEMS = ("unauthorized", "redirected")
STILL_CANCELLED = Message(
    "batch_still_cancelled",
    _("The failed rows were retried. The cancelled rows were not: import the sheet again for those."),
)
ROLLOUT_STILL_CANCELLED = Message(
    "rollout_still_cancelled", _("The failed tenants were retried. The cancelled ones were not.")
)
TRIAL_DONE = Message(
    "batch_trial_done", _("The first tenant has had its turn. Look at how it went, then resume or cancel the rest.")
)
LONG_STOP = Message(
    "rollout_long_stop",
    _(
        "No worker ran for over an hour. If the portal was only stopped, resume. If a disk snapshot was restored, "
        "cancel the rest: the waiting tenants may have been done since it was taken, and resuming would do them twice."
    ),
)

# Every row that ends reads these, while the others wait for the lock.
_open_batches = prepared(lambda: Batch.objects.filter(state__in=OPEN).order_by("pk"))
_active_jobs = prepared(
    lambda: Job.objects.active().filter(queue=Queue.BATCHES).values_list("arguments", "group", "subject_id")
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
    """Catch up with the clock, with what people did on the tenants' own pages, and with a raised limit."""
    over = Batch.objects.filter(erased=False, finished_at__isnull=False).exclude(action="")
    for pk in (over | Batch.objects.filter(state__in=OPEN)).values_list("pk", flat=True):
        with lock_batch(pk) as batch:
            # A job whose own clean-up crashed has ended without a word.
            for tenant_id in batch.rows.filter(stage=Row.Stage.STARTED).values_list("tenant", flat=True):
                _settle(batch, tenant_id)
            erase_if_unneeded(batch)


def _lock_scheduler() -> None:
    SchedulerLock.objects.select_for_update().get_or_create(pk=1)


def _advance() -> None:
    jobs = _active_jobs()
    # A rollout's row may have several jobs. Those of the first release have no group.
    rows = {(arguments.get("rollout") or arguments["batch"], group or subject) for arguments, group, subject in jobs}
    in_flight, busy = Counter(batch_id for batch_id, _tenant_id in rows), {tenant_id for _batch_id, tenant_id in rows}
    batches = _open_batches()
    for batch in batches:
        if batch.action:
            _check_clock(batch)
    candidates = [batch for batch in batches if batch.state == Batch.State.RUNNING]
    while candidates and in_flight.total() < settings.CREATE_CONCURRENCY:
        # A small batch is not kept waiting behind a large one.
        batch = min(candidates, key=lambda each: in_flight[each.pk])
        room = in_flight[batch.pk] < _width(batch)
        if room and (rollout_rows.release_next(batch) if batch.action else _release_next(batch, busy)):
            in_flight[batch.pk] += 1
        else:
            candidates.remove(batch)
    for batch in batches:
        if not in_flight[batch.pk] and not _has_waiting(batch) and not _awaits_others(batch):
            _end(batch)


def _width(batch: Batch) -> int:
    """How many of its rows may be in flight."""
    return 1 if batch.trial else ACTIONS[batch.action].width(batch) if batch.action else settings.CREATE_CONCURRENCY


def _check_clock(batch: Batch) -> None:
    """Start a rollout whose time has come, or stop one that another copy of the database may have carried on."""
    if why := restore_guard.lapsed(batch.stamp):
        if why == restore_guard.RESTORED:
            rollout_rows.pending(batch).update(stage=Row.Stage.UNSETTLED, outcome=why)
        # A long stop is more often just that, so a person decides. Either way, going on takes their consent anew.
        batch.state, batch.stamp, batch.notified = Batch.State.RUNNING, restore_guard.stamp(), False
        _pause(batch, LONG_STOP)
        batch.save()
    elif batch.state == Batch.State.SCHEDULED and batch.starts_at and batch.starts_at <= timezone.now():
        batch.state = Batch.State.RUNNING
        batch.save()


def _end(batch: Batch) -> None:
    batch.state, batch.reason, batch.finished_at = Batch.State.FINISHED, None, timezone.now()
    if batch.was_cancelled:
        batch.state, batch.reason = Batch.State.CANCELLED, ROLLOUT_STILL_CANCELLED if batch.action else STILL_CANCELLED
    erase_if_unneeded(batch)
    mail.notify_owner(batch)
    batch.save()


def erase_if_unneeded(batch: Batch) -> None:
    """Erase what an ended rollout was given, unless a retry may still need it. The caller saves the batch."""
    if not batch.action or batch.erased or not batch.finished_at:
        return
    recent = batch.state == Batch.State.FINISHED and timezone.now() - batch.finished_at < KEPT_FOR_RETRY
    if not (recent and ACTIONS[batch.action].holds_input and batch.rows.filter(stage__in=FAILURES).exists()):
        batch.rows.filter(secret__isnull=False).update(secret=None)
        if not batch.rows.filter(stage=Row.Stage.STARTED).exists():
            batch.erased = True
            ACTIONS[batch.action].forget(batch)


def _awaits_others(batch: Batch) -> bool:
    if batch.action:
        return batch.rows.filter(stage=Row.Stage.STARTED).exists()
    return not batch.was_cancelled and batch.rows.filter(stage=Row.Stage.SHARED, tenant__state__in=PENDING).exists()


def _has_waiting(batch: Batch) -> bool:
    if batch.action:
        return rollout_rows.pending(batch).exists()
    return batch.rows.filter(stage=Row.Stage.WAITING, tenant__state=State.WAITING).exists() or batch.storing


def _release_next(batch: Batch, busy: set[int]) -> bool:
    waiting, number = batch.rows.filter(stage=Row.Stage.WAITING).order_by("number"), 0
    while row := waiting.filter(number__gt=number).values_list("pk", "number", "tenant").first():
        pk, number, tenant_id = row
        if tenant_id in busy:
            # A rollout's job may have locked it, and be waiting for the scheduler's lock.
            continue
        with locks.lock_tenant(tenant_id, savepoint=False) as tenant:
            # A person has asked to discard it, and that job is still looking at the platform.
            if tenant.state == State.WAITING and tenant.jobs().active().exists():
                continue
            Row.objects.filter(pk=pk, stage=Row.Stage.WAITING).update(stage=Row.Stage.RELEASED)
            if tenant.state == State.WAITING:
                lifecycle.set_state(tenant, State.QUEUED)
                enqueue(CREATE, tenant, trail.Actor.system(batch.owner), batch=batch.pk)
                return True
    return False


def _row_ended(job: Job) -> None:
    succeeded = job.state == Job.State.SUCCEEDED
    if not succeeded:
        creation.stall_if_unfinished(job)
    with lock_batch(job.arguments["batch"]) as batch:
        if job.state == Job.State.CANCELLED:
            # It frees its slot, but says nothing of how the rows fare.
            return
        cause = "" if succeeded else Tenant.objects.values_list("problem_cause", flat=True).get(pk=job.subject_id)
        batch.streak = batch.streak + 1 if cause == batch.streak_cause else 1
        batch.streak_cause = cause
        _note_pace(batch, [job])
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


@receiver(job_ended)
def _rollout_job_ended(job: Job, **kwargs: Any) -> None:
    # A row that goes on in other jobs needs no lock yet.
    if job.rollout and not job.progress.get("handed_on"):
        if connection.vendor == "postgresql":
            # Checking a foreign key locks the tenant. Left to the commit, that would come after the scheduler's lock.
            connection.check_constraints()
        with lock_batch(job.rollout) as batch:
            _settle(batch, job.group)


def _settle(batch: Batch, tenant_id: int | None) -> None:
    """If a rollout's row has ended, count it, and pause where a person should look."""
    if not (ended := rollout_rows.settle(batch, tenant_id)):
        return
    row, jobs = ended
    if row.stage == Row.Stage.DONE:
        batch.succeeded += 1
        _note_pace(batch, jobs)
        if batch.trial:
            # Someone who has just pressed the button is looking already.
            _pause(batch, TRIAL_DONE, notify=batch.starts_at is not None)
    elif row.failed:
        batch.streak += 1
        why = row.outcome or ""
        if not batch.succeeded and batch.rows.filter(stage__in=FAILURES).count() == 1:
            _pause(batch, Message("rollout_first_failed", _("The first tenant did not succeed. %(why)s"), why=why))
        elif batch.streak >= batch.max_failures:
            text = Message(
                "rollout_failing", _("Failures: %(count)s. The latest: %(why)s"), count=batch.streak, why=why
            )
            _pause(batch, text)
    elif row.stage == Row.Stage.PENDING and row.outcome:
        _pause(batch, row.outcome)
    batch.trial &= not batch.succeeded
    erase_if_unneeded(batch)


def _note_pace(batch: Batch, jobs: list[Job]) -> None:
    # A row that had to wait, as through an outage, says nothing of the pace.
    if all(not job.error and job.attempts == 1 for job in jobs):
        seconds = (timezone.now() - jobs[0].created_at).total_seconds()
        batch.row_seconds = 0.8 * (batch.row_seconds or seconds) + 0.2 * seconds


def _put_back(batch: Batch, tenant_id: int) -> None:
    """Put a row that failed on a bad setting back in line, to be sent again when the batch resumes."""
    with locks.lock_tenant(tenant_id) as tenant:
        lifecycle.set_state(tenant, State.WAITING)
    Row.objects.filter(batch=batch, tenant=tenant, stage=Row.Stage.RELEASED).update(stage=Row.Stage.WAITING)


def _pause(batch: Batch, reason: Message | None, *, notify: bool = True) -> None:
    if batch.state in (Batch.State.RUNNING, Batch.State.SCHEDULED) and _has_waiting(batch):
        batch.state, batch.reason = Batch.State.PAUSED, reason
        trail.record(
            trail.Actor.system(),
            AuditAction.BATCH_PAUSED,
            target=batch,
            cause=batch.streak_cause or ("trial" if reason == TRIAL_DONE else ""),
            reason=reason,
        )
        if notify:
            mail.notify_owner(batch)


CREATE = PlatformJobType(TenantJob.BATCH_CREATE, _("Create the tenant"), Queue.BATCHES, creation.attempt, _row_ended)
