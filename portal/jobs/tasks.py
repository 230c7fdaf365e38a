from datetime import timedelta

from django.contrib.sessions.backends.db import SessionStore
from django.utils import timezone

from portal.crypto.models import Draft
from portal.jobs import broker
from portal.jobs.models import Job, Worker
from portal.jobs.types import Queue


def forget_what_expired() -> None:
    now = timezone.now()
    Draft.objects.filter(expires_at__lte=now).delete()
    Worker.objects.filter(seen_at__lt=now - timedelta(hours=1)).delete()
    Job.objects.filter(queue=Queue.HOUSEKEEPING, requester=None, finished_at__lt=now - timedelta(days=7)).delete()
    SessionStore.clear_expired()


broker.every(600, forget_what_expired)
