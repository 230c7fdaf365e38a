import hashlib

import pytest
from django.core import mail
from django.utils import translation

from onboarding.models import Attention, Load, State
from onboarding.services import applying, loads, tokens, variables
from onboarding.services.needs import steps
from onboarding.services.tenant_requests import TemplateChoice
from onboarding.services.timeline import timeline
from onboarding.services.validation import VariableInput
from portal.core.errors import ServiceError
from portal.core.messages import render_message
from portal.horusbi import TemplateRef
from tests.support.work import drain, onboard, reload

pytestmark = [pytest.mark.django_db, pytest.mark.database]
RUN, APPLY, PUT = "POST /tenant/etl-schedules/run", "POST /tenant/templates/apply", "PUT /tenants"
FULL = {"API_KEY": "s3cret", "CNPJ_EMPRESA": "1"}


def digest(text):
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"


def change(tenant, actor, *values, removed=()):
    variables.request_change(tenant, list(values), list(removed), actor)
    drain()
    return render_message(tenant.jobs().filter(kind="change_variables").latest("pk").error)


def test_with_a_shared_agent_the_first_load_follows_at_once(sandbox, shared_agent):
    tenant = onboard(agent=shared_agent, first_load=True)

    assert (tenant.load, tenant.attention, sandbox.tenants()[0].loads) == (Load.REQUESTED, "", 1)


def test_the_timeline_has_the_first_load_after_the_provisioning(sandbox, shared_agent):
    oldest_first = [entry.text for entry in reversed(timeline(onboard(agent=shared_agent, first_load=True)))]

    assert oldest_first.index("The tenant is provisioned.") < oldest_first.index("Request a load")


def test_with_a_dedicated_agent_it_follows_the_mark_as_installed_once(sandbox, operator):
    tenant = onboard(first_load=True)
    assert (tenant.attention, sandbox.tenants()[0].loads) == (Attention.AGENT, 0)
    sandbox.install_agent(sandbox.tenants()[0].agent_id)

    for _ in range(2):
        tokens.mark_installed(tenant, operator)
        drain()

    assert (reload(tenant).load, sandbox.tenants()[0].loads) == (Load.REQUESTED, 1)
    assert reload(tenant).agent.installed_by == operator.user


def test_agent_offline_is_explained(sandbox, operator):
    tenant = onboard(first_load=True)

    tokens.mark_installed(tenant, operator)
    drain()

    assert reload(tenant).load == Load.OFFLINE
    assert "AGENT_OFFLINE" in steps(reload(tenant))[0].text


def test_an_empty_required_variable_holds_the_load_until_it_is_filled_in(sandbox, shared_agent, retail, operator):
    tenant = onboard(template=retail, agent=shared_agent, variables=FULL | {"API_KEY": ""}, first_load=True)
    assert (tenant.missing_required, tenant.attention, sandbox.calls(RUN)) == (["API_KEY"], Attention.VARIABLES, [])

    assert change(tenant, operator, VariableInput("API_KEY", "now", True)) == ""

    assert (reload(tenant).load, sandbox.tenants()[0].loads) == (Load.REQUESTED, 1)


def test_merely_reading_the_variables_changes_nothing(sandbox, shared_agent, retail, operator):
    tenant = onboard(template=retail, agent=shared_agent, variables={"API_KEY": "", "NOTE": ""}, first_load=True)

    for _ in range(2):
        variables.request_read(tenant, operator)
        drain()

    assert (reload(tenant).missing_required, reload(tenant).empty_variables) == (["API_KEY"], ["CNPJ_EMPRESA"])
    assert sandbox.calls(RUN) == []


def test_the_button_overrides_a_hold_only_after_a_confirmation(sandbox, shared_agent, retail, admin_client):
    tenant = onboard(template=retail, agent=shared_agent, first_load=True)
    url = f"/admin/onboarding/tenant/{tenant.pk}/load/"

    assert "Required variables are empty: API_KEY" in admin_client.post(url).text
    drain()
    assert sandbox.calls(RUN) == []
    admin_client.post(url, {"confirmed": "1"})
    drain()

    assert sandbox.tenants()[0].loads == 1


