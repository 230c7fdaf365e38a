"""Asking for work, calling it off, and making sure that the broker knows of it."""

from datetime import timedelta
from typing import Any

from django.db import IntegrityError, transaction
from django.db.models import Model, Q
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from portal.audit.trail import Actor
from portal.core.messages import Message
from portal.jobs import broker, restore_guard
from portal.jobs.models import Job, subject_columns
from portal.jobs.types import JOB_TYPES, JobType
from portal.upstream.models import Outage

REPUBLISH_AFTER = timedelta(seconds=5)


def enqueue(kind: JobType, subject: Model | None, actor: Actor, *, secret: Any = None, **arguments: Any) -> Job:
    """Return the active job of this kind and subject, making one if there is none."""
    same = Job.objects.active().about(subject).filter(kind=kind.name)
    if job := same.first():
        return job
    if kind.overwrites:
        arguments["agreed_in"] = restore_guard.stamp()
    job = Job(kind=kind.name, queue=kind.queue, requester=actor.user, arguments=arguments, secret=secret)
    job.subject_type, job.subject_id = subject_columns(subject).values()
    job.subject_name, job.group = str(subject or ""), getattr(subject, "job_group", None)
    job.published_at = job.created_at
    try:
        with transaction.atomic():
            job.save()
    except IntegrityError:
        return Job.objects.about(subject).filter(kind=kind.name).latest("pk")
    transaction.on_commit(lambda: broker.publish(job.queue, [job.pk]))
    return job


def close(job: Job, state: Job.State, error: Message | None = None, *, notify: bool = True) -> None:
    """End a job whose row the caller's transaction has locked, and call its kind's `on_end`."""
    job.state, job.error, job.finished_at = state, error, timezone.now()
    job.lease, job.secret, job.held = None, None, False
    if error:
        job.add_step(error)
    job.save(update_fields=["state", "error", "finished_at", "lease", "secret", "held", "timeline", "progress"])
    if on_end := notify and job.kind in JOB_TYPES and JOB_TYPES[job.kind].on_end:
        on_end(job)


@transaction.atomic
def cancel(job: Job) -> bool:
    """A worker that is running the job loses its lease, and so writes nothing more."""
    current = Job.objects.active().select_for_update().filter(pk=job.pk).first()
    if current:
        current.add_step(Message("job_cancelled", _("Cancelled.")))
        close(current, Job.State.CANCELLED)
    return current is not None


def release_held(queue: str, outage: Outage | None) -> None:
    """Make due the jobs that waited for an outage that has ended, or has changed since they met it."""
    held = Job.objects.filter(queue=queue, held=True)
    if outage:
        held = held.exclude(due_at=outage.changed_at)
    # Looking first spares SQLite a write lock twice a second.
    if held.exists():
        held.update(held=False, due_at=timezone.now())


def republish(queue: str, *, most: int, leave_out: Q | None = None) -> None:
    """Publish retries that have come due, orphans, and jobs whose message was lost."""
    now = timezone.now()
    # A time ahead is left over from before the clock stepped back.
    unannounced = Q(published_at=None) | ~Q(published_at__range=(now - REPUBLISH_AFTER, now + REPUBLISH_AFTER))
    due = Job.objects.due().filter(unannounced, queue=queue).exclude(leave_out or Q())
    ids = list(due.order_by("due_at", "pk").values_list("pk", flat=True)[:most])
    if ids and broker.publish(queue, ids):
        Job.objects.due().filter(pk__in=ids, due_at__lte=now).update(published_at=now)
