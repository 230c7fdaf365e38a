"""One row of a rollout: its plan, the job that starts it, and its outcome."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

from django.db.models import QuerySet
from django.utils.translation import gettext_lazy as _

from onboarding.batches.models import Batch, Row
from onboarding.batches.rollouts.actions import ACTIONS, Outcome, Planned, skip, stopped_by_restore
from onboarding.models import State, Tenant, TenantJob
from portal.audit.trail import Actor
from portal.core.messages import Message
from portal.core.prepared import prepared
from portal.crypto.keys import fingerprint
from portal.jobs.models import Job, JobQuerySet
from portal.jobs.queueing import enqueue
from portal.jobs.runner import JobRun, Wait
from portal.jobs.types import Queue
from portal.upstream.jobs import PlatformJobType

# Few enough for one query to name them all.
ROWS_AT_ONCE = 2000
CHANGED = Message("rollout_tenant_changed", _("It has changed since the preview, so nothing was done."))
BUSY = Message("rollout_tenant_busy", _("Another job is working on this tenant. Waiting for it to end."))
NOT_ALLOWED = Message(
    "rollout_not_allowed",
    _("The person who started it may no longer do this. Someone who may can resume it in their own name."),
)
GONE = {
    State.DISCARDED: Message("rollout_discarded", _("The request was discarded.")),
    State.CLOSED: Message("rollout_closed", _("The customer is closed.")),
}


def plan(batch: Batch, rows: list[Row]) -> Iterator[tuple[Row, Planned]]:
    """What would happen to each row now. Their tenants must be loaded."""
    live = []
    for row in rows:
        if why := GONE.get(State(cast(Tenant, row.tenant).state)):
            yield row, skip(why)
        else:
            live.append(row)
    for start in range(0, len(live), ROWS_AT_ONCE):
        some = live[start : start + ROWS_AT_ONCE]
        tenants = [cast(Tenant, row.tenant) for row in some]
        yield from zip(some, ACTIONS[batch.action].plan(batch.options, some, tenants), strict=True)


def remember(row: Row, planned: Planned) -> None:
    """Write onto the row what a person is shown, and so consents to."""
    row.remarks, row.warnings = list(planned.remarks), list(planned.warnings)
    row.version = fingerprint(repr(planned.version))


def _not_as_shown(row: Row, planned: Planned) -> Message | None:
    """Why the person's consent no longer holds, if it does not. A new warning may come from the catalogue."""
    if row.version != fingerprint(repr(planned.version)):
        return CHANGED
    if new := [warning for warning in planned.warnings if warning not in row.warnings]:
        return Message("rollout_new_warning", _("Nothing was done: the preview did not show this. %(why)s"), why=new[0])
    return None


def jobs_of(batch: Batch) -> JobQuerySet:
    return Job.objects.filter(queue=Queue.BATCHES, arguments__rollout=batch.pk)


def pending(batch: Batch) -> QuerySet[Row]:
    return batch.rows.filter(stage=Row.Stage.PENDING)


def release_next(batch: Batch) -> bool:
    """Queue the next row's job. Busy tenants go last, since waiting for one takes a place.

    A trial should show how the rest will fare, so it prefers a tenant that the preview had no warning about.
    """
    busy = Job.objects.active().filter(kind__in=list(TenantJob), group__isnull=False).values("group")
    rows = pending(batch).only("name", "tenant").order_by("number")
    idle = rows.exclude(tenant__in=busy)
    typical = idle.filter(warnings=[]).first() if batch.trial else None
    if row := typical or idle.first() or rows.first():
        job = enqueue(START, row, Actor.system(batch.owner, batch.pk))
        rows.filter(pk=row.pk).update(stage=Row.Stage.STARTED, first_job=job.pk, outcome=None)
    return row is not None


