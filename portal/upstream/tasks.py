"""What every worker does about the platform, beside its jobs."""

import threading
from datetime import timedelta
from typing import Any

from django.db import connection
from django.dispatch import receiver
from django.utils import timezone

from portal.jobs import broker, signals
from portal.jobs.models import Worker
from portal.upstream import jobs, outages, platform
from portal.upstream.models import Outage


@receiver(signals.tick)
def follow_outage(queues: list[str], **kwargs: Any) -> None:
    outage = outages.current()
    if outage and outages.claim_probe(outage):
        # A probe may hang for longer than a heartbeat can wait.
        threading.Thread(target=_probe, args=[outage], daemon=True).start()
    jobs.release_held(queues, outage)


def _probe(outage: Outage) -> None:
    try:
        outages.probe_again(outage)
    finally:
        connection.close()


@receiver(signals.before_heartbeat)
def report_latencies(worker: Worker, **kwargs: Any) -> None:
    for route, seconds in platform.recent_calls.copy():
        worker.latencies.setdefault(route, []).append(seconds and round(seconds, 3))


def forget_old_outages() -> None:
    Outage.objects.filter(ended_at__lt=timezone.now() - timedelta(days=90)).delete()


broker.every(600, forget_old_outages)
