import random
from datetime import timedelta

import pytest
from django.utils import timezone

from onboarding.models import Attention, State, Tenant
from onboarding.services import decisions
from portal.audit.models import Event
from portal.core.errors import ServiceError
from portal.core.messages import render_message
from portal.jobs.models import Job
from tests.onboarding.helpers import synced
from tests.support.servers import free_port
from tests.support.work import drain, onboard, reload, request_tenant, step

pytestmark = [pytest.mark.django_db, pytest.mark.database]
CREATE, APPLY = "POST /tenants", "POST /tenant/templates/apply"
UNKNOWN = ["drop_before", "drop_after", "error_before", "error_after", "gateway_timeout", "html", "garbage"]
SECRETS = {"API_KEY": "s3cret", "CNPJ_EMPRESA": "1"}


@pytest.fixture(autouse=True)
def short_apply_timeout(settings):
    settings.HORUSBI_APPLY_TIMEOUT = 1


@pytest.mark.parametrize("fault", UNKNOWN)
def test_an_unknown_outcome_ends_in_one_tenant(sandbox, fault):
    sandbox.fault(CREATE, fault)

    tenant = onboard()

    assert [(each.external_id, each.status, each.applies) for each in sandbox.tenants()] == [("1042", "ready", 1)]
    assert tenant.state == State.PROVISIONED


def test_the_first_retry_comes_within_two_seconds_and_later_ones_back_off(sandbox):
    sandbox.fault(CREATE, "html", times=4)
    request_tenant()

    waits = [(step().due_at - timezone.now()).total_seconds() for _ in range(4)]

    assert waits[0] <= 1.5 and waits[3] > 4


def test_retry_after_is_honoured(sandbox):
    sandbox.fault(CREATE, "rate_limit", seconds=40)
    tenant = request_tenant()

    job = step()

    assert job.due_at - timezone.now() > timedelta(seconds=35)
    assert not reload(tenant).may_exist


@pytest.mark.parametrize("word", ["applying", None])
def test_a_replay_waits_while_the_first_call_is_still_applying(sandbox, word):
    sandbox.configure(apply_seconds=0.6, applying_status=word)
    sandbox.fault(CREATE, "gateway_timeout")
    tenant = request_tenant()

    while step() and reload(tenant).state == State.CREATING:
        pass

    assert (sandbox.tenants()[0].status, reload(tenant).state) == ("ready", State.PROVISIONED)


@pytest.mark.parametrize(("word", "state"), [(None, State.PROVISIONED), ("pronto", State.STALLED)])
def test_after_the_time_out_no_status_means_done_and_a_strange_one_goes_to_a_person(sandbox, word, state):
    sandbox.configure(done_status=word)
    sandbox.drop_next_answer(CREATE)
    tenant = request_tenant()
    step(), step()
    assert reload(tenant).state == State.CREATING

    drain()

    assert reload(tenant).state == state
    assert (word or "") in render_message(reload(tenant).problem)


def test_a_strange_status_can_be_accepted(sandbox, operator):
    sandbox.configure(done_status="pronto")
    sandbox.drop_next_answer(CREATE)
    tenant = onboard()

    decisions.accept(tenant, operator)

    assert reload(tenant).state == State.PROVISIONED


def test_a_replay_without_tokens_still_provisions_and_says_where_to_look(sandbox, admin_client):
    sandbox.configure(replay_returns_tokens=False)
    sandbox.drop_next_answer(CREATE)

    tenant = onboard()

    assert (tenant.state, tenant.token, tenant.agent.token) == (State.PROVISIONED, None, None)
    assert "HorusETL › Agentes" in admin_client.get(tenant.get_absolute_url()).text


@pytest.mark.parametrize("as_5xx", [False, True])
@pytest.mark.parametrize("tokens", [False, True])
def test_a_failed_apply_is_repaired_once(sandbox, as_5xx, tokens):
    sandbox.configure(failed_apply_as_5xx=as_5xx, replay_returns_tokens=tokens)

    tenant = onboard(template=67)

    assert (tenant.state, sandbox.tenants()[0].applies) == (State.PROVISIONED, 2)
    assert tenant.agent.token


@pytest.mark.parametrize("as_5xx", [False, True])
def test_a_failed_repair_waits_for_a_person_and_shows_the_step(sandbox, admin_client, as_5xx):
    sandbox.configure(failed_apply_as_5xx=as_5xx)

    tenant = onboard(template=66)

    assert (tenant.state, tenant.attention, len(sandbox.calls(APPLY))) == (State.INCOMPLETE, Attention.INCOMPLETE, 1)
    assert "dataflows" in admin_client.get(tenant.get_absolute_url()).text


