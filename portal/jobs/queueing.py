"""Creates, ends and cancels jobs.

`enqueue` stores a job and, on commit, publishes its id. A worker receives that id in `runner.receive_job`.
"""

from datetime import timedelta
from typing import Any

from django.db import IntegrityError, transaction
from django.db.models import Model, Q
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from portal.audit.models import Via
from portal.audit.trail import Actor
from portal.core.messages import Message
from portal.jobs import broker, counters, fairness, restore_guard
from portal.jobs.models import Job, subject_columns
from portal.jobs.signals import job_ended
from portal.jobs.types import JOB_TYPES, JobType, Queue

JOBS_ENDED = "jobs_ended"
REPUBLISH_AFTER = timedelta(seconds=5)


def enqueue(job_type: JobType, subject: Model | None, actor: Actor, *, secret: Any = None, **arguments: Any) -> Job:
    """Return the active job of this type and subject, making one if there is none."""
    same = Job.objects.active().about(subject).filter(kind=job_type.name)
    if job := next(iter(same), None):
        return job
    if job_type.overwrites:
        arguments["agreed_in"] = restore_guard.stamp()
    if actor.via in (Via.API, Via.SYSTEM) and actor.name and not actor.user:
        arguments["by_key"] = actor.name
    if actor.rollout:
        arguments["rollout"] = actor.rollout
    queue = Queue.BATCHES if actor.rollout else job_type.queue
    job = Job(kind=job_type.name, queue=queue, requester=actor.user, arguments=arguments, secret=secret)
    job.subject_type, job.subject_id = subject_columns(subject).values()
    job.subject_name, job.group = str(subject or ""), getattr(subject, "job_group", None)
    job.published_at = job.created_at
    try:
        with transaction.atomic():
            job.save()
    except IntegrityError:
        return Job.objects.about(subject).filter(kind=job_type.name).latest("pk")
    transaction.on_commit(lambda: fairness.keep(job) or broker.publish(job.queue, [job.pk]), robust=True)
    return job


def close(job: Job, state: Job.State, error: Message | None = None, *, notify: bool = True) -> None:
    """End a job whose row the caller's transaction has locked, and call its type's `on_end`."""
    job.state, job.error, job.finished_at = state, error, timezone.now()
    job.lease, job.secret, job.held = None, None, False
    if error:
        job.add_step(error)
    job.save(update_fields=["state", "error", "finished_at", "lease", "secret", "held", "timeline", "progress"])
    fairness.note_end(job)
    transaction.on_commit(lambda: counters.add(JOBS_ENDED, job.kind, state))
    if on_end := notify and job.kind in JOB_TYPES and JOB_TYPES[job.kind].on_end:
        on_end(job)
    if notify:
        job_ended.send(Job, job=job)


@transaction.atomic
def cancel(job: Job) -> bool:
    """End the job, if it is active. A worker that is running it loses its lease, and so writes nothing more."""
    current = Job.objects.active().select_for_update().filter(pk=job.pk).first()
    if current:
        current.add_step(Message("job_cancelled", _("Cancelled.")))
        close(current, Job.State.CANCELLED)
    return current is not None


def republish(queue: str, *, limit: int, exclude: Q | None = None) -> None:
    """Publish retries that have come due, orphans, and jobs whose message was lost."""
    now = timezone.now()
    # A time ahead is left over from before the clock stepped back.
    unpublished = Q(published_at=None) | ~Q(published_at__range=(now - REPUBLISH_AFTER, now + REPUBLISH_AFTER))
    due = Job.objects.due().filter(unpublished, queue=queue).exclude(exclude or Q())
    ids = list(due.order_by("due_at", "pk").values_list("pk", flat=True)[:limit])
    if ids and broker.publish(queue, ids):
        Job.objects.due().filter(pk__in=ids, due_at__lte=now).update(published_at=now)
