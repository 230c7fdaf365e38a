"""This app's types of job, and its periodic tasks."""

from django.utils import timezone

from filesrepo import bulk, deletion, visibility
from filesrepo.mirror import pace, refreshing, tombstones
from filesrepo.models import Link
from filesrepo.rollout.action import PutFiles
from filesrepo.uploads import actions, jobs, staging
from onboarding.batches.rollouts import actions as rollout_actions
from portal.jobs import broker
from portal.jobs.types import register

register(
    bulk.WORK_THROUGH,
    deletion.DELETE,
    visibility.CHANGE,
    refreshing.REFRESH,
    refreshing.REFRESH_ALL,
    refreshing.REFRESH_DUE,
    jobs.UPLOAD_FILE,
    jobs.UPLOAD_TOGETHER,
)
rollout_actions.register(PutFiles())


def refresh_files() -> None:
    refreshing.request_due()


def clean_up() -> None:
    Link.objects.filter(expires_at__lte=timezone.now()).delete()
    tombstones.clean_up()
    bulk.clean_up()
    actions.clean_up()
    staging.clean_up()


broker.every(int(pace.ROUND_EVERY.total_seconds()), refresh_files)
broker.every(600, clean_up)
