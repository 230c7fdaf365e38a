"""What a person may do with a batch."""

from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from onboarding.batches.flow import PAUSED, steering
from onboarding.batches.models import Batch, Row
from onboarding.changes import erase_secrets, move_requests
from onboarding.decisions import DISCARD
from onboarding.models import State, Tenant
from portal.audit import trail
from portal.core.phrases import Phrase, phrase, require
from portal.jobs.models import Job

RESUMED = trail.action("batch.resumed", _("Resumed a batch"))
CANCELLED = trail.action("batch.cancelled", _("Cancelled the rest of a batch"))
RETRIED = trail.action("batch.retried", _("Retried a batch's failed rows"))
RETRYABLE = (State.STALLED, State.REFUSED)


def pause(batch: Batch, actor: trail.Actor) -> None:
    with steering(batch.pk) as batch:
        require(batch.state == Batch.State.RUNNING)
        batch.state, batch.reason = Batch.State.PAUSED, phrase(_("%(who)s paused it."), who=actor.name)
        trail.record(actor, PAUSED, target=batch)


def resume(batch: Batch, actor: trail.Actor) -> None:
    with steering(batch.pk) as batch:
        require(batch.state == Batch.State.PAUSED)
        _restart(batch)
        trail.record(actor, RESUMED, target=batch)


def retry_failed(batch: Batch, actor: trail.Actor) -> None:
    """The rows go back in line, so the limit holds for them too. A paused batch stays paused."""
    with steering(batch.pk) as batch:
        # One that a person has asked to discard is left to that job.
        busy = Job.objects.active().filter(kind=DISCARD.name).values("subject_id")
        failed = _tenants(batch, Row.Stage.RELEASED).filter(state__in=RETRYABLE).exclude(pk__in=busy)
        count = move_requests(failed, State.WAITING)
        require(count)
        batch.rows.filter(stage=Row.Stage.RELEASED, tenant__state=State.WAITING).update(stage=Row.Stage.WAITING)
        if batch.over:
            batch.was_cancelled = batch.state == Batch.State.CANCELLED
            _restart(batch)
        trail.record(actor, RETRIED, target=batch, rows=count)


def cancel(batch: Batch, actor: trail.Actor) -> None:
    with steering(batch.pk) as batch:
        require(not batch.over)
        count = call_off(batch, phrase(_("%(who)s cancelled the rows that had not started."), who=actor.name))
        trail.record(actor, CANCELLED, target=batch, rows=count)


def batches_relying_on(batch: Batch) -> QuerySet[Batch]:
    """The other batches that skipped a row because it waits in this one."""
    waiting = _tenants(batch, Row.Stage.WAITING).filter(state=State.WAITING)
    return Batch.objects.filter(pk__in=Row.objects.filter(stage=Row.Stage.SHARED, tenant__in=waiting).values("batch"))


def call_off(batch: Batch, reason: Phrase | None) -> int:
    """Inside `steering`: discard the rows that wait. Those in flight run to their end."""
    batch.state, batch.reason, batch.finished_at = Batch.State.CANCELLED, reason, timezone.now()
    waiting = _tenants(batch, Row.Stage.WAITING).filter(state=State.WAITING)
    unsent = waiting.filter(first_sent_at=None, platform_id=None)
    erase_secrets(*unsent.only("pk"))
    count = move_requests(unsent, State.DISCARDED)
    doubt = phrase(_("Its batch was cancelled, but an earlier call may have created it. Try again, or discard it."))
    count += move_requests(waiting, State.STALLED, doubt, "cancelled")
    batch.rows.filter(stage=Row.Stage.WAITING).update(stage=Row.Stage.RELEASED)
    return count


def _restart(batch: Batch) -> None:
    batch.state, batch.reason, batch.finished_at = Batch.State.RUNNING, None, None
    batch.streak, batch.told = 0, False


def _tenants(batch: Batch, stage: Row.Stage) -> QuerySet[Tenant]:
    return Tenant.objects.filter(pk__in=batch.rows.filter(stage=stage).values("tenant"))
