"""Importing these modules declares their kinds of job."""

from django.utils import timezone

from filesrepo import deleting, refreshing, sharing, tombstones, uploads  # noqa: F401
from filesrepo.models import Link
from portal.audit.trail import Actor
from portal.jobs import broker


def refresh_files() -> None:
    refreshing.request_round(Actor.system())


def clear_up() -> None:
    Link.objects.filter(expires_at__lte=timezone.now()).delete()
    tombstones.clear_up()
    uploads.clear_up()


broker.every(int(refreshing.ROUND_EVERY.total_seconds()), refresh_files)
broker.every(600, clear_up)
