"""Two different actions on one tenant, in two threads with their own connections. Either may win, but never both."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from onboarding.models import Load, State, Tenant, TenantJob
from onboarding.services import applying, decisions, loads, sync, tokens
from onboarding.services.tenant_requests import TemplateChoice
from portal.audit.models import Event
from portal.core.errors import ServiceError
from portal.horusbi import TemplateRef
from portal.jobs.runner import run_job
from tests.support.work import drain, onboard, reload, request_tenant

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.database]
CREATE, APPLY, LOAD = "POST /tenants", "POST /tenant/templates/apply", "POST /tenant/etl-schedules/run"


@pytest.fixture(params=["together", "left first", "right first"])
def race(request):
    """Run two actions, and return whether each went through.

    One that goes first stops before its first write until the other has had time to reach the same row.
    """
    leader = {"left first": 0, "right first": 1}.get(request.param)
    start, about_to_write = threading.Barrier(2), threading.Event()

    def pause_once(execute, sql, *args):
        if (
            sql.startswith(("INSERT", "UPDATE", "DELETE"))
            and 'jobs_job" SET' not in sql
            and not about_to_write.is_set()
        ):
            about_to_write.set()
            time.sleep(0.15)
        return execute(sql, *args)

    def run(index, action):
        start.wait()
        try:
            if index == leader:
                with connection.execute_wrapper(pause_once):
                    action()
            else:
                assert leader is None or about_to_write.wait(30)
                action()
            return True
        except ServiceError:
            return False
        finally:
            connection.close()

    def both(*actions):
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(run, (0, 1), actions))

    return both


def test_retry_against_discard(sandbox, operator, race):
    sandbox.fault(CREATE, "error_before", status=400)
    tenant = onboard(variables={"API_KEY": "s3cret"})
    assert tenant.state == State.REJECTED

    retried, discarded = race(lambda: decisions.retry(tenant, operator), lambda: decisions.discard(tenant, operator))
    drain()

    assert retried != discarded
    assert (reload(tenant).state, len(sandbox.tenants())) == (
        (State.PROVISIONED, 1) if retried else (State.DISCARDED, 0)
    )
    assert tenant.variables.get().value is None


def test_adopt_against_correct(sandbox, operator, race):
    sandbox.add_tenant("Outra", external_id="1042")
    tenant = onboard()
    assert tenant.state == State.CONFLICT

    adopted, corrected = race(
        lambda: decisions.adopt(tenant, operator),
        lambda: request_tenant(external_id="1043", correcting=tenant, actor=operator),
    )
    drain()

    assert adopted != corrected
    expected = (State.ADOPTED, "Outra", "1042", 1) if adopted else (State.PROVISIONED, "Padaria Sol", "1043", 2)
    assert (*Tenant.objects.values_list("state", "name", "external_id").get(), len(sandbox.tenants())) == expected


def test_apply_against_load(sandbox, operator, shared_agent, race):
    tenant = onboard(agent=shared_agent)

    applied, loaded = race(
        lambda: applying.request_apply(tenant, TemplateChoice(TemplateRef("13")), operator),
        lambda: loads.request_load(tenant, operator),
    )
    drain()

    assert applied != loaded
    assert (len(sandbox.calls(APPLY)), len(sandbox.calls(LOAD))) == (applied, loaded)
    assert reload(tenant).load == (Load.REQUESTED if loaded else Load.NONE)


def test_mark_installed_against_load(sandbox, operator, race):
    tenant = onboard(first_load=True)

    marked, _loaded = race(
        lambda: tokens.mark_installed(tenant, operator), lambda: loads.request_load(tenant, operator, confirmed=True)
    )
    drain()

    assert marked and reload(tenant).agent.installed_at
    assert tenant.jobs().filter(kind=TenantJob.LOAD).count() == len(sandbox.calls(LOAD)) == 1


def test_sync_against_accept(sandbox, operator, race):
    tenant = onboard()
    # As it is left by a failed apply that has since been repaired on the platform.
    Tenant.objects.update(
        state=State.INCOMPLETE, problem_cause="apply", platform_status="", provisioned_at=None, agent=None
    )
    provisioned = Event.objects.filter(action="tenant.provisioned")
    before, job = provisioned.count(), sync.request_sync(operator)

    _synced, accepted = race(lambda: run_job(job.pk), lambda: decisions.accept(tenant, operator))

    assert (reload(job).state, reload(tenant).state) == ("succeeded", State.PROVISIONED)
    assert provisioned.count() == before + 1
    assert Event.objects.filter(action="tenant.accepted").count() == accepted
