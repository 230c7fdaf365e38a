import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from portal.sandbox.catalogue import SHARED_AGENT_ID, SHARED_AGENT_TOKEN


def test_a_create_returns_the_tenant_with_a_working_token(create, caller):
    answer = create().json()
    assert (answer["status"], answer["created"], answer["data"]["status"]) == ("success", True, "ready")
    assert caller(answer["data"]["token"]).get("/tenant/files").status_code == 200


def test_each_half_takes_only_its_own_token(caller, api):
    assert api.get("/tenants").status_code == 401
    assert caller("wrong").post("/tenants", json={"nome": "x"}).status_code == 401
    assert caller().post("/tenant/etl-schedules/run").status_code == 401


def test_a_known_external_id_returns_the_existing_tenant_untouched(platform, create):
    first, again = create().json(), create(nome="Outro", templateId=11).json()
    assert (again["created"], again["data"], again["agent"]) == (False, first["data"], first["agent"])
    assert [(t.template_id, t.applies) for t in platform.tenants()] == [(13, 1)]


def test_simultaneous_creates_make_one_tenant(platform, create):
    platform.configure(apply_seconds=0.1)
    with ThreadPoolExecutor(16) as pool:
        created = list(pool.map(lambda _: create().json()["created"], range(16)))
    assert (created.count(True), len(platform.tenants())) == (1, 1)


def test_the_tenant_is_visible_while_its_template_applies(platform, create, listed):
    platform.configure(apply_seconds=60)
    platform.fault("POST /tenants", "gateway_timeout", seconds=0.1)
    create()
    assert create().json()["data"]["status"] == listed()[0]["status"] == "applying"


def test_an_agent_token_links_that_agent(create):
    agent = create(token=SHARED_AGENT_TOKEN).json()["agent"]
    assert (agent["id"], agent["dedicado"], agent.get("token")) == (SHARED_AGENT_ID, False, None)


def test_no_agent_token_makes_a_dedicated_agent(platform, create):
    agent = create().json()["agent"]
    assert (agent["dedicado"], agent["token"]) == (True, platform.agent_token(agent["id"]))


@pytest.mark.parametrize(("body", "applied"), [({"templateId": 12}, 12), ({"templateGroupId": 7}, 11), ({}, 13)])
def test_the_template_comes_from_its_id_the_product_line_or_the_default(platform, create, body, applied):
    create(**body)
    assert platform.tenants()[0].template_id == applied


def test_without_a_template_there_is_no_agent_and_nothing_to_load(platform, create, caller):
    platform.configure(default_template=None)
    answer = create().json()
    assert answer["agent"] is None
    assert caller(answer["data"]["token"]).post("/tenant/etl-schedules/run").status_code == 400


def test_a_create_starts_no_load(platform, create):
    create(token=SHARED_AGENT_TOKEN)
    assert platform.tenants()[0].loads == 0


def test_a_dedicated_agent_is_offline_until_installed(platform, tenant, api):
    offline = api.post("/tenant/etl-schedules/run").json()["data"]
    platform.install_agent(tenant.agent_id)
    assert offline == {"runs": [{"status": "error", "error": "AGENT_OFFLINE"}]}
    assert api.post("/tenant/etl-schedules/run").json()["data"] == {"runs": [{"status": "queued"}]}
    assert platform.tenants()[0].loads == 2


@pytest.mark.parametrize("given", [{"A": 0, "B": ""}, [{"key": "A", "value": 0}, {"key": "B", "value": ""}]])
def test_variables_come_in_either_form_and_may_be_zero_or_empty(platform, create, given):
    create(development_variables=given)
    assert platform.tenants()[0].variables == {"A": 0, "B": ""}


def test_template_variables_left_out_are_reported_empty(platform, create):
    answer = create(templateId=11, development_variables={"API_KEY": "k"}).json()
    assert answer["variaveisVazias"] == ["CNPJ_EMPRESA"]
    assert platform.tenants()[0].variables == {"API_KEY": "k", "CNPJ_EMPRESA": ""}


