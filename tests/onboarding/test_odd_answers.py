"""One oddity in an answer costs that field or that record, is shown, and never changes who a tenant is."""

import random

import pytest

from onboarding.models import Agent, Load, Need, State, Tenant
from onboarding.services import applying, decisions, loads, tokens
from onboarding.services.tenant_requests import TemplateChoice
from portal.core.errors import ServiceError
from portal.core.messages import render_message
from portal.horusbi import TemplateRef
from tests.onboarding.helpers import needs, page_of, synced
from tests.support.work import drain, onboard, reload, request_tenant, step

pytestmark = [pytest.mark.django_db, pytest.mark.database]
CREATE, LIST = "POST /tenants", "GET /tenants"
APPLY, RUN = "POST /tenant/templates/apply", "POST /tenant/etl-schedules/run"


@pytest.fixture(autouse=True)
def short_apply_timeout(settings):
    settings.HORUSBI_APPLY_TIMEOUT = 0.5


def identity(tenant):
    tenant = reload(tenant)
    return tenant.platform_id, tenant.external_id, tenant.token, tenant.platform_agent_id, tenant.agent.token


def apply(tenant, actor, template="13"):
    applying.request_apply(tenant, TemplateChoice(TemplateRef(template)), actor)
    drain()


@pytest.mark.parametrize("same_id", [False, True])
def test_an_apply_answered_with_the_template_changes_neither_id_nor_name(sandbox, operator, same_id):
    tenant = onboard()
    before, data = identity(tenant), {"id": int(tenant.platform_id) + (not same_id), "nome": "Template Varejo"}
    sandbox.fault(APPLY, "answer_after", body={"status": "success", "data": data})

    apply(tenant, operator)

    assert (identity(tenant), reload(tenant).platform_name) == (before, "Padaria Sol")


def test_a_replay_with_another_id_stops_for_a_person(sandbox, settings):
    settings.HORUSBI_APPLY_TIMEOUT = 30
    sandbox.fault(CREATE, "edit", edits={"data.status": {}})
    sandbox.fault(CREATE, "edit", edits={"data.id": 999})

    tenant = onboard()

    assert (tenant.platform_id, tenant.needs) == (str(sandbox.tenants()[0].id), [Need.STALLED, Need.NEW_ID])


def test_a_create_answered_with_another_tenants_id_is_asked_again(sandbox):
    other = onboard("Outra", "2")
    sandbox.fault(CREATE, "edit", edits={"data.id": other.platform_id})

    assert onboard().platform_id == str(sandbox.tenants()[1].id)


@pytest.mark.parametrize("times", [1, 3])
def test_a_replay_that_names_no_tenant_is_asked_again_rather_than_called_a_conflict(sandbox, times):
    other = onboard("Outra", "2")
    sandbox.drop_next_answer(CREATE)
    sandbox.fault(CREATE, "edit", edits={"data": {"id": int(other.platform_id)}}, times=times)

    assert onboard().state == State.PROVISIONED


def test_a_replay_with_a_null_creation_time_does_not_make_an_older_tenant_ours(sandbox):
    sandbox.add_tenant("Padaria Sol", "1042")
    sandbox.drop_next_answer(CREATE)
    sandbox.fault(CREATE, "edit", edits={"data.criado_em": None})

    assert onboard().state == State.CONFLICT


def test_a_failed_apply_whose_answer_has_no_status_is_not_called_a_success(sandbox, shared_agent, operator):
    sandbox.fault("POST /tenant/templates/apply", "edit", edits={"data": None}, times=2)

    tenant = onboard(template=66, agent=shared_agent, first_load=True)
    assert tenant.state == State.INCOMPLETE
    applying.request_apply(tenant, TemplateChoice(TemplateRef("66")), operator)
    drain()

    assert (reload(tenant).state, sandbox.tenants()[0].applies, sandbox.tenants()[0].loads) == (State.INCOMPLETE, 3, 0)


