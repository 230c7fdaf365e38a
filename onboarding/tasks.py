"""Importing these modules declares their kinds of job."""

from onboarding import applying, creation, decisions, loads, mail, sync, variables  # noqa: F401
from onboarding.platform_check import checking  # noqa: F401
from portal.audit.trail import Actor
from portal.jobs import broker


def sync_tenants() -> None:
    sync.request_sync(Actor.system())


broker.every(15 * 60, sync_tenants)
