"""The Celery app, on Redis or on a folder."""

import logging
import time
from collections.abc import Callable
from typing import Any

import kombu
from celery import Celery
from django.conf import settings

from portal.jobs.types import Queue

log = logging.getLogger(__name__)
RUN_JOB = "portal.run_job"
PAUSE_AFTER_FAILURE = 3

app = Celery("portal")
app.conf.update(
    task_ignore_result=True,
    task_publish_retry=False,
    task_queues=[kombu.Queue(name, kombu.Exchange(name), name) for name in Queue.values],
    task_default_queue=Queue.HOUSEKEEPING.value,
    worker_concurrency=sum(settings.WORKER_THREADS.values()),
    worker_enable_remote_control=False,
    worker_hijack_root_logger=False,
    worker_redirect_stdouts=False,
    # Or prefetch falls to 1 after a reconnect.
    worker_enable_prefetch_count_reduction=False,
    worker_cancel_long_running_tasks_on_connection_loss=False,
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    # The stock scheduler would keep a file in the working folder.
    beat_scheduler="celery.beat:Scheduler",
    beat_max_loop_interval=5,
    # Keep each thread's database connection between tasks.
    CELERY_DB_REUSE_MAX=1000,
)
options: dict[str, Any]
if settings.REDIS_URL:
    options = {"socket_timeout": 10, "socket_connect_timeout": 5, "socket_keepalive": True}
    options["global_keyprefix"] = "sandbox:" if settings.SANDBOX else ""
    app.conf.update(broker_url=settings.REDIS_URL, worker_prefetch_multiplier=1)
else:
    folder = settings.DATA_DIR / "broker"
    folder.mkdir(exist_ok=True)
    options = {"data_folder_in": folder, "control_folder": folder / "control", "polling_interval": 0.025}
    app.conf.update(
        broker_url="filesystem://localhost",
        broker_transport="portal.jobs.filesystem_transport:Transport",
        worker_prefetch_multiplier=0,
    )
app.conf.broker_transport_options = options

_paused_until = 0.0


def _connect() -> kombu.Connection:
    """A new connection that gives up within a second, so that a frozen Redis never holds a page."""
    impatient = {"socket_timeout": 1, "socket_connect_timeout": 1, "max_retries": 0}
    return app.connection_for_write(transport_options=options | impatient)


def publish(queue: str, job_ids: list[int]) -> bool:
    """Send the ids to the workers. A failure loses nothing: the workers republish whatever is due."""
    global _paused_until
    if time.monotonic() < _paused_until:
        return False
    try:
        with _connect() as connection:
            for job_id in job_ids:
                app.send_task(RUN_JOB, [job_id], queue=str(queue), connection=connection, ignore_result=True)
    except Exception as error:
        _paused_until = time.monotonic() + PAUSE_AFTER_FAILURE
        log.warning("The broker took no message (%s); the work waits in the database.", type(error).__name__)
        return False
    return True


def reachable() -> bool:
    try:
        with _connect() as connection:
            connection.default_channel.queue_declare(Queue.TENANTS.value)  # type: ignore[attr-defined]
    except Exception:
        return False
    return True


def every(seconds: int, work: Callable[[], object]) -> None:
    """Have beat run some short work on the housekeeping queue."""
    name = f"{work.__module__}.{work.__name__}"

    @app.task(name=name)
    def periodic() -> None:
        work()

    app.conf.beat_schedule[name] = {"task": name, "schedule": seconds, "options": {"expires": seconds}}
