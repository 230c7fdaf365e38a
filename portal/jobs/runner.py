"""Runs jobs: `receive_job` gets an id from the broker; `run_job` claims the job, calls its work and records the end.

The work returns when it is done. It raises `ServiceError` to fail, and `Retry`, `Wait` or `Hold` to be run again.
"""

import logging
import random
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from datetime import datetime, timedelta
from typing import Any

from django.db import InterfaceError, InternalError, OperationalError, close_old_connections, transaction
from django.db.models import F
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from portal.audit.trail import Actor
from portal.core.errors import ServiceError
from portal.core.logs import current_job
from portal.core.messages import Message
from portal.core.prepared import prepared
from portal.jobs import broker, fairness, leases, presence, queueing, restore_guard
from portal.jobs.models import Job
from portal.jobs.types import JOB_TYPES, JobType

log = logging.getLogger(__name__)
MAX_BACK_OFF = 60
MAX_RETRY_AFTER = 3600
# PostgreSQL's idle time-out, for one, is an InternalError.
DATABASE_TROUBLE = (OperationalError, InternalError, InterfaceError)

# Set when the worker has been told to stop.
stopping = threading.Event()


class LeaseLost(Exception):
    """The job was cancelled, or another worker has it now."""


class Hold(Exception):
    """Wait, at no cost, until something releases the job. `since` is when the cause began, and is kept in `due_at`."""

    def __init__(self, why: Message, *, since: datetime) -> None:
        self.why, self.since = why, since


class Retry(Exception):
    """The attempt failed: try again after a back-off, or after the `hold`, a bounded number of times."""

    def __init__(self, why: Message, *, not_before: float | None = None, hold: Hold | None = None) -> None:
        self.why, self.not_before, self.hold = why, not_before, hold


class Wait(Exception):
    """Nothing is wrong, but it is too early. The job's own work must bound how long it waits."""

    def __init__(self, why: Message, seconds: float) -> None:
        self.why, self.seconds = why, seconds


class JobRun:
    """One attempt at a job, as its work sees it."""

    def __init__(self, job: Job, lost: threading.Event) -> None:
        self.job = job
        self._lost, self._lease = lost, job.lease
        self._ending: tuple[Job.State, Message | None] | None = None

    @property
    def actor(self) -> Actor:
        return self.job.actor

    @contextmanager
    def atomic(self) -> Iterator[Job]:
        """A transaction that begins only while we hold the lease, and saves the job with whatever else it writes."""
        # Other writers wait while a transaction lasts, so what can be prepared before it is.
        row, notes = Job.objects.filter(pk=self.job.pk), deepcopy(self._notes())
        ours, self._ending = row.filter(lease=self._lease), None
        with transaction.atomic():
            if not ours.update(due_at=leases.new_expiry(), **notes):
                raise LeaseLost
            yield self.job
            if self._ending:
                queueing.close(self.job, *self._ending)
            elif self._notes() != notes:
                # Not `ours`: the block may have given the lease up.
                row.update(**self._notes())

    def _notes(self) -> dict[str, Any]:
        return {"progress": self.job.progress, "timeline": self.job.timeline}

    def note(self, code: str, text: StrOrPromise, /, **values: Any) -> None:
        """Add to the timeline. The next `atomic` block saves it."""
        self.job.add_step(Message(code, text, **values))

    def end(self, error: Message | None = None) -> None:
        """Inside `atomic`: end the job in the same transaction."""
        self._ending = (Job.State.FAILED if error else Job.State.SUCCEEDED, error)

    def progressed(self) -> None:
        """Reset the count of consecutive failures. Work that calls this must be bounded by other means."""
        self.job.consecutive_failures = 0

    def check(self) -> None:
        """Call between the blocks of long work, which a thread pool cannot interrupt."""
        if self._lost.is_set():
            raise LeaseLost
        if stopping.is_set():
            raise Wait(Message("worker_stopping", _("The worker is stopping; another will carry on.")), 0)


@broker.app.task(name=broker.RUN_JOB)
def receive_job(job_id: int) -> None:
    """Run the job if its tenant has a thread to spare, and then the jobs that were waiting for this thread."""
    close_old_connections()
    for next_id in fairness.take_turns(job_id):
        try:
            run_job(next_id)
        except Exception:
            # The thread must still be given back. The job stays due, and is published again.
            log.exception("A job could not be claimed")


def run_job(job_id: int, log_level: int = logging.INFO) -> None:
    """Run one attempt, unless the job is not due or another worker has it."""
    if stopping.is_set() or not (job := _claim(job_id)):
        return
    logged_as = current_job.set(job_id)
    try:
        with leases.holding(job) as lost, suppress(LeaseLost):
            _attempt_safely(JobRun(job, lost))
            log.log(log_level, "%s, attempt %s: %s", job.kind, job.attempts, job.state)
    finally:
        current_job.reset(logged_as)


