"""Whose tenant a replay returns, when the database has gone back in time or the clocks disagree."""

from contextlib import contextmanager

import pytest
from django.db import transaction

from onboarding import loads
from onboarding.models import Load, Need, State
from tests.support.work import drain, onboard, reload, request_tenant

pytestmark = [pytest.mark.django_db, pytest.mark.database]
FULL = {"API_KEY": "s3cret", "CNPJ_EMPRESA": "1"}


@pytest.fixture
def lost_future(clock, sandbox):
    """What happens in the block reaches the platform. Then a snapshot from before it is restored, hours later."""

    @contextmanager
    def block():
        clock.advance(1)
        with transaction.atomic():
            yield
            transaction.set_rollback(True)
        clock.advance(3 * 3600, workers=False)
        sandbox.advance_clock(3 * 3600)

    return block


def test_a_request_that_was_open_ends_provisioned_with_nothing_done_twice(sandbox, shared_agent, lost_future):
    tenant = request_tenant(template=11, variables=FULL, agent=shared_agent, first_load=True)
    with lost_future():
        drain()

    drain()

    assert (reload(tenant).state, reload(tenant).needs) == (State.PROVISIONED, [Need.LOAD_UNKNOWN])
    assert [(each.applies, each.loads) for each in sandbox.tenants()] == [(1, 1)]


def test_one_that_had_not_been_sent_is_repaired_and_loaded_as_usual(sandbox, shared_agent, lost_future):
    tenant = request_tenant(template=67, agent=shared_agent, first_load=True)
    with lost_future():
        pass

    drain()

    assert (reload(tenant).state, reload(tenant).load) == (State.PROVISIONED, Load.REQUESTED)


def test_its_repair_is_not_repeated(sandbox, lost_future):
    tenant = request_tenant(template=66)
    with lost_future():
        drain()

    drain()

    assert (reload(tenant).state, sandbox.tenants()[0].applies) == (State.INCOMPLETE, 2)


def test_variables_that_a_forgotten_repair_lost_are_noticed(sandbox, shared_agent, lost_future):
    sandbox.configure(variables_survive_failure=False)
    tenant = request_tenant(template=67, variables=FULL, agent=shared_agent)
    with lost_future():
        drain()

    drain()

    assert reload(tenant).needs == [Need.VARIABLES_UNCONFIRMED]


def test_a_tenant_that_really_existed_before_is_still_a_conflict(sandbox, lost_future):
    sandbox.add_tenant("Padaria Sol", "1042")
    tenant = request_tenant()
    with lost_future():
        drain()

    drain()

    assert reload(tenant).state == State.CONFLICT


def test_a_load_that_was_queued_is_unknown_rather_than_not_started(sandbox, shared_agent, operator, lost_future):
    tenant = onboard(agent=shared_agent)
    loads.request_load(tenant, operator)
    with lost_future():
        drain()

    drain()

    assert (reload(tenant).load, sandbox.tenants()[0].loads) == (Load.UNKNOWN, 1)


@pytest.mark.parametrize("ahead", [45, 7200, -45, -3 * 86400])
@pytest.mark.parametrize(("existed", "state"), [(False, State.PROVISIONED), (True, State.CONFLICT)])
def test_a_wrong_clock_does_not_change_whose_tenant_it_is(sandbox, clock, ahead, existed, state):
    clock.advance(ahead)
    if existed:
        sandbox.add_tenant("Padaria Sol", "1042")
    sandbox.drop_next_answer("POST /tenants")

    assert onboard().state == state
