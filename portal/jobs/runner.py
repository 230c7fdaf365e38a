"""The one wrapper that claims a job, runs an attempt and records how it went."""

import logging
import random
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from django.db import InterfaceError, InternalError, OperationalError, transaction
from django.db.models import F
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from portal import horusbi
from portal.audit.trail import Actor
from portal.core.errors import ServiceError
from portal.core.logs import current_job
from portal.core.messages import Message
from portal.jobs import leases, presence, queueing, restore_guard
from portal.jobs.models import Job
from portal.jobs.types import JOB_TYPES, JobType
from portal.upstream import outages, platform
from portal.upstream.models import Outage

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

log = logging.getLogger(__name__)
LONGEST_BACK_OFF = 60
LONGEST_RETRY_AFTER = 3600
# PostgreSQL's idle time-out, for one, is an InternalError.
DATABASE_TROUBLE = (OperationalError, InternalError, InterfaceError)

# Set when the worker has been told to stop.
stopping = threading.Event()


class LeaseLost(Exception):
    """The job was cancelled, or another worker has it now."""


class Retry(Exception):
    """A setback: try again after a back-off, a bounded number of times."""

    def __init__(self, why: Message, *, not_before: float | None = None) -> None:
        self.why, self.not_before = why, not_before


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
        return Actor.system(self.job.requester)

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

    def note(self, code: Any, text: "StrOrPromise | None" = None, /, **values: Any) -> None:
        """Add to the timeline. The next `atomic` block saves it."""
        self.job.add_step(Message(code, text, **values))

    def end(self, error: Message | None = None) -> None:
        """Inside `atomic`: end the job in the same transaction."""
        self._ending = (Job.State.FAILED if error else Job.State.SUCCEEDED, error)

    def progressed(self) -> None:
        """Only setbacks in a row count towards giving up. Work that calls this must be bounded by other means."""
        self.job.setbacks = 0

    def check(self) -> None:
        """Call between the blocks of long work, which a thread pool cannot interrupt."""
        if self._lost.is_set():
            raise LeaseLost
        if stopping.is_set():
            raise Wait(Message("worker_stopping", _("The worker is stopping; another will carry on.")), 0)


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
    """See a job through in this process, or wait for the worker that has it. An outage is not waited out here."""
    while job.active:
        presence.note_worker()
        # A command says in its own words how the job went.
        run_job(job.pk, logging.DEBUG)
        job.refresh_from_db()
        if job.held:
            raise ServiceError.because(job.timeline[-1]["what"])
        time.sleep(0.1 if job.active else 0)
    return job


def _claim(job_id: int) -> Job | None:
    lease, due = uuid.uuid4(), Job.objects.filter(pk=job_id, due_at__lte=timezone.now())
    taking = {"lease": lease, "due_at": leases.new_expiry(), "attempts": F("attempts") + 1}
    taking |= {"published_at": None, "held": False}
    with transaction.atomic():
        queued = due.filter(state=Job.State.QUEUED).update(state=Job.State.RUNNING, **taking)
        orphaned = not queued and due.filter(state=Job.State.RUNNING).update(setbacks=F("setbacks") + 1, **taking)
    job = next(iter(Job.objects.filter(pk=job_id, lease=lease)), None) if queued or orphaned else None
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
        _require_runnable(run.job).work(run)
        if run.job.active:
            _end(run, None)
    except Wait as wait:
        _postpone(run, wait.why, wait.seconds)
    except Retry as retry:
        _set_back(run, retry.why, retry.not_before)
    except platform.Unavailable as unavailable:
        _hold(run, unavailable.outage)
    except (horusbi.NotSent, horusbi.UnknownOutcome) as error:
        outage = outages.current()
        down = outage if outage and outage.holds_everything else None
        _set_back(run, platform.explain(error), getattr(error, "retry_after", None), down)
    except horusbi.Refusal as refusal:
        _end(run, platform.explain(refusal))
    except ServiceError as refused:
        _end(run, refused.message)


def _require_runnable(job: Job) -> JobType:
    if (kind := JOB_TYPES.get(job.kind)) is None:
        raise ServiceError(
            "unknown_job_type",
            _("This worker does not know this kind of job. Run the same version of the portal everywhere."),
        )
    if job.setbacks > kind.max_failures:
        raise ServiceError(
            "job_stops_workers", _("Workers kept stopping in the middle of this job. Check their logs, then try again.")
        )
    if kind.overwrites and (why := restore_guard.lapsed(job.arguments.get("agreed_in", ""))):
        raise ServiceError.because(why)
    return kind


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


def back_off(setbacks: int) -> float:
    return float(min(2 ** (setbacks - 1), LONGEST_BACK_OFF) * random.uniform(0.6, 1))


def _set_back(run: JobRun, why: Message, not_before: float | None, outage: Outage | None = None) -> None:
    """A whole outage costs one setback, so that even a request that brings the platform down is bounded."""
    job = run.job
    job.setbacks += 1
    if job.setbacks >= JOB_TYPES[job.kind].max_failures:
        _end(run, Message("job_gave_up", _("Gave up after %(count)s attempts. %(why)s"), count=job.attempts, why=why))
    elif outage:
        _hold(run, outage)
    else:
        seconds = max(back_off(job.setbacks), min(not_before or 0, LONGEST_RETRY_AFTER))
        _postpone(
            run,
            Message("job_retrying", _("%(why)s Trying again in %(seconds)s s."), why=why, seconds=round(seconds)),
            seconds,
        )


def _postpone(run: JobRun, why: Message, seconds: float) -> None:
    _requeue(run, why, timezone.now() + timedelta(seconds=seconds), held=False)


def _hold(run: JobRun, outage: Outage) -> None:
    _requeue(run, outage.reason, outage.changed_at, held=True)


def _requeue(run: JobRun, why: Message, due_at: datetime, *, held: bool) -> None:
    with run.atomic() as job:
        job.add_step(why)
        job.state, job.lease, job.held, job.due_at = Job.State.QUEUED, None, held, due_at
        job.save(update_fields=["state", "lease", "held", "due_at", "setbacks"])