@pytest.mark.parametrize(("fault", "state"), [("drop_after", State.PROVISIONED), ("drop_before", State.INCOMPLETE)])
def test_a_repair_whose_answer_is_lost_is_not_repeated(sandbox, fault, state):
    sandbox.fault(APPLY, fault)

    assert onboard(template=67).state == state
    assert len(sandbox.calls(APPLY)) == 1


def test_a_rate_limited_repair_is_sent_again(sandbox):
    sandbox.fault(APPLY, "rate_limit")

    assert onboard(template=67).state == State.PROVISIONED


@pytest.mark.parametrize(
    ("options", "unconfirmed"),
    [({}, False), ({"variables_survive_failure": False}, True), ({"omit_extras": True}, True)],
)
def test_after_a_repair_secrets_are_kept_unless_shown_to_have_survived(sandbox, shared_agent, options, unconfirmed):
    sandbox.configure(**options)
    sandbox.fault(CREATE, "fail_apply")

    tenant = onboard(template=11, variables=SECRETS, agent=shared_agent, first_load=True)

    assert (tenant.state, tenant.variables_unconfirmed) == (State.PROVISIONED, unconfirmed)
    assert tenant.variables.get(key="API_KEY").value == ("s3cret" if unconfirmed else None)
    assert sandbox.tenants()[0].loads == (0 if unconfirmed else 1)


@pytest.mark.parametrize("fault", [None, "drop_after"])
@pytest.mark.parametrize("name", ["Padaria Sol", "Outra"])
@pytest.mark.parametrize("status", ["ready", "failed"])
def test_a_tenant_that_existed_before_is_never_touched_or_called_a_success(sandbox, fault, name, status):
    before = sandbox.add_tenant(name, "1042", status=status)
    if fault:
        sandbox.fault(CREATE, fault)

    tenant = onboard(template=11, variables=SECRETS, first_load=True)

    assert (tenant.state, tenant.platform_id, tenant.token) == (State.CONFLICT, None, None)
    assert "were not applied" in render_message(tenant.problem)
    assert sandbox.tenants() == [before]


def test_an_answer_that_does_not_say_whether_it_created_goes_to_a_person(sandbox):
    sandbox.configure(omit_extras=True, reports_creation_time=False)
    sandbox.add_tenant("Padaria Sol", "1042")

    assert onboard().state == State.CONFLICT


def test_a_tenant_that_existed_before_can_be_adopted(sandbox, operator):
    theirs = sandbox.add_tenant("Outra", "1042")
    tenant = onboard(template=11, variables=SECRETS, first_load=True)

    decisions.adopt(tenant, operator)
    drain()

    tenant = reload(tenant)
    assert (tenant.state, tenant.name, tenant.token) == (State.ADOPTED, "Outra", sandbox.tenant_token(theirs.id))
    assert not tenant.variables.exists() and sandbox.tenants() == [theirs]


def test_or_another_id_can_be_chosen(sandbox):
    sandbox.add_tenant("Outra", "1042")

    tenant = onboard(external_id="1043", correcting=onboard())

    assert (tenant.state, len(sandbox.tenants())) == (State.PROVISIONED, 2)


def test_retries_are_bounded_and_can_be_started_again(sandbox, operator):
    sandbox.fault(CREATE, "drop_after", times=12)

    tenant = onboard()
    assert tenant.state == State.STALLED and "Gave up after 12 attempts" in render_message(tenant.problem)
    decisions.retry(tenant, operator)
    drain()

    assert (reload(tenant).state, len(sandbox.tenants())) == (State.PROVISIONED, 1)


def test_a_request_that_never_left_is_discarded_at_once(sandbox, settings, operator):
    settings.HORUSBI_API_URL = f"http://127.0.0.1:{free_port()}/v1"
    tenant = onboard(variables=SECRETS)
    job = tenant.jobs().get()
    assert (tenant.state, job.held) == (State.QUEUED, True)
    assert not any("Sent" in render_message(what) for _at, what in job.steps())

    decisions.discard(tenant, operator)

    assert reload(tenant).state == State.DISCARDED
    assert tenant.variables.get(key="API_KEY").value is None
    assert not Job.objects.active().exists()


@pytest.mark.parametrize(("fault", "state"), [("drop_before", State.DISCARDED), ("drop_after", State.STALLED)])
def test_a_request_that_may_have_arrived_is_discarded_only_if_nothing_was_created(sandbox, operator, fault, state):
    sandbox.fault(CREATE, fault, times=12)
    tenant = onboard()

    decisions.discard(tenant, operator)
    drain()

    assert reload(tenant).state == state
    assert not reload(tenant).discardable


