"""Makes a Celery worker ours, however it was started: threads for each queue, a heartbeat, and republishing."""

import importlib
import logging
import os
import socket
import threading
import time
import warnings
from typing import Any

from celery import signals
from celery.beat import Scheduler, Service
from celery.exceptions import SecurityWarning
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import Error, connection
from django.utils import timezone

from portal.core import pooling
from portal.core.files import allow_many_open_files
from portal.crypto import keys
from portal.jobs import fairness, presence, queueing, runner
from portal.jobs.broker import app
from portal.jobs.models import Worker
from portal.jobs.signals import before_heartbeat, tick
from portal.jobs.types import Queue

log = logging.getLogger(__name__)
TICK_SECONDS = 0.5

# Django's checks would load every view into each worker.
os.environ["CELERY_SKIP_CHECKS"] = "1"


@signals.setup_logging.connect
def keep_our_logging(**kwargs: Any) -> None:
    """Celery leaves logging alone once this signal has a receiver."""


@signals.worker_init.connect
def set_up(sender: Any, **kwargs: Any) -> None:
    queues = list(app.amqp.queues.consume_from)
    if unknown := [queue for queue in queues if queue not in Queue.values]:
        raise SystemExit(f"Error: there is no queue {unknown[0]}. Choose from {', '.join(Queue.values)}.")
    # Always threads, whatever pool was asked for: jobs can share fairly, and hear of a stop, only within one process.
    sender.pool_cls, sender.concurrency = "threads", fairness.divide_threads(queues, limit=sender.concurrency)
    allow_many_open_files()
    pooling.pool_tasks()
    threading.Thread(target=_watch, daemon=True).start()


@signals.worker_shutting_down.connect
def wind_down(**kwargs: Any) -> None:
    runner.stopping.set()


@signals.worker_shutdown.connect
def remove_heartbeats(**kwargs: Any) -> None:
    Worker.objects.filter(name__in=map(_name, fairness.pools)).delete()


def preload() -> None:
    """Import before forking what every worker would otherwise import, and hold, on its own."""
    for module in ("apps.worker", "worker.components", "worker.consumer", "worker.strategy", "concurrency.thread"):
        importlib.import_module(f"celery.{module}")
    app.connection_for_read().get_transport_cls()
    app.finalize()


def work(queue: str) -> None:
    """Run a worker for one queue, without Celery's banner or its messages between workers."""
    warnings.simplefilter("ignore", SecurityWarning)
    silent = {"quiet": True, "without_mingle": True, "without_gossip": True, "without_heartbeat": True}
    app.Worker(hostname=_name(queue), queues=[queue], **silent).start()


def beat() -> None:
    Service(app, scheduler_cls=Scheduler).start()


def _name(queue: str) -> str:
    return f"{queue}@{socket.gethostname()}:{os.getpid()}"


def _watch() -> None:
    next_heartbeat = 0.0
    while not runner.stopping.is_set():
        try:
            if time.monotonic() >= next_heartbeat:
                next_heartbeat = time.monotonic() + settings.JOB_LEASE_SECONDS / 4
                _save_heartbeats()
            tick.send(Worker, queues=list(fairness.pools))
            for queue, pool in fairness.pools.items():
                # Only as many as we have idle threads for, so that a backlog never floods the broker.
                queueing.republish(queue, limit=pool.free, exclude=pool.at_their_share())
        except (Error, ImproperlyConfigured) as error:
            log.warning("The database or the key could not be read: %s", error)
            connection.close()
        time.sleep(TICK_SECONDS)


def _save_heartbeats() -> None:
    now, key = timezone.now(), keys.current_fingerprint()
    rows = [
        Worker(_name(queue), queue, threads=pool.threads, busy=pool.threads - pool.free, seen_at=now, key=key)
        for queue, pool in fairness.pools.items()
    ]
    # One row speaks for the process, or what is added would be counted once for each queue.
    before_heartbeat.send(Worker, worker=rows[0])
    for row in rows:
        row.save()
    presence.note_worker()
