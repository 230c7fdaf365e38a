"""This app's types of job, and its periodic tasks."""

from onboarding.platform_check import checking
from onboarding.services import applying, creation, decisions, loads, mail, sync, variables
from portal.audit.trail import Actor
from portal.jobs import broker
from portal.jobs.types import register

register(
    checking.CHECK,
    applying.APPLY,
    creation.CREATE,
    decisions.DISCARD,
    loads.LOAD,
    mail.TELL_OWNER,
    sync.SYNC,
    variables.READ,
    variables.CHANGE,
)


def sync_tenants() -> None:
    sync.request_sync(Actor.system())


broker.every(15 * 60, sync_tenants)