@pytest.mark.parametrize("adopted", [False, True])
def test_the_next_customer_with_a_discarded_requests_id_gets_none_of_its_history(sandbox, operator, adopted):
    discarded = onboard(name="Acme")
    decisions.discard(discarded, operator)

    if adopted:
        sandbox.add_tenant("Padaria Sol", "1042")
        synced()
    else:
        onboard()

    tenant = Tenant.objects.get(external_id="1042")
    assert tenant.in_use and not tenant.jobs().filter(state="failed").exists()
    assert set(Event.objects.filter(tenant_id=tenant.pk).values_list("tenant_name", flat=True)) == {"Padaria Sol"}
    assert (reload(discarded).state, discarded.jobs().count()) == (State.DISCARDED, 1)


def test_the_external_id_is_fixed_after_a_refusal_that_may_have_left_a_tenant(sandbox):
    with pytest.raises(ServiceError, match="so it is fixed"):
        request_tenant(external_id="other", correcting=onboard(template=99))


def test_a_refusal_that_left_a_tenant_is_finished_by_the_correction_with_variables_unconfirmed(sandbox):
    sandbox.configure(refusal_leaves_tenant=True)

    tenant = onboard(template=11, variables=SECRETS, correcting=onboard(template=99))

    assert [(each.status, each.template_id) for each in sandbox.tenants()] == [("ready", 11)]
    assert (tenant.state, tenant.variables_unconfirmed) == (State.PROVISIONED, True)


def test_edits_made_after_the_tenant_was_created_are_not_called_applied(sandbox):
    sandbox.fault(CREATE, "drop_after", times=12)

    tenant = onboard(template=11, correcting=onboard(template=13))

    assert tenant.state == State.INCOMPLETE and "not confirmed" in render_message(tenant.problem)
    assert sandbox.tenants()[0].template_id == 13


def test_a_rejected_client_token_names_the_setting(sandbox):
    sandbox.fault(CREATE, "unauthorized")

    tenant = onboard()

    assert (tenant.state, tenant.problem_cause, tenant.may_exist) == (State.STALLED, "unauthorized", False)
    assert "HORUSBI_CLIENT_TOKEN" in render_message(tenant.problem)


def test_a_second_decision_does_not_cross_a_running_job(sandbox, operator):
    tenant = onboard(name="Acme")
    decisions.retry(tenant, operator)

    with pytest.raises(ServiceError, match="still working"):
        decisions.discard(tenant, operator)
    assert Job.objects.active().count() == 1


@pytest.mark.parametrize("seed", range(12))
def test_under_any_reading_and_any_faults_the_state_agrees_with_the_platform(sandbox, shared_agent, seed):
    draw = random.Random(seed)
    switches = ["extras_inside_data", "failed_apply_as_5xx", "replay_returns_tokens", "variables_survive_failure"]
    switches += ["refusal_leaves_tenant", "list_paged", "list_tokens", "echo_shared_token"]
    sandbox.configure(**{name: draw.random() < 0.5 for name in switches}, refusal_status=draw.choice([200, 400, 500]))
    odds = dict.fromkeys([*UNKNOWN, "rate_limit"], 0.04)
    routes = {CREATE: odds | {"fail_apply": 0.2}, APPLY: odds | {"fail_apply": 0.2}}
    sandbox.chaos(seed, routes | {"POST /tenant/etl-schedules/run": odds})
    for number in range(8):
        asked = {"template": draw.choice([11, 11, 13, 66, 67, 99]), "agent": draw.choice([None, shared_agent])}
        request_tenant(f"Cliente {number}", str(number), variables=SECRETS, first_load=True, **asked)

    drain()

    platform = {each.external_id: each for each in sandbox.tenants()}
    for tenant in Tenant.objects.all():
        theirs = platform.get(tenant.external_id)
        status = {State.PROVISIONED: {"ready"}, State.INCOMPLETE: {"failed"}, State.REJECTED: {None, "failed"}}
        assert (theirs and theirs.status) in status[tenant.state]
        assert theirs is None or (tenant.may_exist and theirs.applies <= 2 and theirs.loads <= 1)


@pytest.mark.parametrize("correction", [{"name": "Outro nome"}, {"domain": "bi.example"}, {"agent": "shared"}])
def test_a_correction_that_a_repair_cannot_carry_is_not_called_a_success(sandbox, shared_agent, correction):
    sandbox.configure(refusal_leaves_tenant=True)
    correction = {"agent": shared_agent} if "agent" in correction else correction

    tenant = onboard(correcting=onboard(template=99), **correction)

    assert (tenant.state, tenant.problem_cause) == (State.INCOMPLETE, "edited")