@pytest.mark.parametrize(
    ("fault", "load", "calls"),
    [("drop_after", Load.UNKNOWN, 1), ("html", Load.UNKNOWN, 1), ("rate_limit", Load.REQUESTED, 2)],
)
def test_a_load_is_repeated_only_if_it_certainly_did_not_start(sandbox, shared_agent, fault, load, calls):
    sandbox.fault(RUN, fault)

    assert onboard(agent=shared_agent, first_load=True).load == load
    assert len(sandbox.calls(RUN)) == calls


def test_the_first_load_can_be_left_to_the_schedule(sandbox, shared_agent, operator):
    tenant = onboard(agent=shared_agent)
    assert tenant.attention == Attention.LOAD

    loads.leave_to_schedule(tenant, operator)

    assert reload(tenant).attention == ""


def test_with_no_template_there_is_no_agent_and_applying_one_makes_it(sandbox, operator):
    sandbox.configure(default_template=None)
    tenant = onboard(template=None, first_load=True)
    assert (tenant.agent, steps(tenant)[0].button.label) == (None, "Apply a template")
    with pytest.raises(ServiceError, match="no agent"):
        loads.request_load(tenant, operator)

    applying.request_apply(tenant, TemplateChoice(TemplateRef("13")), operator)
    drain()

    assert reload(tenant).agent.token == sandbox.agent_token(sandbox.tenants()[0].agent_id)
    assert reload(tenant).attention == Attention.AGENT


@pytest.mark.parametrize("lost", [False, True])
def test_an_incomplete_tenant_is_finished_by_applying_a_template(sandbox, operator, lost):
    tenant = onboard(template=66)
    if lost:
        sandbox.drop_next_answer(APPLY)

    applying.request_apply(tenant, TemplateChoice(TemplateRef("13")), operator)
    drain()

    assert (reload(tenant).state, reload(tenant).platform_template) == (State.PROVISIONED, "13")
    assert sandbox.tenants()[0].applies == 3


def test_an_apply_whose_outcome_cannot_be_learned_says_so_and_is_not_repeated(
    sandbox, operator, settings, admin_client
):
    tenant = onboard()
    settings.HORUSBI_APPLY_TIMEOUT = 0.3
    sandbox.fault(APPLY, "drop_before")

    applying.request_apply(tenant, TemplateChoice(TemplateRef("11")), operator)
    drain()

    assert "never said whether" in admin_client.get(tenant.get_absolute_url()).text
    assert (len(sandbox.calls(APPLY)), reload(tenant).platform_template) == (1, "13")


@pytest.mark.parametrize("replaces", [True, False])
def test_changing_one_variable_keeps_the_rest_and_the_domain(sandbox, operator, replaces):
    sandbox.configure(put_replaces=replaces)
    tenant = onboard(template=12, domain="bi.example", variables={"DB_HOST": "a", "DB_USER": "b"})
    sandbox.edit_tenant(tenant.platform_id, variables={"DB_USER": "changed in HEC"})

    assert change(tenant, operator, VariableInput("DB_HOST", "0", False)) == ""

    [theirs] = sandbox.tenants()
    assert theirs.variables == {"DB_HOST": "0", "DB_USER": "changed in HEC", "DB_PASSWORD": ""}
    assert theirs.dominio == "bi.example"


@pytest.mark.parametrize("given", [[], [VariableInput("API_KEY", "", True)]])
def test_nothing_is_sent_that_could_wipe_a_secret(sandbox, operator, given):
    tenant = onboard(template=11, variables=FULL)

    error = change(tenant, operator, VariableInput("CNPJ_EMPRESA", "2", False), *given)

    assert "would have wiped API_KEY" in error
    assert sandbox.calls(PUT) == []


