import io

import pytest
from django.core.management import CommandError, call_command

from onboarding.models import Agent, State, Tenant
from tests.onboarding.helpers import synced
from tests.support.work import onboard, reload, request_tenant, step

pytestmark = [pytest.mark.django_db, pytest.mark.database]


@pytest.mark.parametrize("paged", [False, True])
def test_tenants_made_before_the_portal_are_adopted_once(sandbox, paged):
    sandbox.configure(list_paged=paged)
    for number in range(203 if paged else 3):
        sandbox.add_tenant(f"Antiga {number}", str(number) if number else None)

    synced(), synced()

    ours = {(t.platform_id, t.name, t.external_id, t.state, t.attention) for t in Tenant.objects.all()}
    assert ours == {(str(t.id), t.nome, t.external_id, State.ADOPTED, "") for t in sandbox.tenants()}
    assert Tenant.objects.count() == Agent.objects.filter(dedicated=True).count() == len(ours)


def test_drift_is_shown_until_acknowledged(sandbox, admin_client):
    tenant = onboard()
    sandbox.edit_tenant(tenant.platform_id, nome="Padaria Lua", dominio="bi.example")

    synced(), synced()

    drift = {"name": ["Padaria Sol", "Padaria Lua"], "domain": ["dataviz.horusbi.com.br", "bi.example"]}
    assert reload(tenant).remote_changes == drift
    assert "Changed on the platform" in admin_client.get(tenant.get_absolute_url()).text
    admin_client.post(f"/admin/onboarding/tenant/{tenant.pk}/drift/seen/")
    synced()
    assert reload(tenant).remote_changes == {}


def test_a_listing_without_tokens_overwrites_none(sandbox):
    tenant = onboard()
    sandbox.configure(list_tokens=False)
    sandbox.edit_tenant(tenant.platform_id, nome="Padaria Lua")

    synced()

    assert (reload(tenant).token, reload(tenant).agent.token) == (tenant.token, tenant.agent.token)


def test_tokens_that_a_replay_withheld_are_filled_in(sandbox):
    sandbox.configure(replay_returns_tokens=False)
    sandbox.drop_next_answer("POST /tenants")
    tenant = onboard()

    synced()

    [theirs] = sandbox.tenants()
    assert reload(tenant).token == sandbox.tenant_token(theirs.id)
    assert Agent.objects.get().token == sandbox.agent_token(theirs.agent_id)


def test_a_tenant_with_an_open_request_is_left_alone(sandbox):
    sandbox.drop_next_answer("POST /tenants")
    tenant = request_tenant()
    step()

    synced()

    assert list(Tenant.objects.values_list("pk", "state", "platform_id")) == [(tenant.pk, State.CREATING, None)]


def test_a_tenant_missing_from_the_listing_is_flagged_and_kept(sandbox):
    tenant = onboard()
    sandbox.reset()

    synced()

    assert (reload(tenant).state, list(reload(tenant).remote_changes)) == (State.PROVISIONED, ["listed"])


def test_a_repair_and_variables_done_in_hec_are_noticed(sandbox):
    broken, partial = onboard(template=66), onboard("Outra", "2", template=12)
    sandbox.edit_tenant(broken.platform_id, status="ready")
    sandbox.edit_tenant(partial.platform_id, variables={"DB_HOST": "erp"})

    synced()

    assert reload(broken).state == State.PROVISIONED
    assert reload(partial).empty_variables == ["DB_USER", "DB_PASSWORD"]


def test_a_dedicated_agent_registered_as_shared_stops_being_offered(sandbox):
    theirs = sandbox.add_tenant("Antiga")
    Agent.objects.create(name="Por engano", token=sandbox.agent_token(theirs.agent_id))

    synced()

    assert not Agent.objects.shared().exists()


def test_the_command_reports_what_it_did_or_why_not(sandbox):
    sandbox.add_tenant("Antiga")
    output = io.StringIO()

    call_command("sync", stdout=output)
    assert "Adopted: 1" in output.getvalue()
    sandbox.fault("GET /tenants", "unauthorized")
    with pytest.raises(CommandError, match="HORUSBI_CLIENT_TOKEN"):
        call_command("sync", stdout=output)


@pytest.fixture
def tokenless(sandbox):
    sandbox.configure(list_tokens=False)
    theirs = sandbox.add_tenant("Antiga")
    sandbox.add_file(theirs.id, "balanço.pdf")
    synced()
    return Tenant.objects.get(platform_id=theirs.id)


def test_a_typed_tenant_token_is_saved_only_after_its_files_were_shown(sandbox, tokenless, admin_client):
    url, token = f"/admin/onboarding/tenant/{tokenless.pk}/token/", sandbox.tenant_token(tokenless.platform_id)

    preview = admin_client.post(url, {"token": token})
    assert "balanço.pdf" in preview.text and token not in preview.text and reload(tokenless).token is None
    admin_client.post(url, {"draft": preview.context["draft_id"]})

    assert reload(tokenless).token == token


def test_a_wrong_malformed_or_other_tenants_token_is_refused(sandbox, tokenless, admin_client):
    url = f"/admin/onboarding/tenant/{tokenless.pk}/token/"
    cases = {"nonsense": "does not accept", "two words": "no spaces", onboard().token: "Tenant Token of “Padaria Sol”"}

    for token, message in cases.items():
        page = admin_client.post(url, {"token": token}).text
        assert message in page and token not in page


def test_a_warning_that_was_stored_without_a_code_is_no_change(sandbox):
    sandbox.add_tenant("Matriz", external_id="1")
    sandbox.fault("GET /tenants", "edit", edits={"data.0.dominio": []}, times=2)
    synced()
    tenant = Tenant.objects.get()
    assert [warning.pop("code") for warning in tenant.answer_warnings] == ["answer_fields_unreadable"]
    tenant.save()

    assert "Changed: 0" in synced()
