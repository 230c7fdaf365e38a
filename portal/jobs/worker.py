"""A Celery worker for one queue, with a thread that reports its heartbeat and republishes what is due."""

import importlib
import logging
import os
import socket
import threading
import time
import warnings
from collections import defaultdict
from typing import Any

from celery import signals
from celery.beat import Scheduler, Service
from celery.exceptions import SecurityWarning
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import Error, connection
from django.utils import timezone

from portal.crypto import keys
from portal.jobs import fairness, leases, presence, queueing, runner
from portal.jobs.broker import app
from portal.jobs.models import Worker
from portal.upstream import outages
from portal.upstream.models import Outage
from portal.upstream.platform import recent_calls

log = logging.getLogger(__name__)
TICK = 0.5


@signals.setup_logging.connect
def keep_our_logging(**kwargs: Any) -> None:
    """Celery leaves logging alone once this signal has a receiver."""


@signals.worker_shutting_down.connect
def wind_down(**kwargs: Any) -> None:
    runner.stopping.set()


def preload() -> None:
    """Import before forking what every worker would otherwise import, and hold, on its own."""
    # Django's checks would load every view into each worker.
    os.environ["CELERY_SKIP_CHECKS"] = "1"
    for module in ("apps.worker", "worker.components", "worker.consumer", "worker.strategy", "concurrency.thread"):
        importlib.import_module(f"celery.{module}")
    app.connection_for_read().get_transport_cls()
    app.finalize()


def work(queue: str) -> None:
    name = f"{queue}@{socket.gethostname()}:{os.getpid()}"
    threads = settings.WORKER_THREADS[queue]
    threading.Thread(target=_watch, args=(name, queue, threads), daemon=True).start()
    warnings.simplefilter("ignore", SecurityWarning)
    app.Worker(
        hostname=name,
        queues=[queue],
        pool_cls="threads",
        concurrency=threads,
        quiet=True,
        without_mingle=True,
        without_gossip=True,
        without_heartbeat=True,
    ).start()
    Worker.objects.filter(name=name).delete()


def beat() -> None:
    Service(app, scheduler_cls=Scheduler, max_interval=5).start()


def _watch(name: str, queue: str, threads: int) -> None:
    next_heartbeat = 0.0
    while not runner.stopping.is_set():
        try:
            busy = len(leases.held)
            if time.monotonic() >= next_heartbeat:
                next_heartbeat = time.monotonic() + settings.JOB_LEASE_SECONDS / 4
                Worker(name, queue, threads, busy, _latencies(), timezone.now(), keys.current_fingerprint()).save()
                presence.note_worker()
            outage = outages.current()
            if outage and outages.claim_probe(outage):
                # A probe may hang for longer than a heartbeat can wait.
                threading.Thread(target=_probe, args=[outage], daemon=True).start()
            queueing.release_held(queue, outage)
            # Only as many as we have idle threads for, so that a backlog never floods the broker.
            queueing.republish(queue, most=max(threads - busy, 0), leave_out=fairness.pool(queue).at_their_share())
        except (Error, ImproperlyConfigured) as error:
            log.warning("The database or the key could not be read: %s", error)
            connection.close()
        time.sleep(TICK)


def _probe(outage: Outage) -> None:
    try:
        outages.probe_again(outage)
    finally:
        connection.close()


def _latencies() -> dict[str, list[float | None]]:
    by_route = defaultdict(list)
    for route, seconds in recent_calls.copy():
        by_route[route].append(seconds and round(seconds, 3))
    return by_route