@pytest.mark.parametrize("template", [66, 67])
def test_a_platform_with_no_word_for_done_still_ends_a_failure(sandbox, operator, settings, template):
    settings.HORUSBI_APPLY_TIMEOUT = 0.2
    sandbox.configure(done_status=None)
    tenant = onboard(template=template)
    if not tenant.in_use:
        applying.request_apply(tenant, TemplateChoice(TemplateRef("13")), operator)
        drain()

    assert (reload(tenant).state, reload(tenant).apply_failed) == (State.PROVISIONED, False)


def test_only_a_person_accepts_the_id_of_a_tenant_made_again(sandbox, admin_client):
    tenant = onboard()
    before = identity(tenant)
    sandbox.edit_tenant(tenant.platform_id, external_id=None)
    again = sandbox.add_tenant("Padaria Nova", "1042")
    sandbox.fault(LIST, "edit", edits={"data.0": {}})

    synced()
    assert (identity(tenant), needs(tenant)[0]) == (before, Need.NEW_ID)
    url = f"/admin/onboarding/tenant/{tenant.pk}/id/accept/"
    question = admin_client.get(url)
    assert "Padaria Nova" in question.text and sandbox.tenant_token(again.id) not in question.text
    admin_client.post(url, {"shown": question.context["version"]})

    new_tokens = sandbox.tenant_token(again.id), sandbox.agent_token(again.agent_id)
    assert identity(tenant) == (str(again.id), "1042", new_tokens[0], str(again.agent_id), new_tokens[1])
    assert Need.NEW_ID not in needs(tenant)


@pytest.mark.parametrize("field", ["id", "external_id", "agent.id"])
def test_a_new_id_that_the_next_listing_does_not_repeat_is_withdrawn(sandbox, field):
    tenant = onboard()
    before = identity(tenant)
    sandbox.fault(LIST, "edit", edits={f"data.0.{field}": 999})

    synced()
    assert (identity(tenant), needs(tenant)[0], Tenant.objects.count()) == (before, Need.NEW_ID, 1)
    synced()

    assert (identity(tenant), needs(tenant)) == (before, [Need.INSTALL_AGENT])


def test_masked_tokens_replace_none_and_are_not_stored(sandbox):
    tenant = onboard()
    before = identity(tenant)
    sandbox.add_tenant("Antiga", "2")
    sandbox.configure(mask_listed_tokens=True)

    assert "masked fields" in synced()

    adopted = Tenant.objects.get(external_id="2")
    assert (identity(tenant), adopted.token, adopted.agent.token) == (before, None, None)
    assert adopted.needs == [Need.NO_TOKEN]
    assert "Changed: 0" in synced()


@pytest.mark.parametrize("field", ["token", "agent.token"])
def test_a_listed_token_does_not_replace_one_that_was_not_rejected(sandbox, field):
    tenant = onboard()
    before = identity(tenant)
    sandbox.fault(LIST, "edit", edits={f"data.0.{field}": "a-whole-but-wrong-token"}, times=2)

    synced()

    assert identity(tenant) == before and "Changed: 0" in synced()


@pytest.mark.parametrize("listed_works", [False, True])
def test_a_rejected_tenant_token_gives_way_to_a_listed_one_that_works(sandbox, operator, listed_works):
    tenant = onboard()
    tokens.enter_tenant_token(tenant, "a-revoked-token", operator)
    if not listed_works:
        sandbox.fault(LIST, "edit", edits={"data.0.token": "no-better-token"})

    synced()

    assert reload(tenant).token == (tenant.token if listed_works else "a-revoked-token")


@pytest.mark.parametrize("held", ["none", "rejected"])
def test_another_tenants_tokens_are_never_taken(sandbox, operator, admin_client, held):
    other = onboard("Outra", "2")
    sandbox.configure(replay_returns_tokens=False)
    sandbox.drop_next_answer(CREATE)
    tenant = onboard()
    if held == "rejected":
        tokens.enter_tenant_token(tenant, "a-revoked-token", operator)
    before = identity(other), identity(tenant)
    edits = {"data.1.token": other.token, "data.1.agent.token": other.agent.token}
    sandbox.fault(LIST, "edit", edits=edits, remove=["data.0.token", "data.0.agent.token"])

    synced()

    assert (identity(other), identity(tenant)) == before
    assert "belongs to another" in page_of(admin_client, tenant)


