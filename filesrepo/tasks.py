"""This app's types of job, and its periodic tasks."""

from django.utils import timezone

from filesrepo import deletion, links
from filesrepo.mirror import refreshing, tombstones
from filesrepo.models import Link
from filesrepo.uploads import services, transfer, upload_groups
from portal.audit.trail import Actor
from portal.jobs import broker
from portal.jobs.types import register

register(
    deletion.DELETE, links.VISIBILITY, refreshing.REFRESH, refreshing.ROUND, transfer.FORWARD, upload_groups.PARCEL
)


def refresh_files() -> None:
    refreshing.request_round(Actor.system())


def clear_up() -> None:
    Link.objects.filter(expires_at__lte=timezone.now()).delete()
    tombstones.clear_up()
    services.clear_up()


broker.every(int(refreshing.ROUND_EVERY.total_seconds()), refresh_files)
broker.every(600, clear_up)
