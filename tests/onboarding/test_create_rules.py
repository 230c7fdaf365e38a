"""Each rule of the platform's create call, as the portal lives it."""

import pytest

from onboarding.models import Agent, State, Template
from onboarding.services.tenant_requests import TemplateChoice
from portal.horusbi import TemplateRef
from portal.sandbox import catalogue
from tests.support.work import drain, onboard, reload, request_tenant

pytestmark = [pytest.mark.django_db, pytest.mark.database]


def test_the_tenant_token_and_platform_id_are_stored(sandbox):
    tenant = onboard()

    [theirs] = sandbox.tenants()
    assert (tenant.state, tenant.platform_id) == (State.PROVISIONED, str(theirs.id))
    assert tenant.token == sandbox.tenant_token(theirs.id)


def test_external_id_goes_as_text(sandbox):
    onboard(external_id="007")

    assert sandbox.calls("POST /tenants")[0].external_id == "007"


@pytest.mark.parametrize(
    ("ref", "sent", "applied"),
    [
        (TemplateRef("11"), {"templateId": 11}, 11),
        (TemplateRef(group_id="7"), {"templateGroupId": 7}, 11),
        (TemplateRef(), {}, catalogue.DEFAULT_TEMPLATE),
        (TemplateRef("abc-1"), {"templateId": "abc-1"}, None),
    ],
)
def test_a_template_a_product_line_or_the_default_is_asked_for(sandbox, ref, sent, applied):
    onboard(template=TemplateChoice(ref))

    assert sandbox.calls("POST /tenants")[0].template == sent
    assert [each.template_id for each in sandbox.tenants()] == ([applied] if applied else [])


def test_without_an_agent_token_a_dedicated_agent_is_handed_back(sandbox):
    tenant = onboard()

    assert tenant.agent.dedicated
    assert tenant.agent.token == sandbox.agent_token(sandbox.tenants()[0].agent_id)
    assert not Agent.objects.shared().exists()


@pytest.mark.parametrize("echo", [False, True])
def test_a_shared_agent_is_linked_and_never_offered_for_installation(sandbox, shared_agent, admin_client, echo):
    sandbox.configure(echo_shared_token=echo)

    tenant = onboard(agent=shared_agent)

    assert sandbox.tenants()[0].agent_id == catalogue.SHARED_AGENT_ID
    assert (tenant.agent, tenant.agent.dedicated) == (shared_agent, False)
    assert admin_client.post(f"/admin/onboarding/tenant/{tenant.pk}/agent/token/reveal/").status_code == 404


def test_creating_starts_no_load(sandbox, shared_agent):
    onboard(agent=shared_agent)

    assert sandbox.tenants()[0].loads == 0


def test_zero_and_empty_text_are_sent_and_a_variable_left_out_comes_back_empty(sandbox):
    tenant = onboard(template=12, variables={"DB_HOST": "0", "DB_USER": ""})

    assert sandbox.tenants()[0].variables == {"DB_HOST": "0", "DB_USER": "", "DB_PASSWORD": ""}
    assert tenant.empty_variables == ["DB_PASSWORD"]


def test_a_secret_is_flagged_and_erased_here_once_provisioned(sandbox):
    tenant = onboard(template=11, variables={"API_KEY": "s3cret", "CNPJ_EMPRESA": "1"})

    assert sandbox.tenants()[0].secret_keys == ["API_KEY"]
    assert {each.key: each.value for each in tenant.variables.all()} == {"API_KEY": None, "CNPJ_EMPRESA": "1"}


def test_keys_reported_empty_are_learned_as_secrets(sandbox):
    template = Template.objects.create(name="ERP", platform_template="12")
    template.variables.create(key="DB_HOST")

    onboard(template=template)

    learned = dict(template.variables.values_list("key", "secret"))
    assert learned == {"DB_HOST": False, "DB_USER": True, "DB_PASSWORD": True}


@pytest.mark.parametrize(
    ("asked", "main", "effective"),
    [("", None, "dataviz.horusbi.com.br"), ("a.example", None, "a.example"), ("a.example", "b.example", "b.example")],
)
def test_the_effective_domain_is_shown_beside_the_one_asked(sandbox, admin_client, asked, main, effective):
    sandbox.configure(main_domain=main)

    tenant = onboard(domain=asked)

    page = admin_client.get(tenant.get_absolute_url()).text
    assert (tenant.domain, tenant.platform_domain) == (asked, effective)
    assert effective in page
    assert ("a main domain set in HEC wins" in page) == bool(main)


@pytest.mark.parametrize("status", [400, 200, 500])
@pytest.mark.parametrize(
    ("asked", "theirs", "ours"),
    [
        ({"name": "Acme"}, "Nome do Tenant indisponível para uso", "has this name"),
        ({"template": 99}, "Template not found", "another client&#x27;s"),
        (
            {"template": TemplateChoice(TemplateRef(group_id="8"))},
            "Linha de Produto não encontrada",
            "no current version",
        ),
        (
            {"template": TemplateChoice(TemplateRef("11", "7"))},
            "Envie templateId ou templateGroupId",
            "Choose only one",
        ),
        ({"variables": {"": "x"}}, "Invalid development_variables format", "a key and a value"),
        ({"agent": "wrong"}, "Token inválido!", "Replace it under Agents"),
    ],
)
def test_a_refusal_is_put_in_plain_words_beside_the_platforms(sandbox, admin_client, status, asked, theirs, ours):
    sandbox.configure(refusal_status=status)
    if "agent" in asked:
        asked = {"agent": Agent.objects.create(name="Velho", token="no-such-agent")}

    tenant = onboard(**asked)

    page = admin_client.get(tenant.get_absolute_url()).text
    assert tenant.state == State.REJECTED
    assert theirs in page and ours in page and "Correct and resend" in page
    assert len(sandbox.calls("POST /tenants")) == 1


def test_a_corrected_request_is_sent_again(sandbox):
    tenant = request_tenant(name="Acme")
    drain()

    tenant = onboard(name="Acme 1042", external_id="another", correcting=reload(tenant))

    assert tenant.state == State.PROVISIONED
    assert [(each.nome, each.external_id) for each in sandbox.tenants()] == [("Acme 1042", "another")]


@pytest.mark.parametrize("option", ["extras_inside_data", "omit_extras"])
def test_the_extras_may_stand_inside_data_or_be_absent(sandbox, option):
    sandbox.configure(**{option: True})

    tenant = onboard(template=11)

    assert tenant.state == State.PROVISIONED
    assert tenant.empty_variables == (None if option == "omit_extras" else ["API_KEY", "CNPJ_EMPRESA"])
    assert tenant.agent.dedicated
