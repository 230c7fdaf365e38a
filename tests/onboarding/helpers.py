from onboarding.services import sync
from portal.audit.trail import Actor
from portal.core.messages import render_message
from portal.jobs.runner import run_in_process
from tests.support.work import reload


def synced():
    """Run a sync, and return its report or its error."""
    return render_message(run_in_process(sync.request_sync(Actor.system())).timeline[-1]["what"])


def page_of(client, tenant):
    return client.get(tenant.get_absolute_url()).text


def needs(tenant):
    return reload(tenant).needs
