from datetime import UTC, datetime

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from onboarding.models import State, Tenant
from onboarding.services import asking, decisions, sync, tenant_requests, timeline
from portal.api.models import Receipt
from portal.audit.models import Event
from portal.core.errors import ServiceError
from portal.customer import credentials, links
from portal.dashboard.closing import services as closing
from portal.jobs.models import Job
from portal.sandbox import catalogue
from tests.portal.api.caller import Caller, refusal
from tests.support.work import drain, onboard, order

KEY = {"key": "API_KEY", "value": "MARKER-key"}
ASKED = {"key": "API_KEY", "ask_customer": True}


def test_a_request_in_the_sheets_words_is_provisioned_in_the_keys_name(crm, retail, shared_agent, admin_user, sandbox):
    variables = [{"key": "api_key", "value": "MARKER-key", "secret": False}, {"key": "OTHER", "value": "MARKER-other"}]
    record = {"cnpj": "12.ABC.345/01DE-35", "owner": "admin", "due": "31/03/2030", "tags": ["Sul"], "notes": "Olá"}

    answer = crm.request(
        template="varejo", agent="NUVEM", first_load="sim", variables=variables, contact_name="TI", **record
    )
    assert (answer.status_code, answer.json()["state"]) == (201, "queued")
    drain()

    shown = crm.tenant()
    expected = {"state": "provisioned", "needs": [], "template": "Varejo", "agent": "Nuvem", "load": "requested"}
    expected |= {"cnpj": "12ABC34501DE35", "owner": "admin", "due": "2030-03-31", "tags": ["Sul"]}
    assert {name: shown[name] for name in expected} == expected
    assert [name for name, at in shown["dates"].items() if at] == ["requested", "provisioned", "load_requested"]
    assert (shown["contacts"][0]["name"], shown["notes"][0]["text"]) == ("TI", "Olá")
    values = {each["key"]: each["value"] for each in shown["variables"]}
    assert values == {"API_KEY": None, "OTHER": None, "CNPJ_EMPRESA": "12ABC34501DE35"}
    assert "MARKER" not in answer.text
    assert Event.objects.get(action="tenant.requested", via="api").who == "CRM (API)"
    assert Event.objects.get(action="tenant.provisioned").who == "CRM (API)"
    assert [each.who for each in timeline.timeline(Tenant.objects.get()) if each.job][-1] == "CRM (API)"


@pytest.mark.database
def test_a_tenants_lists_come_in_their_order_and_as_written(crm):
    odd = '{"a": [1, "\\"]} ção 😀'
    contacts = [{"name": name, "email": "", "phone": ""} for name in ("Vendas", "123", "null")]
    variables = [{"key": "A", "value": odd, "secret": False}, {"key": "B", "value": "null", "secret": False}]
    answer = crm.request(tags=["sul", "Água", "123"], contacts=contacts, notes=odd, variables=variables)
    assert answer.status_code == 201, answer.text
    tenant = Tenant.objects.get()
    tenant.notes.create(text="true", written_at=datetime(2027, 1, 2, 3, 4, 5, tzinfo=UTC))

    shown = crm.tenant()

    assert (shown["tags"], shown["contacts"]) == (["123", "Água", "sul"], contacts)
    assert [each["value"] for each in shown["variables"]] == [odd, "null"]
    assert [note["text"] for note in shown["notes"]] == ["true", odd]
    times = [datetime.fromisoformat(note["written_at"]) for note in shown["notes"]]
    assert times == [note.written_at for note in tenant.notes.all()]


def test_a_repeat_succeeds_whatever_has_happened_since(crm, retail, operator, sandbox):
    other = {"key": "TOKEN", "value": "first"}
    assert crm.request(template="Varejo", variables=[ASKED, other]).json()["needs"] == ["customer_values"]
    asking.give_values(Tenant.objects.get(), {"API_KEY": "MARKER-typed"}, operator)
    assert "MARKER" not in str(crm.tenant())
    drain()
    crm.patch(tags=["edited"])
    retail.delete()
    events = Event.objects.count()

    again = crm.request(template="Varejo", variables=[other, ASKED], domain=None)

    assert (again.status_code, again.json()["state"], again.json()["tags"]) == (200, "provisioned", ["edited"])
    assert (Event.objects.count(), Job.objects.active().count(), len(sandbox.tenants())) == (events, 0, 1)
    for different in ({"name": "Lua"}, {"variables": [ASKED, other | {"value": "second"}]}, {"tags": ["a"]}):
        answer = crm.request(**{"template": "Varejo", "variables": [ASKED, other]} | different)
        assert refusal(answer) == (409, "external_id_conflict", "external_id")


def test_an_id_that_came_another_way_is_taken(crm):
    onboard()

    assert refusal(crm.request()) == (409, "external_id_conflict", "external_id")


