import json

import pytest
from django.db import connection

from onboarding.models import Tenant
from tests.portal.api.caller import REQUEST, Caller, refusal

SECRET = "MARKER secret 91"


@pytest.mark.parametrize(
    ("changes", "code", "field"),
    [
        ({"name": " "}, "required", "name"),
        ({"name": [SECRET]}, "field_invalid", "name"),
        ({"name": "\ud800"}, "field_invalid", "name"),
        ({"external_id": 1042}, "field_invalid", "external_id"),
        ({"external_id": "platform:42"}, "external_id_reserved", "external_id"),
        ({"template": SECRET}, "template_unknown", "template"),
        ({"template": "Varejo"}, "key_required", "variables"),
        ({"agent": SECRET}, "agent_unknown", "agent"),
        ({"first_load": SECRET}, "yes_or_no", "first_load"),
        ({"first_load": [SECRET]}, "field_invalid", "first_load"),
        ({"domain": SECRET}, "bad_domain", "domain"),
        ({"due": SECRET}, "date_unreadable", "due"),
        ({"notes": "\0"}, "not_text", "notes"),
        ({"password": SECRET}, "field_unknown", "password"),
        ({"variables": {"API_KEY": SECRET}}, "field_invalid", "variables"),
        ({"variables": [{"value": SECRET}]}, "required", "variables.0.key"),
        ({"variables": [{"key": "A", "value": "a"}, {"key": SECRET, "value": "a"}]}, "key_invalid", "variables.1"),
        ({"variables": [{"key": "A", "value": SECRET, "ask_customer": True}]}, "value_and_asked", "variables.0"),
        ({"variables": [{"key": "A", "value": SECRET * 2000}]}, "field_invalid", "variables.0.value"),
    ],
)
def test_bad_input_names_its_field_and_quotes_no_value(crm, retail, changes, code, field):
    answer = crm.request(**changes)

    assert refusal(answer) == (422, code, field)
    assert "MARKER" not in answer.text
    assert not Tenant.objects.exists()


def test_all_faults_are_listed_in_the_readers_language(crm):
    body = REQUEST | {"name": "", "agent": "?"}

    answer = crm.client.post("/api/v1/tenants", body, "application/json", headers={"Accept-Language": "pt-BR"})

    assert [each["field"] for each in answer.json()["errors"]] == ["agent", "name"]
    assert "Escreva" in answer.json()["detail"]


def test_whatever_goes_wrong_is_a_problem_in_json(crm):
    def post(body, content_type="application/json", **headers):
        return refusal(crm.client.post("/api/v1/tenants", body, content_type, headers=headers))

    assert post(f'{{"name": "{SECRET}') == (400, "body_not_json", None)
    assert post("[" * 100_000) == (400, "body_not_json", None)
    assert post("[]") == (400, "body_not_json", None)
    assert post(f"csrfmiddlewaretoken={'x' * 64}", "application/x-www-form-urlencoded")[1] == "body_not_json"
    assert post(json.dumps(REQUEST) + " " * 3_000_000) == (413, "body_too_large", None)
    assert post("{}", Host="elsewhere.example") == (400, "request_malformed", None)
    assert refusal(crm.get("nothing")) == refusal(crm.get("uploads/" + "9" * 30)) == (404, "not_found", None)
    assert refusal(crm.get("tenants/none")) == (404, "tenant_not_found", "external_id")
    assert refusal(crm.get("tenants/%00")) == refusal(crm.get("tenants", tag="\0")) == (400, "request_malformed", None)
    assert refusal(crm.get("tenants", state="odd")) == (422, "field_invalid", "state")
    assert refusal(crm.get("tenants", limit=201)) == (422, "field_invalid", "limit")
    assert refusal(crm.get("files")) == (422, "required", "tenant")
    assert refusal(wrong := crm.client.delete("/api/v1/tenants/1")) == (405, "method_not_allowed", None)
    assert set(wrong["Allow"].split(", ")) == {"GET", "PATCH"}


def test_the_reason_for_an_invalid_value_is_in_the_callers_language(crm):
    def reason(**query):
        answer = crm.client.get("/api/v1/tenants", query, headers={"Accept-Language": "pt-BR"})
        return answer.json()["detail"].partition(": ")[2]

    assert reason(limit=201) == "envie um número menor ou igual a 200."
    assert reason(waiting_on="them") == "envie um destes valores: 'us', 'customer'."
    assert reason(cursor="x") == "confira-o na documentação da API."


def test_a_misspelt_or_blank_filter_does_not_list_everything(crm):
    for path in ("tenants", "templates"):
        assert refusal(crm.get(path, externalid="1042")) == (422, "field_unknown", "externalid")
    assert refusal(crm.upload("a.csv", b"a", if_exist="replace")) == (422, "field_unknown", "if_exist")
    for name in ("external_id", "cnpj"):
        assert refusal(crm.get("tenants", **{name: ""})) == (422, "field_invalid", name)
    assert refusal(crm.get("files", tenant="1042", name="")) == (422, "field_invalid", "name")


def test_a_body_with_nothing_required_may_be_left_out(crm):
    assert refusal(crm.client.post("/api/v1/files/1/links", "", "application/json")) == (404, "not_found", None)


def test_a_crash_is_logged_and_tells_the_caller_nothing(crm, caplog):
    with connection.cursor() as cursor:
        cursor.execute("ALTER TABLE onboarding_template RENAME TO gone")

    answer = crm.get("templates")

    assert refusal(answer) == (500, "server_error", None)
    assert "onboarding_template" in caplog.text
    assert "onboarding_template" not in answer.text


def test_each_operation_checks_its_permission_before_it_looks_for_anything(db):
    proposer, viewer = Caller("Proposer", "Administrator", proposes=True), Caller("Viewer", "Viewer")

    for caller in (proposer, viewer):
        writes = [caller.patch(due=""), caller.upload("a.csv", b"a"), caller.post("files/1/links")]
        writes += [caller.post(path, tenant="1042") for path in ("loads", "setup-links")]
        assert {refusal(each) for each in writes} == {(403, "api_not_permitted", None)}
    reads = [proposer.get("templates"), proposer.get("files", tenant="1042"), proposer.get("uploads/1")]
    assert {each.status_code for each in [*reads, viewer.request()]} == {403}
