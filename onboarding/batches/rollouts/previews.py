"""Previewing and confirming a rollout. The preview is a batch that has not been confirmed, so its list is fixed."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone, translation
from django.utils.translation import gettext_lazy as _

from onboarding.batches.models import MAX_FAILURES, PREVIEWS, Batch, Row
from onboarding.batches.rollouts import rollout_rows
from onboarding.batches.rollouts.actions import ACTIONS, Action, Options, skip
from onboarding.batches.scheduling import lock_batch
from onboarding.models import State, Tenant
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.core.errors import ServiceError, require
from portal.core.messages import Message
from portal.jobs import restore_guard
from portal.jobs.models import Job
from portal.jobs.queueing import enqueue
from portal.jobs.runner import JobRun
from portal.jobs.types import Queue
from portal.upstream.jobs import PlatformJobType

MAX_TENANTS = 20_000
MAX_DELAY = timedelta(days=30)


def require_some(count: int) -> None:
    if not count:
        raise ServiceError("rollout_no_tenants", _("No tenant was chosen. Choose at least one."))
    if count > MAX_TENANTS:
        raise ServiceError(
            "rollout_too_large", _("A rollout takes at most %(limit)s tenants. Choose fewer."), limit=MAX_TENANTS
        )


def create(
    action: Action,
    tenant_ids: Sequence[int],
    options: Options,
    actor: trail.Actor,
    secrets: Mapping[int, Any] | None = None,
) -> tuple[Batch, Job | None]:
    """Fix the list of tenants, in this order, and plan each. If it reads the platform, a job plans them."""
    actor.require(*action.required(options))
    tenants = _tenants(tenant_ids)
    require_some(len(tenants))
    batch = Batch(action=action.name, options=options, title=action.title(options), size=len(tenants))
    batch.owner, batch.mail_language = actor.user, translation.get_language() or "en"
    batch.state = Batch.State.PLANNING if action.reads_platform else Batch.State.PREVIEW
    batch.stamp = restore_guard.stamp()
    rows = [
        Row(batch=batch, number=number, tenant=tenant, name=tenant.name, external_id=tenant.reference[:255])
        for number, tenant in enumerate((tenants[pk] for pk in dict.fromkeys(tenant_ids) if pk in tenants), 1)
    ]
    for row in rows:
        row.stage, row.secret = Row.Stage.PENDING, (secrets or {}).get(row.tenant_id or 0)
    if not action.reads_platform:
        _plan(batch, rows, {})
    with transaction.atomic():
        batch.save()
        Row.objects.bulk_create(rows)
        return batch, enqueue(PLAN, batch, actor) if action.reads_platform else None


def _tenants(ids: Sequence[int | None]) -> dict[Any, Tenant]:
    return Tenant.objects.defer("token", "conflicting_tenant").in_bulk(ids)


def _plan(batch: Batch, rows: list[Row], unusable: Mapping[int, Message]) -> None:
    for row, planned in rollout_rows.plan(batch, rows):
        if planned.stage != Row.Stage.SKIPPED and (why := unusable.get(row.tenant_id or 0)):
            planned = skip(why)
        rollout_rows.remember(row, planned)
        row.stage, row.secret = planned.stage, row.secret if planned.stage == Row.Stage.PENDING else None


def _refresh_and_plan(run: JobRun) -> None:
    planning = Batch.objects.filter(pk=run.job.subject_id, state=Batch.State.PLANNING)
    for batch in planning:
        rows = list(batch.rows.all())
        unusable = ACTIONS[batch.action].refresh(batch, rows, run)
        tenants = _tenants([row.tenant_id for row in rows])
        for row in rows:
            row.tenant = tenants[row.tenant_id]
        _plan(batch, rows, unusable)
        with run.atomic():
            if planning.update(state=Batch.State.PREVIEW):
                # Much quicker than `bulk_update`.
                planned = ["stage", "remarks", "warnings", "version", "secret"]
                Row.objects.bulk_create(rows, update_conflicts=True, unique_fields=["pk"], update_fields=planned)
                # A closing may have erased one of those secrets meanwhile.
                batch.rows.filter(tenant__state=State.CLOSED).update(secret=None)
            run.end()


def _show_failure(job: Job) -> None:
    Batch.objects.filter(pk=job.subject_id, state=Batch.State.PLANNING).update(reason=job.error)


def check_start(starts_at: datetime | None) -> None:
    if starts_at and not timezone.now() < starts_at < timezone.now() + MAX_DELAY:
        raise ServiceError("rollout_bad_start", _("Choose a time within the next 30 days, or none to start now."))


def confirm(
    batch: Batch,
    actor: trail.Actor,
    *,
    trial: bool = True,
    max_failures: int = MAX_FAILURES,
    starts_at: datetime | None = None,
) -> None:
    """Consent to the preview. With `trial` it pauses after the first tenant, even if that one succeeds."""
    actor.require(*ACTIONS[batch.action].required(batch.options))
    with lock_batch(batch.pk) as batch:
        if batch.state not in PREVIEWS:
            return
        check_start(starts_at)
        count = rollout_rows.pending(batch).count()
        require(batch.state == Batch.State.PREVIEW and count and batch.owner == actor.user)
        if why := restore_guard.lapsed(batch.stamp):
            raise ServiceError.because(why)
        batch.trial, batch.max_failures, batch.created_at = trial, max_failures, timezone.now()
        batch.asker, batch.stamp = actor.remember(), restore_guard.stamp()
        batch.run(starts_at)
        starts = starts_at and starts_at.isoformat()
        trail.record(
            actor, AuditAction.ROLLOUT_CONFIRMED, target=batch, tenants=count, skipped=batch.size - count, starts=starts
        )


@transaction.atomic
def discard(batch: Batch) -> None:
    if unconfirmed := Batch.objects.select_for_update().filter(pk=batch.pk, state__in=PREVIEWS).first():
        ACTIONS[batch.action].forget(unconfirmed)
        unconfirmed.delete()


def discard_old() -> None:
    for batch in Batch.objects.filter(state__in=PREVIEWS, created_at__lt=timezone.now() - timedelta(days=1)):
        discard(batch)


PLAN = PlatformJobType(
    "rollout_plan", _("Preview a rollout"), Queue.HOUSEKEEPING, _refresh_and_plan, _show_failure, max_failures=4
)