def run_in_process(job: Job) -> Job:
    """See a job through in this process, or wait for the worker that has it. A held job is not waited for."""
    while job.active:
        presence.note_worker()
        # A command says in its own words how the job went.
        run_job(job.pk, logging.DEBUG)
        # Not its secret, which may be a whole sheet.
        job.refresh_from_db(fields=[field.name for field in Job._meta.fields if field.name != "secret"])
        if job.held:
            raise ServiceError.because(job.timeline[-1]["what"])
        time.sleep(0.1 if job.active else 0)
    return job


# Give it the lease's `hex`, which is how SQLite stores a UUID.
_leased = prepared(lambda pk, lease: Job.objects.filter(pk=pk, lease=lease))


def _claim(job_id: int) -> Job | None:
    lease, due = uuid.uuid4(), Job.objects.filter(pk=job_id, due_at__lte=timezone.now())
    taking = {"lease": lease, "due_at": leases.new_expiry(), "attempts": F("attempts") + 1}
    taking |= {"published_at": None, "held": False}
    queued = due.filter(state=Job.State.QUEUED).update(state=Job.State.RUNNING, **taking)
    orphaned = not queued and due.filter(state=Job.State.RUNNING).update(
        consecutive_failures=F("consecutive_failures") + 1, **taking
    )
    job = next(iter(_leased(job_id, lease.hex)), None) if queued or orphaned else None
    if job and orphaned:
        job.add_step(Message("job_taken_over", _("The worker stopped answering; another has taken over.")))
    return job


def _attempt_safely(run: JobRun) -> None:
    """Whatever goes wrong, the job must either end or be able to resume."""
    try:
        _attempt(run)
    except LeaseLost:
        raise
    except DATABASE_TROUBLE:
        # The lease runs out, and the job resumes like any orphan.
        log.exception("The database failed during a job")
        raise LeaseLost from None
    except Exception:
        log.exception("A job crashed")
        _end_crashed(run)


def _attempt(run: JobRun) -> None:
    try:
        _require_runnable(run.job).attempt(run)
        if run.job.active:
            _end(run, None)
    except Wait as wait:
        _requeue(run, wait.why, timezone.now() + timedelta(seconds=wait.seconds))
    except Retry as retry:
        _retry(run, retry)
    except Hold as hold:
        _requeue(run, hold.why, hold.since, held=True)
    except ServiceError as refused:
        # The work may have ended the job itself, together with its last write.
        if run.job.active:
            _end(run, refused.message)


def _require_runnable(job: Job) -> JobType:
    if (job_type := JOB_TYPES.get(job.kind)) is None:
        raise ServiceError(
            "unknown_job_type",
            _("This worker does not know this kind of job. Run the same version of the portal everywhere."),
        )
    if job.consecutive_failures > job_type.max_failures:
        raise ServiceError(
            "job_stops_workers", _("Workers kept stopping in the middle of this job. Check their logs, then try again.")
        )
    if job_type.overwrites and (why := restore_guard.lapsed(job.arguments.get("agreed_in", ""))):
        raise ServiceError.because(why)
    return job_type


def _end(run: JobRun, error: Message | None) -> None:
    with run.atomic():
        run.end(error)


def _end_crashed(run: JobRun) -> None:
    error = Message(
        "job_crashed", _("The portal hit an error of its own. Look for job %(id)s in the logs."), id=run.job.pk
    )
    try:
        _end(run, error)
    except (LeaseLost, *DATABASE_TROUBLE):
        raise LeaseLost from None
    except Exception:
        # Its `on_end` is broken too. Left running, the job would be taken over for ever.
        log.exception("A job could not clean up")
        with run.atomic() as job:
            queueing.close(job, Job.State.FAILED, error, notify=False)


def _retry(run: JobRun, retry: Retry) -> None:
    job, why = run.job, retry.why
    job.consecutive_failures += 1
    if job.consecutive_failures >= JOB_TYPES[job.kind].max_failures:
        _end(run, Message("job_gave_up", _("Gave up after %(count)s attempts. %(why)s"), count=job.attempts, why=why))
    elif retry.hold:
        _requeue(run, retry.hold.why, retry.hold.since, held=True)
    else:
        back_off = min(2 ** (job.consecutive_failures - 1), MAX_BACK_OFF) * random.uniform(0.6, 1)
        seconds = max(back_off, min(retry.not_before or 0, MAX_RETRY_AFTER))
        why = Message("job_retrying", _("%(why)s Trying again in %(seconds)s s."), why=why, seconds=round(seconds))
        _requeue(run, why, timezone.now() + timedelta(seconds=seconds))


def _requeue(run: JobRun, why: Message, due_at: datetime, *, held: bool = False) -> None:
    with run.atomic() as job:
        job.add_step(why)
        job.state, job.lease, job.held, job.due_at = Job.State.QUEUED, None, held, due_at
        job.save(update_fields=["state", "lease", "held", "due_at", "consecutive_failures"])