def _start(run: JobRun) -> None:
    if run.job.progress:
        # An earlier attempt did all but end the job.
        return
    row = Row.objects.select_related("batch").get(pk=run.job.subject_id)
    batch = row.batch
    action, actor = ACTIONS[batch.action], replace(Actor.recall(batch.asker), rollout=batch.pk)
    if actor.user:
        actor.user.refresh_from_db()
    if batch.state != Batch.State.RUNNING:
        run.job.progress["outcome"] = Outcome(Row.Stage.PENDING)
        return
    if not actor.may(*action.required(batch.options)):
        run.job.progress["outcome"] = Outcome(Row.Stage.PENDING, NOT_ALLOWED)
        return
    with run.atomic() as job:
        # A weaker lock than `lock_tenant` takes, so that rows which refer to the tenant can be inserted meanwhile.
        row.tenant = tenant = Tenant.objects.select_for_update(no_key=True).get(pk=cast(int, row.tenant_id))
        if tenant.jobs().active().exists():
            raise Wait(BUSY, 1)
        [(row, planned)] = plan(batch, [row])
        if planned.stage != Row.Stage.PENDING:
            job.progress["outcome"] = Outcome(planned.stage, planned.remarks[0])
        elif why := _not_as_shown(row, planned):
            job.progress["outcome"] = Outcome(Row.Stage.SKIPPED, why)
        else:
            action.start(batch.options, row, tenant, actor)
            job.progress["handed_on"] = _name_the_rollout(batch, job, actor)
        # Otherwise this job's end is the row's, which takes the scheduler's lock. The tenant's must be free by then.
        if job.progress.get("handed_on"):
            run.end()


def _name_the_rollout(batch: Batch, start: Job, actor: Actor) -> bool:
    """Begin the timeline of each job that the service has queued, and return whether there is any."""
    step = Message("rollout_asked", _("Asked by %(who)s in the rollout #%(id)s."), who=actor.name, id=batch.pk)
    jobs = jobs_of(batch).filter(group=start.group, pk__gt=start.pk).only("timeline")
    for job in jobs:
        job.add_step(step)
        job.save(update_fields=["timeline"])
    return bool(jobs)


_started = prepared(lambda batch, tenant: Row.objects.filter(batch=batch, tenant=tenant, stage=Row.Stage.STARTED))
_tenant = prepared(lambda pk: Tenant.objects.filter(pk=pk))


def settle(batch: Batch, tenant_id: int | None) -> tuple[Row, list[Job]] | None:
    """Store the outcome of a locked batch's row, if all of its jobs have ended. Return the row and those jobs."""
    row = next(iter(_started(batch.pk, tenant_id)), None) if tenant_id else None
    if row is None:
        return None
    jobs = list(jobs_of(batch).filter(group=tenant_id, pk__gte=row.first_job).defer("secret").order_by("pk"))
    if any(job.active for job in jobs):
        return None
    row.batch = batch
    row.tenant = _tenant(row.tenant_id)[0]
    row.stage, row.outcome = _judge(batch, row, *jobs) if jobs else Outcome(Row.Stage.CANCELLED)
    if row.stage == Row.Stage.CANCELLED or (row.stage == Row.Stage.PENDING and batch.state == Batch.State.CANCELLED):
        row.stage, row.outcome = row.stage_if_cancelled, row.outcome_if_cancelled
    elif row.failed:
        # The failure has changed the tenant. Only a later change should keep a retry from going ahead.
        [(row, planned)] = plan(batch, [row])
        if planned.stage == Row.Stage.PENDING:
            remember(row, planned)
    if not (row.failed or row.stage == Row.Stage.PENDING):
        row.secret = None
    row.save()
    return row, jobs


def _judge(batch: Batch, row: Row, start: Job, *others: Job) -> Outcome:
    if start.state == Job.State.CANCELLED:
        return Outcome(Row.Stage.CANCELLED)
    if start.error:
        return Outcome(Row.Stage.UNSETTLED if stopped_by_restore(start) else Row.Stage.FAILED, start.error)
    if "outcome" in start.progress:
        return Outcome(*start.progress["outcome"])
    return ACTIONS[batch.action].judge(row, cast(Tenant, row.tenant), list(others))


START = PlatformJobType("rollout_row", _("Start a rollout for one tenant"), Queue.BATCHES, _start, overwrites=True)
