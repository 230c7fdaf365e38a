from onboarding import sync
from portal.audit.trail import Actor
from portal.core.phrases import say
from portal.jobs.running import run_here
from tests.support.work import reload


def synced():
    """Run a sync, and return its report or its error."""
    return say(run_here(sync.request_sync(Actor.system())).timeline[-1]["what"])


def page_of(client, tenant):
    return client.get(tenant.get_absolute_url()).text


def needs(tenant):
    return reload(tenant).needs
