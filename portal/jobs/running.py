"""The one wrapper that claims a job, runs an attempt and records how it went."""

import logging
import random
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from django.db import OperationalError, transaction
from django.db.models import F
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from portal import horusbi
from portal.audit.trail import Actor
from portal.core.phrases import Phrase, Refused, phrase
from portal.jobs import consent, leases, queueing
from portal.jobs.kinds import KINDS
from portal.jobs.models import Job
from portal.upstream import platform
from portal.vault.logs import current_job

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

log = logging.getLogger(__name__)
LONGEST_BACK_OFF = 60
LONGEST_RETRY_AFTER = 3600

# Set when the worker has been told to stop.
stopping = threading.Event()


class LeaseLost(Exception):
    """The job was cancelled, or another worker has it now."""


class Retry(Exception):
    """A setback: try again after a back-off, a bounded number of times."""

    def __init__(self, why: Phrase, *, not_before: float | None = None) -> None:
        self.why, self.not_before = why, not_before


class Wait(Exception):
    """Nothing is wrong, but it is too early. The job's own work must bound how long it waits."""

    def __init__(self, why: Phrase, seconds: float) -> None:
        self.why, self.seconds = why, seconds


class Run:
    """One attempt at a job, as its work sees it."""

    def __init__(self, job: Job, lost: threading.Event) -> None:
        self.job = job
        self._lost = lost
        self._ending: tuple[Job.State, Phrase | None] | None = None

    @property
    def actor(self) -> Actor:
        return Actor.system(self.job.requester)

    @contextmanager
    def writing(self) -> Iterator[Job]:
        """A transaction that begins only while we hold the lease, and saves the job with whatever else it writes."""
        # Other writers wait while a transaction lasts, so what can be prepared before it is.
        row, notes = Job.objects.filter(pk=self.job.pk), deepcopy(self._notes())
        ours = row.filter(lease=self.job.lease)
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

    def note(self, text: "StrOrPromise", **values: Any) -> None:
        """Add to the timeline. The next `writing` block saves it."""
        self.job.add_step(phrase(text, **values))

    def end(self, error: Phrase | None = None) -> None:
        """Inside `writing`: end the job in the same transaction."""
        self._ending = (Job.State.FAILED if error else Job.State.SUCCEEDED, error)

    def progressed(self) -> None:
        """Only setbacks in a row count towards giving up. Work that calls this must be bounded by other means."""
        self.job.setbacks = 0

    def check(self) -> None:
        """Call between the blocks of long work, which a thread pool cannot interrupt."""
        if self._lost.is_set():
            raise LeaseLost
        if stopping.is_set():
            raise Wait(phrase(_("The worker is stopping; another will carry on.")), 0)


def run_job(job_id: int, log_level: int = logging.INFO) -> None:
    """Run one attempt, unless the job is not due or another worker has it."""
    if stopping.is_set() or not (job := _claim(job_id)):
        return
    logged_as = current_job.set(job_id)
    try:
        with leases.holding(job) as lost, suppress(LeaseLost):
            _attempt(Run(job, lost))
            log.log(log_level, "%s, attempt %s: %s", job.kind, job.attempts, job.state)
    finally:
        current_job.reset(logged_as)


def run_here(job: Job) -> Job:
    """See a job through in this process, or wait for the worker that has it."""
    while job.active:
        # A command says in its own words how the job went.
        run_job(job.pk, logging.DEBUG)
        job.refresh_from_db()
        time.sleep(0.1 if job.active else 0)
    return job


def _claim(job_id: int) -> Job | None:
    lease, due = uuid.uuid4(), Job.objects.filter(pk=job_id, due_at__lte=timezone.now())
    taking = {"lease": lease, "due_at": leases.new_expiry(), "attempts": F("attempts") + 1, "published_at": None}
    with transaction.atomic():
        queued = due.filter(state=Job.State.QUEUED).update(state=Job.State.RUNNING, **taking)
        orphaned = not queued and due.filter(state=Job.State.RUNNING).update(setbacks=F("setbacks") + 1, **taking)
    job = next(iter(Job.objects.filter(pk=job_id, lease=lease)), None) if queued or orphaned else None
    if job and orphaned:
        job.add_step(phrase(_("The worker stopped answering; another has taken over.")))
    return job


def _attempt(run: Run) -> None:
    kind = KINDS[run.job.kind]
    try:
        if run.job.setbacks > kind.max_setbacks:
            raise Refused(_("Workers kept stopping in the middle of this job. Check their logs, then try again."))
        if kind.overwrites and (why := consent.lapsed(run.job.arguments.get("agreed_in", ""))):
            raise Refused(why)
        kind.work(run)
        if run.job.active:
            _end(run, None)
    except LeaseLost:
        raise
    except Wait as wait:
        _requeue(run, wait.why, wait.seconds)
    except Retry as retry:
        _set_back(run, retry.why, retry.not_before)
    except (horusbi.NotSent, horusbi.UnknownOutcome) as error:
        _set_back(run, platform.explain(error), getattr(error, "retry_after", None))
    except horusbi.Refusal as refusal:
        _end(run, platform.explain(refusal))
    except Refused as refused:
        _end(run, refused.phrase)
    except OperationalError:
        # The lease runs out, and the job resumes like any orphan.
        log.exception("The database failed during a job")
        raise LeaseLost from None
    except Exception:
        log.exception("A job crashed")
        _end(run, phrase(_("The portal hit an error of its own. Look for job %(id)s in the logs."), id=run.job.pk))


def _end(run: Run, error: Phrase | None) -> None:
    with run.writing():
        run.end(error)


def back_off(setbacks: int) -> float:
    return float(min(2 ** (setbacks - 1), LONGEST_BACK_OFF) * random.uniform(0.6, 1))


def _set_back(run: Run, why: Phrase, not_before: float | None) -> None:
    job = run.job
    job.setbacks += 1
    if job.setbacks >= KINDS[job.kind].max_setbacks:
        _end(run, phrase(_("Gave up after %(count)s attempts. %(why)s"), count=job.attempts, why=why))
    else:
        seconds = max(back_off(job.setbacks), min(not_before or 0, LONGEST_RETRY_AFTER))
        _requeue(run, phrase(_("%(why)s Trying again in %(seconds)s s."), why=why, seconds=round(seconds)), seconds)


def _requeue(run: Run, why: Phrase, seconds: float) -> None:
    with run.writing() as job:
        job.add_step(why)
        job.state, job.lease, job.due_at = Job.State.QUEUED, None, timezone.now() + timedelta(seconds=seconds)
        job.save(update_fields=["state", "lease", "due_at", "setbacks"])