def test_per_agent_values_are_added_kept_and_removed(sandbox, operator):
    tenant = onboard(template=12, variables={"DB_HOST": "a"})

    assert change(tenant, operator, VariableInput("DB_HOST", "local", False, agent=tenant.platform_agent_id)) == ""
    assert change(tenant, operator, VariableInput("DB_USER", "u", False)) == ""
    assert sandbox.tenants()[0].overrides == {
        "DB_HOST": [{"agent_id": int(tenant.platform_agent_id), "value": "local"}]
    }
    assert change(tenant, operator, removed=[("DB_HOST", tenant.platform_agent_id)]) == ""

    assert sandbox.tenants()[0].overrides == {}


def test_a_secret_per_agent_value_must_be_typed_again_too(sandbox, operator):
    tenant = onboard(template=11, variables=FULL)
    own = VariableInput("API_KEY", "s3cret", True)
    assert change(tenant, operator, own, VariableInput("API_KEY", "other", True, agent=tenant.platform_agent_id)) == ""

    assert "would have wiped API_KEY" in change(tenant, operator, own, removed=[("API_KEY", tenant.platform_agent_id)])
    assert sandbox.tenants()[0].overrides["API_KEY"] == [
        {"agent_id": int(tenant.platform_agent_id), "value": digest("other")}
    ]


def test_a_platform_that_lists_no_variables_is_not_written_to(sandbox, operator):
    tenant = onboard()
    sandbox.configure(list_variables=False)

    assert "Use HEC" in change(tenant, operator, VariableInput("A", "1", False))
    assert sandbox.calls(PUT) == []


def test_a_lost_put_ends_well_and_leaves_no_secret_in_the_job(sandbox, operator):
    tenant = onboard(template=11)
    sandbox.drop_next_answer(PUT)

    assert change(tenant, operator, VariableInput("API_KEY", "new", True)) == ""

    assert sandbox.tenants()[0].variables["API_KEY"] == digest("new")
    assert not tenant.jobs().filter(secret__isnull=False).exists()


def test_confirming_the_variables_erases_the_secrets_and_releases_the_load(sandbox, shared_agent, operator):
    sandbox.configure(omit_extras=True)
    sandbox.fault("POST /tenants", "fail_apply")
    tenant = onboard(template=11, variables=FULL, agent=shared_agent, first_load=True)

    variables.accept_as_they_are(tenant, operator)
    drain()

    assert (tenant.variables.get(key="API_KEY").value, sandbox.tenants()[0].loads) == (None, 1)


def test_the_owner_is_told_once_in_their_language(sandbox, operator, settings):
    settings.SEND_MAIL, settings.PORTAL_URL = True, "https://portal.example"
    with translation.override("pt-br"):
        tenant = onboard(actor=operator)

    variables.request_read(tenant, operator)
    drain()

    [message] = mail.outbox
    assert (message.to, message.subject) == ([operator.user.email], "Padaria Sol: Agente a instalar")
    assert f"https://portal.example{tenant.get_absolute_url()}" in message.body


@pytest.mark.parametrize("mail_is_set_up", [False, True])
def test_no_mail_goes_out_unless_it_is_set_up_and_needed(sandbox, operator, shared_agent, settings, mail_is_set_up):
    settings.SEND_MAIL = mail_is_set_up

    onboard(actor=operator, agent=shared_agent, first_load=mail_is_set_up)

    assert mail.outbox == []


def test_deleting_the_catalogue_entry_does_not_release_a_held_load(sandbox, shared_agent, retail, operator):
    tenant = onboard(template=retail, agent=shared_agent, variables={"API_KEY": ""}, first_load=True)

    retail.delete()
    variables.request_read(tenant, operator)
    drain()

    assert (reload(tenant).missing_required, sandbox.calls(RUN)) == (["API_KEY"], [])