def test_a_repeat_never_undoes_what_a_person_decided(crm, operator):
    refused = {"name": catalogue.FOREIGN_TENANT_NAME}
    crm.request(**refused)
    drain()
    assert crm.request(**refused).json()["state"] == "refused"
    assert crm.request().status_code == 409

    decisions.discard(Tenant.objects.get(), operator)
    assert crm.request(**refused).json()["state"] == "discarded"
    assert not Job.objects.active().exists()
    assert crm.request().status_code == 201
    drain()

    tenant = Tenant.objects.get(external_id="1042")
    closing.close(tenant, operator, typed_name=tenant.name, shown=closing.Inventory(tenant).version())
    assert refusal(crm.request()) == (409, "customer_closed", "external_id")
    assert not Receipt.objects.filter(digest__isnull=False).exists()
    assert (crm.tenant()["state"], refusal(crm.patch(notes="a"))[1]) == ("closed", "record_closed")


def test_a_repeat_finds_the_request_that_a_person_gave_another_id(crm, operator, sandbox):
    sandbox.add_tenant("Someone else", "1042")
    crm.request()
    drain()
    tenant_requests.submit(order(external_id="1042-b"), operator, correcting=Tenant.objects.get(state=State.CONFLICT))

    again = crm.request()

    assert (again.status_code, again.json()["external_id"], Tenant.objects.count()) == (200, "1042-b", 1)
    assert refusal(crm.request(tags=["changed"])) == (409, "external_id_conflict", "external_id")

    drain()
    tenant = Tenant.objects.get()
    closing.close(tenant, operator, typed_name=tenant.name, shown=closing.Inventory(tenant).version())
    assert (refusal(crm.request()), Tenant.objects.count()) == ((409, "customer_closed", "external_id"), 1)


def test_closing_a_request_that_was_never_sent_frees_its_id(crm, operator):
    crm.request(variables=[ASKED])
    tenant = Tenant.objects.get()

    closing.close(tenant, operator, typed_name=tenant.name, shown=closing.Inventory(tenant).version())

    assert crm.request().status_code == 201


def test_a_discarded_request_does_not_answer_for_the_tenant_that_has_its_id_now(crm, operator):
    crm.request(variables=[ASKED])
    decisions.discard(Tenant.objects.get(), operator)
    onboard()

    assert refusal(crm.request(variables=[ASKED])) == (409, "external_id_conflict", "external_id")


def test_null_in_a_request_is_the_same_as_leaving_out(crm):
    contact = {"email": "ti@example.com"}
    nulls = {"variables": [KEY | {"ask_customer": None, "secret": None}], "contacts": [contact | {"phone": None}]}

    assert crm.request(**nulls).status_code == 201
    assert crm.request(variables=[KEY], contacts=[contact]).status_code == 200
    assert crm.request(external_id="other", variables=None).status_code == 201
    assert refusal(crm.request(external_id=None)) == (422, "required", "external_id")


def test_a_look_alike_name_is_a_warning_also_in_the_repeat(crm):
    crm.request()

    answers = [crm.request(name="PADARIA SOL", external_id="other").json() for _ in range(2)]

    assert [[(w["code"], w["field"]) for w in each["warnings"]] for each in answers] == [[("name_similar", "name")]] * 2


@pytest.mark.parametrize("reference", ["12.345.678/0001-95", "a//b/", "ação #1?&%2F+", "x/files"])
def test_any_id_works_in_a_path(crm, reference):
    crm.request(external_id=reference)

    assert crm.patch(reference, due="2030-01-02").json()["external_id"] == reference
    assert crm.tenant(reference)["due"] == "2030-01-02"


def test_an_adopted_tenant_is_named_by_its_platform_id(crm, sandbox, operator, retail):
    sandbox.add_tenant("Antiga", None)
    sync.request_sync(operator)
    drain()

    (listed,) = crm.get("tenants").json()["items"]

    assert (listed["reference"], listed["template"]) == (f"platform:{listed['platform_id']}", None)
    assert crm.patch(listed["reference"], template="Varejo").json()["template"] == "Varejo"


def test_a_patch_changes_only_what_it_names(crm):
    crm.request(due="2030-01-02", tags=["a", "b"], contacts=[{"email": "ti@example.com"}])

    shown = crm.patch(due=None, add_tags=["c"], remove_tags=["a"]).json()

    assert (shown["due"], shown["tags"], len(shown["contacts"])) == (None, ["b", "c"], 1)
    assert refusal(crm.patch(cnpj="1", tags=[])) == (422, "cnpj_shape", "cnpj")
    assert crm.tenant()["tags"] == ["b", "c"]