def test_a_secret_never_reads_back(platform, create, listed):
    create(development_variables=[{"key": "A", "value": "s3", "is_secret": True, "description": "d"}])
    assert listed()[0]["development_variables"] == [
        {"key": "A", "value": None, "description": "d", "is_secret": True, "agent_overrides": []}
    ]
    assert platform.tenants()[0].variables["A"] == "sha256:" + hashlib.sha256(b"s3").hexdigest()


def test_agent_overrides_enter_only_by_put(platform, create, caller):
    items = [{"key": "A", "value": "1", "agent_overrides": [{"agent_id": 1, "value": "2"}]}]
    tenant_id = create(development_variables=items).json()["data"]["id"]
    assert platform.tenants()[0].overrides == {}
    answer = caller().put("/tenants", json={"id": tenant_id, "development_variables": items}).json()
    assert answer["data"]["development_variables"][0]["agent_overrides"] == [{"agent_id": 1, "value": "2"}]


@pytest.mark.parametrize(
    ("main", "asked", "used"),
    [(None, None, "dataviz.horusbi.com.br"), (None, "a.example", "a.example"), ("m.example", "a.example", "m.example")],
)
def test_the_main_domain_beats_the_asked_one_which_beats_the_default(platform, create, main, asked, used):
    platform.configure(main_domain=main)
    assert create(dominio=asked).json()["data"]["dominio"] == used


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"nome": "Acme"}, "Nome do Tenant indisponível para uso"),
        ({"nome": " "}, "O campo nome é obrigatório"),
        ({"token": "nobody"}, "Token inválido!"),
        ({"development_variables": {"A": None}}, "Invalid development_variables format"),
        ({"development_variables": [{"value": 1}]}, "Invalid development_variables format"),
        ({"development_variables": "A=1"}, "Invalid development_variables format"),
        ({"development_variables": [{"key": "A", "value": 1}] * 2}, "Duplicated development_variables key: A"),
        ({"templateId": 404}, "Template not found"),
        ({"templateId": 99}, "Template not found"),
        ({"templateId": 11, "templateGroupId": 7}, "Envie templateId ou templateGroupId, não os dois."),
        ({"templateGroupId": 8}, "Linha de Produto não encontrada ou sem versão vigente."),
        ({"templateGroupId": "x"}, "Linha de Produto não encontrada ou sem versão vigente."),
    ],
)
def test_a_refusal_names_its_cause_and_creates_nothing(platform, create, listed, body, message):
    response = create(**body)
    assert (response.status_code, response.json()["status"]) == (400, "error")
    assert response.json()["message"].startswith(message)
    assert listed() == platform.tenants() == []


def test_without_an_external_id_a_repeated_name_is_refused(create):
    assert [create(external_id=None).status_code for _ in range(2)] == [200, 400]


def test_a_failed_apply_leaves_the_tenant_with_its_step(create):
    first, replay = create(templateId=66).json(), create(templateId=66).json()
    assert (first["data"]["status"], first["data"]["statusDetail"]) == ("failed", {"step": "dataflows"})
    assert (replay["created"], replay["data"]) == (False, first["data"])


@pytest.mark.parametrize(("template", "status"), [(67, "ready"), (66, "failed")])
def test_applying_again_repairs_all_but_the_broken_template(platform, create, caller, template, status):
    token = create(templateId=template).json()["data"]["token"]
    answer = caller(token).post("/tenant/templates/apply", json={"templateId": template}).json()
    assert (answer["data"]["status"], platform.tenants()[0].applies) == (status, 2)
    assert (answer["agent"] is not None) == (status == "ready")


def test_put_refuses_another_clients_tenant_and_a_name_in_use(tenant, caller):
    assert caller().put("/tenants", json={"id": 100, "nome": "x"}).status_code == 400
    assert caller().put("/tenants", json={"id": tenant.id, "nome": "Acme"}).status_code == 400
