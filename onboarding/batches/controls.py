"""What a person may do with a batch."""

from contextlib import suppress
from datetime import datetime

from django.db import transaction
from django.db.models import F, Q, QuerySet
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from onboarding.batches.models import OPEN, RUN_BATCH, Batch, Row
from onboarding.batches.rollouts import rollout_rows
from onboarding.batches.rollouts.actions import ACTIONS
from onboarding.batches.rollouts.previews import check_start
from onboarding.batches.scheduling import CREATE, LONG_STOP, erase_if_unneeded, lock_batch
from onboarding.models import State, Tenant, TenantJob
from onboarding.services.decisions import discard_requests, retry_requests, withdraw
from onboarding.services.lifecycle import bulk_set_state
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.core.errors import ServiceError, require
from portal.core.messages import Message
from portal.jobs import queueing, restore_guard
from portal.jobs.models import Job, JobQuerySet
from portal.jobs.queueing import enqueue
from portal.jobs.runner import JobRun
from portal.jobs.types import Queue
from portal.upstream import platform
from portal.upstream.jobs import PlatformJobType

UNSENT = Q(first_sent_at=None, platform_id=None)


def pause(batch: Batch, actor: trail.Actor) -> None:
    actor.require(RUN_BATCH)
    with lock_batch(batch.pk) as batch:
        require(batch.may_pause)
        batch.state = Batch.State.PAUSED
        batch.reason = Message("batch_paused_by", _("%(who)s paused it."), who=actor.name)
        trail.record(actor, AuditAction.BATCH_PAUSED, target=batch)


def required(batch: Batch) -> tuple[str, ...]:
    """The permissions that it takes to set this batch's rows going."""
    return ACTIONS[batch.action].required(batch.options) if batch.action else (RUN_BATCH,)


def resume(batch: Batch, actor: trail.Actor) -> None:
    """Go on with a paused batch, at its start time if that is still to come. A scheduled one starts now."""
    with lock_batch(batch.pk) as batch:
        _resume(batch, actor, batch.future_start if batch.state == Batch.State.PAUSED else None)


def reschedule(batch: Batch, actor: trail.Actor, *, starts_at: datetime | None = None, max_failures: int = 0) -> None:
    """Resume a rollout now or at another time."""
    require(batch.action)
    check_start(starts_at)
    with lock_batch(batch.pk) as batch:
        batch.max_failures = max_failures or batch.max_failures
        _resume(batch, actor, starts_at)


def _resume(batch: Batch, actor: trail.Actor, starts_at: datetime | None) -> None:
    actor.require(*required(batch))
    require(batch.state in (Batch.State.PAUSED, Batch.State.SCHEDULED))
    batch.run(starts_at)
    _take_over(batch, actor)
    trail.record(actor, AuditAction.BATCH_RESUMED, target=batch, starts=starts_at and starts_at.isoformat())


def retry_failed(batch: Batch, actor: trail.Actor) -> None:
    """Put the failed rows back in line, but none whose outcome is unknown. A paused batch stays paused."""
    _retry(batch, actor, Row.Stage.FAILED, AuditAction.BATCH_RETRIED)


def repeat_unsettled(batch: Batch, actor: trail.Actor) -> None:
    """Put back in line a rollout's rows that may have been done already."""
    require(batch.action)
    _retry(batch, actor, Row.Stage.UNSETTLED, AuditAction.BATCH_REPEATED)


def may_run_again(batch: Batch) -> bool:
    """Whether it still has the secrets or files that its rows need."""
    gone = batch.erased or batch.state == Batch.State.CANCELLED
    return not (gone and batch.action and ACTIONS[batch.action].holds_input)


def _retry(batch: Batch, actor: trail.Actor, stage: Row.Stage, audited_as: AuditAction) -> None:
    actor.require(*required(batch))
    with lock_batch(batch.pk) as batch:
        if batch.action:
            count = batch.rows.filter(stage=stage).update(
                stage_if_cancelled=stage, outcome_if_cancelled=F("outcome"), stage=Row.Stage.PENDING, outcome=None
            )
        else:
            count = retry_requests(_tenants(batch, Row.Stage.RELEASED), State.WAITING)
            batch.rows.filter(stage=Row.Stage.RELEASED, tenant__state=State.WAITING).update(stage=Row.Stage.WAITING)
        require(count and may_run_again(batch))
        if batch.over:
            batch.was_cancelled = batch.state == Batch.State.CANCELLED
            batch.run()
        elif batch.state == Batch.State.PAUSED and batch.reason != LONG_STOP:
            batch.reason = Message(
                "batch_retry_waits", _("The tenants to try again are back in line. Resume to run them.")
            )
        _take_over(batch, actor)
        trail.record(actor, audited_as, target=batch, rows=count)


def _take_over(batch: Batch, actor: trail.Actor) -> None:
    """From now on a rollout's rows run in this person's name."""
    if batch.action:
        batch.asker, batch.owner, batch.erased = actor.remember(), actor.user or batch.owner, False