def test_lists_filter_and_page_in_a_flat_number_of_queries(crm, retail, shared_agent, admin_user):
    def ids(**query):
        return [each["external_id"] for each in crm.get("tenants", **query).json()["items"]]

    crm.request(external_id="0", template="Varejo", variables=[ASKED], cnpj="12ABC34501DE35", due="2020-01-01")
    for number in range(1, 5):
        crm.request(name=f"Loja {number}", external_id=str(number), agent="Nuvem", tags=[f"t{number}"], owner="admin")
    drain()
    counts = []
    for limit in (1, 5):
        with CaptureQueriesContext(connection) as queries:
            assert len(ids(limit=limit)) == limit
        counts.append(sum("onboarding_" in query["sql"] for query in queries))
        assert not any('"token"' in query["sql"] for query in queries)
    assert counts == [2, 2]

    first = crm.get("tenants", limit=3).json()
    assert ids(cursor=first["next_cursor"]) == ["3", "4"]
    assert crm.get("tenants", limit=5).json()["next_cursor"] is None
    only_first = {"need": "customer_values", "state": "waiting_for_customer", "waiting_on": "customer", "late": "true"}
    only_first |= {"template": "VAREJO", "cnpj": "12.abc.345/01de-35", "external_id": "0", "q": "padaria"}
    assert [name for name, value in only_first.items() if ids(**{name: value}) != ["0"]] == []
    assert ids(tag="T2", owner="admin") == ["2"]
    (template,) = crm.get("templates").json()["items"]
    assert (template["code"], template["variables"][0]["required"]) == ("id:11", True)


def test_a_load_needs_each_of_its_warnings_confirmed(crm):
    crm.request()
    assert refusal(crm.post("loads", tenant="1042")) == (409, "tenant_state_unsuitable", "tenant")
    drain()

    asked = crm.post("loads", tenant="1042")
    assert refusal(asked) == (409, "load_needs_confirmation", "confirm")
    codes = [each["code"] for each in asked.json()["errors"]]
    assert codes == ["load_agent_not_installed"]
    assert crm.post("loads", tenant="1042", confirm=codes).json()["load"] == "queued"
    assert refusal(crm.post("loads", tenant="1042", confirm=codes))[1] == "tenant_busy"
    drain()

    assert Event.objects.get(action="tenant.load_requested").who == "CRM (API)"


def test_a_links_code_comes_by_mail_or_from_staff_and_never_from_the_api(crm, retail, settings, admin_client):
    crm.request(template="Varejo", ask_customer=True, contact_email="ti@example.com")

    made = crm.post("setup-links", tenant="1042", max_files=2).json()

    assert (made.keys(), made["code_from"]) == ({"url", "expires_at", "code_from", "warnings"}, "staff")
    token = made["url"].partition("#")[2]
    link = credentials.find(token)
    assert (link.asks_values, link.hands_over_agent, link.max_files, link.made_by) == (True, True, 2, "CRM (API)")
    code = admin_client.post(f"/admin/setup-links/{link.pk}/code/").context["invitation"].code
    assert credentials.is_code(credentials.find(token), code)
    settings.SEND_MAIL = True
    assert crm.post("setup-links", tenant="1042").json()["code_from"] == "mail"


@pytest.mark.parametrize(("variable", "state"), [(KEY, "provisioned"), (ASKED, "waiting_for_customer")])
def test_a_proposal_waits_until_a_person_confirms_it(crm, retail, sandbox, admin_client, operator, variable, state):
    proposer = Caller("Site", "Operator", proposes=True)
    request = {"template": "Varejo", "variables": [variable]}
    assert proposer.request(**request).json()["needs"] == ["proposed"]
    tenant = Tenant.objects.get()
    url = f"/admin/onboarding/tenant/{tenant.pk}/confirm/"

    assert crm.request(**request).json()["state"] == "proposed"
    assert refusal(crm.post("setup-links", tenant="1042"))[1] == "tenant_state_unsuitable"
    with pytest.raises(ServiceError):
        links.make(tenant, operator)
    admin_client.post(url, {"shown": "an earlier version"})
    assert (Job.objects.count(), proposer.tenant()["state"]) == (0, "proposed")
    assert url in admin_client.get("/admin/").text
    page = admin_client.get(url).text
    assert [text in page for text in ("Site (API)", "Varejo", "API_KEY", "MARKER")] == [True, True, True, False]

    for _ in range(2):
        admin_client.post(url, {"shown": tenant.version})
    drain()

    assert (proposer.tenant()["state"], proposer.tenant()["owner"]) == (state, "admin")
    assert Event.objects.filter(action="tenant.proposal_confirmed").count() == 1
    assert len(sandbox.tenants()) == (state == "provisioned")


def test_a_discarded_proposal_loses_its_secrets_and_stays_discarded(db, operator):
    proposer = Caller("Site", "Operator", proposes=True)
    proposer.request(variables=[KEY])

    decisions.discard(Tenant.objects.get(), operator)

    assert proposer.request(variables=[KEY]).json()["state"] == "discarded"
    assert (Tenant.objects.get().variables.get().value, Job.objects.count()) == (None, 0)
    with pytest.raises(ServiceError, match="cannot propose"):
        Caller("Viewer", "Viewer", proposes=True)
