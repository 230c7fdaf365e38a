"""What a person may do with a batch."""

from contextlib import suppress

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from onboarding.batches.models import RUN_BATCH, Batch, Row
from onboarding.batches.scheduling import CREATE, lock_batch
from onboarding.models import State, Tenant
from onboarding.services.decisions import discard_requests, retry_requests, withdraw
from onboarding.services.lifecycle import bulk_set_state
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.core.errors import ServiceError, require
from portal.core.messages import Message
from portal.jobs import restore_guard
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
        require(batch.state == Batch.State.RUNNING)
        batch.state = Batch.State.PAUSED
        batch.reason = Message("batch_paused_by", _("%(who)s paused it."), who=actor.name)
        trail.record(actor, AuditAction.BATCH_PAUSED, target=batch)


def resume(batch: Batch, actor: trail.Actor) -> None:
    actor.require(RUN_BATCH)
    with lock_batch(batch.pk) as batch:
        require(batch.state == Batch.State.PAUSED)
        _restart(batch)
        trail.record(actor, AuditAction.BATCH_RESUMED, target=batch)


def retry_failed(batch: Batch, actor: trail.Actor) -> None:
    """Put the failed rows back in line, under the same concurrency limit. A paused batch stays paused."""
    actor.require(RUN_BATCH)
    with lock_batch(batch.pk) as batch:
        count = retry_requests(_tenants(batch, Row.Stage.RELEASED), State.WAITING)
        require(count)
        batch.rows.filter(stage=Row.Stage.RELEASED, tenant__state=State.WAITING).update(stage=Row.Stage.WAITING)
        if batch.over:
            batch.was_cancelled = batch.state == Batch.State.CANCELLED
            _restart(batch)
        trail.record(actor, AuditAction.BATCH_RETRIED, target=batch, rows=count)


def cancel(batch: Batch, actor: trail.Actor) -> None:
    actor.require(RUN_BATCH)
    with lock_batch(batch.pk) as batch:
        require(not batch.over)
        reason = Message("batch_cancelled_by", _("%(who)s cancelled the rows that had not started."), who=actor.name)
        count = cancel_waiting_rows(batch, reason)
        trail.record(actor, AuditAction.BATCH_CANCELLED, target=batch, rows=count)
    # Outside `lock_batch`, since a job and its tenant are locked before the batches are.
    for job in _held_jobs(batch):
        with suppress(ServiceError), transaction.atomic():
            still_held = _held_jobs(batch).select_for_update().filter(pk=job.pk).first()
            if still_held and not (tenant := job.subject()).may_exist:
                withdraw(tenant, actor)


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
    waiting = _tenants(batch, Row.Stage.WAITING).filter(state=State.WAITING)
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
    count += bulk_set_state(waiting, State.STALLED, problem, "cancelled")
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


def _restart(batch: Batch) -> None:
    batch.state, batch.reason, batch.finished_at = Batch.State.RUNNING, None, None
    batch.streak, batch.notified = 0, False


def _tenants(batch: Batch, stage: Row.Stage) -> QuerySet[Tenant]:
    return Tenant.objects.filter(pk__in=batch.rows.filter(stage=stage).values("tenant"))


DISCARD_UNLISTED = PlatformJobType(
    "batch_discard", _("Discard the rows that were not sent"), Queue.HOUSEKEEPING, _discard_unlisted
)
