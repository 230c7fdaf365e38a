"""Shares a worker's threads, so that nobody waits for somebody else's trouble.

A tenant's jobs may take a third as many threads as are left free: 12 of 48 when it is alone, fewer when others are
busy too. So even a dozen hanging tenants leave threads for the next. A job that is turned away stays queued, and
runs as soon as a thread ends its job and there is room.
"""

import functools
import logging
import threading
from collections import Counter
from typing import NamedTuple

from django.conf import settings
from django.db import close_old_connections
from django.db.models import Q

from portal.jobs import runner
from portal.jobs.models import Job
from portal.jobs.types import Queue

log = logging.getLogger(__name__)
# These carry unlike work, so there one kind of job may not take all the threads either.
SHARED_BY_KIND = (Queue.TENANTS, Queue.HOUSEKEEPING)


class Ticket(NamedTuple):
    job_id: int
    group: int | None
    kind: str


class Pool:
    """The jobs that one process is running from one queue, and those that it has turned away."""

    def __init__(self, threads: int, *, by_kind: bool) -> None:
        self._lock = threading.Lock()
        self._free, self._by_kind = threads, by_kind
        self._groups, self._kinds = Counter[int | None](), Counter[str]()
        # Each line is a dict for its order, and so that a repeated message stands in it once.
        self._lines: dict[tuple[int | None, str], dict[int, None]] = {}

    def enter(self, ticket: Ticket) -> bool:
        """Take a thread, or else a place in line."""
        with self._lock:
            if self._has_room(ticket.group, ticket.kind):
                self._count(ticket, 1)
                return True
            self._lines.setdefault(ticket[1:], {})[ticket.job_id] = None
            return False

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
            return Q(group__in=groups) | Q(kind__in=[kind for kind in self._kinds if self._kind_is_full(kind)])

    def _has_room(self, group: int | None, kind: str) -> bool:
        return not (self._group_is_full(group) or self._kind_is_full(kind))

    def _group_is_full(self, group: int | None) -> bool:
        return group is not None and 3 * self._groups[group] >= self._free

    def _kind_is_full(self, kind: str) -> bool:
        return self._by_kind and self._kinds[kind] >= 2 * self._free

    def _count(self, ticket: Ticket, step: int) -> None:
        self._free -= step
        # Adding counters drops the zeros.
        self._groups += Counter({ticket.group: step})
        self._kinds += Counter({ticket.kind: step})


@functools.cache
def pool(queue: str) -> Pool:
    return Pool(settings.WORKER_THREADS[queue], by_kind=queue in SHARED_BY_KIND)


def share(queue: str) -> int:
    """How many threads a tenant gets when it is alone."""
    return int(settings.WORKER_THREADS[queue]) // 4


def run_in_turn(job_id: int) -> None:
    """Run the job if there is room for it, and then those that were waiting for this thread."""
    found = Job.objects.due().filter(pk=job_id).values_list("queue", "group", "kind").first()
    if found is None:
        return
    threads, first = pool(found[0]), Ticket(job_id, *found[1:])
    ticket = first if threads.enter(first) else None
    while ticket:
        try:
            runner.run_job(ticket.job_id)
        except Exception:
            # The thread must still be given back. The job stays due, and is published again.
            log.exception("A job could not be claimed")
        if ticket := threads.leave(ticket):
            close_old_connections()
