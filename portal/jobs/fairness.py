"""Shares a worker's threads, so that nobody waits for somebody else's trouble.

A tenant's jobs may take a third as many threads as are left free: a quarter of them all when it is alone, fewer when
others are busy too. So even a dozen hanging tenants leave threads for the next. A job that is turned away stays queued,
and runs as soon as a thread ends its job and there is room.
"""

import threading
from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

from django.conf import settings
from django.db import close_old_connections
from django.db.models import Q
from django.utils import timezone

from portal.jobs.models import Job
from portal.jobs.types import Queue

# These carry unlike work, so there one type of job may not take all the threads either.
SHARED_BY_TYPE = (Queue.TENANTS, Queue.HOUSEKEEPING)
MAX_OVERTAKING = timedelta(seconds=1)


class Ticket(NamedTuple):
    job_id: int
    group: int | None
    job_type: str


class Pool:
    """The jobs that one process is running from one queue, and those that it has turned away."""

    def __init__(self, threads: int, *, by_type: bool) -> None:
        self._lock = threading.Lock()
        self.threads, self.free, self._by_type = threads, threads, by_type
        self._groups, self._types = Counter[int | None](), Counter[str]()
        # Each line is a dict for its order, and so that a repeated message stands in it once.
        self._lines: dict[tuple[int | None, str], dict[int, None]] = {}

    def enter(self, ticket: Ticket) -> bool:
        """Take a thread, or else a place in line."""
        with self._lock:
            if self._has_room(ticket.group, ticket.job_type):
                self._count(ticket, 1)
                return True
            self._lines.setdefault(ticket[1:], {})[ticket.job_id] = None
            return False

    def join_empty_line(self, ticket: Ticket) -> bool:
        """Take a place in line, if no other job waits there."""
        with self._lock:
            if self._lines:
                return False
            self._lines[ticket[1:]] = {ticket.job_id: None}
            return True

    def leave(self, ticket: Ticket) -> Ticket | None:
        """Give the thread back, or pass it to the next in line, which is returned."""
        with self._lock:
            self._count(ticket, -1)
            ready = [key for key in self._lines if self._has_room(*key)]
            if not ready:
                return None
            key = min(ready, key=lambda each: self._groups[each[0]])
            line = self._lines.pop(key)
            following = Ticket(next(iter(line)), *key)
            del line[following.job_id]
            if line:
                self._lines[key] = line
            self._count(following, 1)
            return following

    def at_their_share(self) -> Q:
        """The jobs that would be turned away now."""
        with self._lock:
            groups = [group for group in self._groups if self._group_is_full(group)]
            return Q(group__in=groups) | Q(
                kind__in=[job_type for job_type in self._types if self._type_is_full(job_type)]
            )

    def _has_room(self, group: int | None, job_type: str) -> bool:
        return self.free > 0 and not (self._group_is_full(group) or self._type_is_full(job_type))

    def _group_is_full(self, group: int | None) -> bool:
        return group is not None and 3 * self._groups[group] >= self.free

    def _type_is_full(self, job_type: str) -> bool:
        return self._by_type and self._types[job_type] >= 2 * self.free

    def _count(self, ticket: Ticket, step: int) -> None:
        self.free -= step
        # Adding counters drops the zeros.
        self._groups += Counter({ticket.group: step})
        self._types += Counter({ticket.job_type: step})


class _Thread(threading.local):
    job_id: int | None = None
    # That job's queue, from the job's end until this thread is offered its next job.
    free_for: str | None = None
    kept: Ticket | None = None


_thread = _Thread()
# The queues that this process serves.
pools: dict[str, Pool] = {}


def divide_threads(queues: list[str], *, limit: int) -> int:
    """Give each queue its usual threads, or a like part of `limit` if that is too few. Return how many in all."""
    usual = {queue: settings.WORKER_THREADS[queue] for queue in queues}
    total = sum(usual.values())
    for queue, threads in usual.items():
        pools[queue] = Pool(max(threads * min(limit, total) // total, 1), by_type=queue in SHARED_BY_TYPE)
    return sum(pool.threads for pool in pools.values())


def share(queue: str) -> int:
    """How many threads a tenant gets when it is alone."""
    return int(settings.WORKER_THREADS[queue]) // 4


def take_turns(job_id: int) -> Iterator[int]:
    """Yield the ids that this thread is to run: this one if there is room for it, and then those next in line."""
    found = Job.objects.due().filter(pk=job_id).values_list("queue", "group", "kind").first()
    if found is None:
        return
    pool, first = pools[found[0]], Ticket(job_id, *found[1:])
    ticket = first if pool.enter(first) else None
    while ticket:
        _thread.job_id = ticket.job_id
        yield ticket.job_id
        kept, _thread.job_id, _thread.free_for, _thread.kept = _thread.kept, None, None, None
        # The job that was kept for it keeps the connection too, or it would wait for one behind all other threads.
        if (ticket := pool.leave(ticket)) and ticket != kept:
            close_old_connections()


def note_end(job: Job) -> None:
    """If this is the job that this thread runs, the thread is about to be free."""
    if job.pk == _thread.job_id:
        _thread.free_for = job.queue


def keep(job: Job) -> bool:
    """Put a new job in line for this thread, if the thread is about to be free. If not, it needs the broker."""
    if job.queue != _thread.free_for:
        return False
    _thread.free_for, _thread.kept = None, Ticket(job.pk, job.group, job.kind)
    # Not if another job has waited long: a chain of jobs could hold the thread for hours.
    overdue = Job.objects.active().filter(queue=job.queue, held=False, due_at__lt=timezone.now() - MAX_OVERTAKING)
    return not overdue.exists() and pools[job.queue].join_empty_line(_thread.kept)
