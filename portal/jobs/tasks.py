from datetime import timedelta

from django.contrib.sessions.backends.db import SessionStore
from django.db import close_old_connections
from django.utils import timezone

from portal.crypto.models import Draft
from portal.jobs import broker, fairness
from portal.jobs.models import Job, Worker
from portal.upstream.models import Outage


@broker.app.task(name=broker.RUN_JOB)
def run_job(job_id: int) -> None:
    close_old_connections()
    fairness.run_in_turn(job_id)


def forget_what_expired() -> None:
    now = timezone.now()
    Draft.objects.filter(expires_at__lte=now).delete()
    Worker.objects.filter(seen_at__lt=now - timedelta(hours=1)).delete()
    Job.objects.filter(queue="housekeeping", requester=None, finished_at__lt=now - timedelta(days=7)).delete()
    Outage.objects.filter(ended_at__lt=now - timedelta(days=90)).delete()
    SessionStore.clear_expired()


broker.every(600, forget_what_expired)