def cancel(batch: Batch, actor: trail.Actor) -> None:
    actor.require(RUN_BATCH)
    with lock_batch(batch.pk) as batch:
        require(batch.state in (*OPEN, Batch.State.PREPARING))
        reason = Message("batch_cancelled_by", _("%(who)s cancelled the tenants that had not started."), who=actor.name)
        count = cancel_waiting_rows(batch, reason)
        trail.record(actor, AuditAction.BATCH_CANCELLED, target=batch, rows=count)
    # Outside `lock_batch`, since a job and its tenant are locked before the batches are.
    for job in _held_jobs(batch):
        with suppress(ServiceError), transaction.atomic():
            still_held = _held_jobs(batch).select_for_update().filter(pk=job.pk).first()
            if still_held and not (tenant := job.subject()).may_exist:
                withdraw(tenant, actor)
    # A rollout's jobs that wait for an outage to end, and have sent nothing.
    unsent = rollout_rows.jobs_of(batch).filter(held=True, progress={}, kind__in=[*TenantJob, rollout_rows.START.name])
    for pk in unsent.values_list("pk", flat=True):
        with transaction.atomic():
            if still_held := unsent.select_for_update().filter(pk=pk).first():
                queueing.cancel(still_held)


def batches_relying_on(batch: Batch) -> QuerySet[Batch]:
    """The other batches that skipped a row which cancelling this one would discard."""
    waiting = _tenants(batch, Row.Stage.WAITING).filter(state=State.WAITING)
    held = Tenant.objects.filter(UNSENT, pk__in=_held_jobs(batch).values("subject_id"))
    shared = Row.objects.filter(Q(tenant__in=waiting) | Q(tenant__in=held), stage=Row.Stage.SHARED)
    return Batch.objects.filter(pk__in=shared.values("batch"))


def _held_jobs(batch: Batch) -> JobQuerySet:
    return Job.objects.filter(kind=CREATE.name, held=True, arguments__batch=batch.pk)


def cancel_waiting_rows(batch: Batch, reason: Message | None) -> int:
    """Discard the waiting rows of a locked batch, and return how many. Those in flight run to their end."""
    batch.state, batch.reason, batch.finished_at = Batch.State.CANCELLED, reason, timezone.now()
    if batch.action:
        count = rollout_rows.pending(batch).update(stage=F("stage_if_cancelled"), outcome=F("outcome_if_cancelled"))
        erase_if_unneeded(batch)
        return count
    waiting = _tenants(batch, Row.Stage.WAITING).filter(state=State.WAITING)
    waiting |= _tenants(batch, Row.Stage.RELEASED).filter(state=State.ASKING)
    unsent = waiting.filter(UNSENT)
    # In a restored database, only the platform knows which rows were really not sent.
    lapsed = [
        stamp for stamp in unsent.values_list("request_stamp", flat=True).distinct() if restore_guard.lapsed(stamp)
    ]
    count = discard_requests(unsent.exclude(request_stamp__in=lapsed))
    problem = Message(
        "batch_row_in_doubt",
        _("Its batch was cancelled, but an earlier call may have created it. Try again, or discard it."),
    )
    count += bulk_set_state(waiting.filter(state=State.WAITING), State.STALLED, problem, "cancelled")
    batch.rows.filter(stage=Row.Stage.WAITING).update(stage=Row.Stage.RELEASED)
    if lapsed:
        enqueue(DISCARD_UNLISTED, batch, trail.Actor.system(batch.owner))
    return count


def _discard_unlisted(run: JobRun) -> None:
    """Discard those cancelled rows of a restored batch for which the platform lists no tenant."""
    listing = platform.client().listing()
    if listing.skipped:
        raise ServiceError(
            "batch_listing_unreadable",
            _("Part of the platform's listing is unreadable, so no row was discarded. Look at each in HEC."),
        )
    external_ids = {remote.external_id for remote in listing.tenants}
    # A tenant that is listed without its external_id can be told only by its name.
    names = {remote.name for remote in listing.tenants if not remote.external_id}
    with run.atomic() as job, lock_batch(job.subject_id) as batch:
        cancelled = _tenants(batch, Row.Stage.RELEASED).filter(UNSENT, state=State.STALLED, problem_cause="cancelled")
        rows = cancelled.values_list("pk", "external_id", "name")
        absent = [pk for pk, external_id, name in rows if external_id not in external_ids and not names & {name, ""}]
        discard_requests(cancelled.filter(pk__in=absent))
        run.end()


def _tenants(batch: Batch, stage: Row.Stage) -> QuerySet[Tenant]:
    return Tenant.objects.filter(pk__in=batch.rows.filter(stage=stage).values("tenant"))


DISCARD_UNLISTED = PlatformJobType(
    "batch_discard", _("Discard the rows that were not sent"), Queue.HOUSEKEEPING, _discard_unlisted
)