def test_one_token_listed_for_two_new_tenants_goes_to_neither(sandbox):
    first = sandbox.add_tenant("Uma", "1")
    sandbox.add_tenant("Outra", "2")
    sandbox.fault(LIST, "edit", edits={"data.*.token": sandbox.tenant_token(first.id)})

    synced()

    assert [tenant.token for tenant in Tenant.objects.all()] == [None, None]


@pytest.mark.parametrize("path", ["variaveisVazias", "agent.id", "agent.dedicado", "data.nome"])
def test_an_odd_field_of_a_create_answer_is_shown_and_the_tokens_are_kept(sandbox, admin_client, path):
    sandbox.configure(replay_returns_tokens=False)
    sandbox.fault(CREATE, "edit", edits={path: {"odd": 1}})

    tenant = onboard(template=11)

    [theirs] = sandbox.tenants()
    assert (tenant.token, tenant.agent.token) == (sandbox.tenant_token(theirs.id), sandbox.agent_token(theirs.agent_id))
    assert f"and so ignored: {path.removeprefix('data.')}." in page_of(admin_client, tenant)


@pytest.mark.parametrize("status", [None, {}])
def test_a_spoilt_status_does_not_hide_a_failed_apply(sandbox, status):
    sandbox.fault(CREATE, "edit", edits={"data.status": status})

    assert onboard(template=66).state == State.INCOMPLETE


@pytest.mark.parametrize("name", [None, "a\0b", "\ud800", "x" * 300], ids=["null", "nul", "surrogate", "long"])
def test_a_tenant_with_an_odd_name_is_adopted_and_named_later(sandbox, name):
    sandbox.add_tenant("Estranha", "1"), sandbox.add_tenant("Normal", "2")
    sandbox.fault(LIST, "edit", edits={"data.0.nome": name})

    report = synced()
    assert "Adopted: 2" in report and "which their pages name: 1 (1)" in report
    synced()

    tenant = Tenant.objects.get(external_id="1")
    assert (tenant.name, tenant.answer_warnings, tenant.remote_changes) == ("Estranha", [], {})


def test_a_row_with_an_unreadable_id_is_reported_and_calls_nobody_missing(sandbox):
    tenant = onboard()
    sandbox.add_tenant("Normal", "2")
    sandbox.fault(LIST, "edit", edits={"data.0.id": "9" * 300})

    report = synced()

    assert "Adopted: 1" in report and "id is unreadable: 1" in report and reload(tenant).remote_changes == {}


@pytest.mark.parametrize("known", [False, True])
def test_a_second_tenant_with_one_external_id_is_reported(sandbox, admin_client, known):
    first = sandbox.add_tenant("Primeira", "1")
    if known:
        synced()
    sandbox.add_tenant("Segunda", "2")
    sandbox.fault(LIST, "edit", edits={"data.1.external_id": "1"})

    assert "“Segunda”" in synced()

    tenant = Tenant.objects.get()
    assert (tenant.platform_id, tenant.needs) == (str(first.id), []) and "“Segunda”" in page_of(admin_client, tenant)


def test_a_listing_without_status_keeps_a_known_failure(sandbox, operator):
    tenant = onboard(template=66)
    sandbox.fault(LIST, "edit", remove=["data.*.status", "data.*.statusDetail"], edits={"data.0.nome": "Outro nome"})

    synced()

    assert (reload(tenant).apply_failed, reload(tenant).failed_step) == (True, "dataflows")
    with pytest.raises(ServiceError):
        decisions.accept(tenant, operator)


def test_a_load_answered_without_data_was_requested(sandbox, shared_agent):
    sandbox.fault(RUN, "answer_after", body={"status": "success"})

    assert onboard(agent=shared_agent, first_load=True).load == Load.REQUESTED


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [(400, "Nome do Tenant indisponível para uso", "name"), (401, "Token inválido!", "agent")],
)
def test_a_refusal_is_known_by_its_message(sandbox, shared_agent, status, message, kind):
    sandbox.fault(CREATE, "answer_before", status=status, body={"message": message})

    tenant = onboard(agent=shared_agent)

    assert (tenant.state, tenant.problem_cause, len(sandbox.calls(CREATE))) == (State.REJECTED, kind, 1)


