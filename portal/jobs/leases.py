"""Keeps the leases of this process's running jobs fresh, from one thread."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from uuid import UUID

from django.conf import settings
from django.db import Error, connection
from django.utils import timezone

from portal.jobs.models import Job

log = logging.getLogger(__name__)

# Job id and lease -> set once the lease is lost.
_held: dict[tuple[int, UUID | None], threading.Event] = {}
_lock = threading.Lock()
_renewer: threading.Thread | None = None


def new_expiry() -> datetime:
    return timezone.now() + timedelta(seconds=settings.JOB_LEASE_SECONDS)


@contextmanager
def holding(job: Job) -> Iterator[threading.Event]:
    global _renewer
    if connection.in_atomic_block:
        # The renewer's connection cannot see an uncommitted claim, and would take the lease for lost.
        yield threading.Event()
        return
    key = (job.pk, job.lease)
    with _lock:
        _held[key] = threading.Event()
        if _renewer is None or not _renewer.is_alive():
            _renewer = threading.Thread(target=_renew_forever, daemon=True, name="leases")
            _renewer.start()
    try:
        yield _held[key]
    finally:
        del _held[key]


def _renew_forever() -> None:
    while True:
        time.sleep(settings.JOB_LEASE_SECONDS / 8)
        try:
            for (job_id, lease), lost in _held.copy().items():
                if not Job.objects.filter(pk=job_id, lease=lease).update(due_at=new_expiry()):
                    lost.set()
        except Error as error:
            log.warning("Leases could not be renewed: %s", error)
            connection.close()
        if not _held:
            connection.close()