def test_what_looks_like_a_secret_in_a_refusal_reaches_no_page(sandbox, admin_client):
    message = 'Falha em postgres://etl:hunter22@db, {"password": "hunter33"}'
    sandbox.fault(CREATE, "answer_before", status=400, body={"message": message})

    page = page_of(admin_client, onboard())

    assert "Falha em" in page and "hunter" not in page


@pytest.mark.parametrize("between", ["a sync", "nothing"])
def test_the_word_for_done_is_learned_from_a_good_creation(sandbox, settings, between):
    settings.HORUSBI_APPLY_TIMEOUT = 180
    sandbox.configure(done_status="pronto")
    onboard("Primeira", "1")
    if between == "a sync":
        synced()
    sandbox.drop_next_answer(CREATE)
    tenant = request_tenant()

    step(), step()

    assert reload(tenant).state == State.PROVISIONED


def test_a_word_that_a_later_read_does_not_show_is_not_learned(sandbox):
    sandbox.fault(CREATE, "edit", edits={"data.status": "preparando"})
    onboard("Primeira", "1")
    sandbox.drop_next_answer(CREATE)
    sandbox.fault(CREATE, "edit", edits={"data.status": "preparando"}, times=1000)

    assert onboard().state == State.STALLED


@pytest.mark.parametrize("route", [CREATE, APPLY, RUN, LIST])
def test_a_redirect_stops_at_once_and_names_the_setting(sandbox, operator, admin_client, route):
    tenant = None if route == CREATE else onboard()
    sandbox.fault(route, "redirect", times=5)

    if route == CREATE:
        tenant = onboard()
    elif route == APPLY:
        apply(tenant, operator)
    elif route == RUN:
        loads.request_load(tenant, operator, confirmed=True)
        drain()

    shown = synced() if route == LIST else admin_client.get("/admin/").text
    assert "HORUSBI_API_URL" in shown and len(sandbox.calls(route)) == 1


@pytest.mark.parametrize("seed", range(8))
def test_no_odd_answer_changes_an_identity_or_loses_a_good_token(sandbox, operator, seed):
    draw = random.Random(seed)
    sandbox.configure(list_paged=draw.random() < 0.5, extras_inside_data=draw.random() < 0.5)
    sandbox.chaos(seed, {route: {"odd": 0.8} for route in (CREATE, APPLY, LIST)})
    tenants = [onboard(f"Cliente {n}", str(n), template=draw.choice([11, 13, 67])) for n in range(3)]
    truth = {
        t.external_id: (str(t.id), sandbox.tenant_token(t.id), str(t.agent_id), sandbox.agent_token(t.agent_id))
        for t in sandbox.tenants()
    }
    known = {tenant.pk: set() for tenant in tenants}

    for _ in range(12):
        for tenant in Tenant.objects.all():
            held = (tenant.platform_id, tenant.token, tenant.platform_agent_id, tenant.agent and tenant.agent.token)
            present = {value for value in held if value}
            assert tenant.state == State.PROVISIONED, render_message(tenant.problem)
            assert known[tenant.pk] <= present <= set(truth[tenant.external_id])
            known[tenant.pk] = present
        tenant = reload(draw.choice(tenants))
        if tenant.token and draw.random() < 0.25:
            apply(tenant, operator)
        else:
            assert "error of its own" not in synced()

    assert len(truth) == Tenant.objects.count() == Agent.objects.filter(tenants__isnull=False).count() == 3


def test_the_shared_agent_that_was_asked_for_never_becomes_the_tenants_own(sandbox, shared_agent):
    sandbox.configure(echo_shared_token=True)
    sandbox.fault(CREATE, "edit", edits={"agent.dedicado": True})

    tenant = onboard(agent=shared_agent)

    assert not reload(shared_agent).dedicated
    assert tenant.answer_warnings and not (tenant.agent.dedicated and tenant.agent.token)
