"""The record on the tenant's page, and the list and the worklist that are filtered by it."""

import csv
import io
from datetime import UTC, datetime

import pytest
import time_machine
from django.contrib.auth.models import Permission, User
from django.db import connection
from django.test.utils import CaptureQueriesContext
from playwright.sync_api import expect

from onboarding.models import State, Tenant
from onboarding.services import records, tokens, variables
from onboarding.services.locks import lock_tenant
from onboarding.services.record_changes import RecordChange
from onboarding.services.tenant_filters import filter_tenants
from onboarding.services.timeline import timeline
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.audit.models import Event, Via
from tests.onboarding.test_records import BUYER, FULL, adopted, record_of
from tests.support.work import drain, onboard, request_tenant

LIST = "/admin/onboarding/tenant/"
OVERDUE = "1/1/2020"


def open_form(client, tenant):
    form = client.get(f"{LIST}{tenant.pk}/record/").context["form"]
    fields = [*form, *form.contacts.management_form, *(field for row in form.contacts for field in row)]
    return {field.html_name: "" if field.value() is None else field.value() for field in fields}


def save(client, tenant, values, **changes):
    return client.post(f"{LIST}{tenant.pk}/record/", values | changes)


def needy(name, need, **fields):
    section = {"install_agent": "agent", "first_load": "load"}[need]
    return adopted(name, need_codes=f" {need} ", attention=section, **fields)


def test_the_record_is_kept_and_worked_from_in_the_browser(live_server, page, admin_client, sandbox, operator):
    User.objects.create(username="colega")
    onboard("Outra", "2", actor=operator)
    tenant = request_tenant(actor=operator)
    session = admin_client.session.session_key
    page.context.add_cookies([{"name": "sessionid", "value": session, "url": live_server.url}])
    page.goto(live_server.url + tenant.get_absolute_url())

    page.get_by_label("Note", exact=True).fill("Ligar <b>cedo</b>")
    drain()
    expect(page.locator("#state")).to_have_text("Provisioned")
    page.get_by_role("button", name="Add the note").dblclick()
    expect(page.locator("#notes .exact")).to_have_text(["Ligar <b>cedo</b>"])

    page.get_by_role("link", name="Edit the record").click()
    for label, text in {"CNPJ": "12abc34501de36", "Due date": "2020-01-31", "Tags": "Sul, vip"}.items():
        page.get_by_label(label).fill(text)
    page.get_by_label("Owner").select_option("colega")
    page.get_by_role("group", name="Contact 1").get_by_label("E-mail").fill(BUYER.email)
    page.get_by_role("group", name="Contact 2").get_by_label("Name").fill("Recepção")
    page.get_by_role("button", name="Save").click()
    expect(page.locator(".errorlist")).to_contain_text("check digits")
    page.get_by_label("CNPJ").fill("12abc34501de35")
    page.get_by_role("button", name="Save").click()
    for text in ("colega", "12.ABC.345/01DE-35", "2020-01-31 Late", BUYER.email, "Recepção"):
        expect(page.locator("#record")).to_contain_text(text)
    expect(page.locator("#timeline li").first).to_contain_text("owner: colega")

    page.get_by_role("link", name="vip").click()
    expect(page.locator("#result_list tbody th")).to_have_text(["Padaria Sol"])
    page.get_by_role("link", name="Worklist").click()
    expect(page.locator("#section-late .items strong")).to_have_text(["Padaria Sol"])
    page.locator("summary", has_text="Owner").click()
    page.get_by_role("link", name="Mine").click()
    expect(page.locator("#section-agent .items strong")).to_have_text(["Outra"])
    expect(page.locator("#section-late")).to_have_count(0)


def test_two_tabs_keep_each_others_changes_and_ask_before_replacing_one(admin_client, operator, retail):
    tenant = adopted()
    records.change_record(tenant, FULL, operator)
    form = open_form(admin_client, tenant)
    with lock_tenant(tenant.pk) as locked:
        locked.platform_status = "ready"

    assert save(admin_client, tenant, form, tags="norte", **{"contacts-0-phone": "1"}).status_code == 302
    assert save(admin_client, tenant, form, due="", template="Varejo").status_code == 302
    refused = save(admin_client, tenant, form, tags="leste", **{"contacts-1-name": "Outro"})

    record = record_of(tenant)
    assert (record.tags, record.due, record.template, record.contacts[0].phone) == (["norte"], None, retail, "1")
    assert refused.text.count("Someone changed this") == 2 and "“norte”" in refused.text
    save(admin_client, tenant, form, tags="leste", shown=refused.context["form"]["shown"].value())
    assert (record_of(tenant).tags, tenant.due) == (["leste"], None)


def test_a_refused_note_is_not_lost_and_a_deleted_one_is_gone(admin_client):
    tenant = adopted()
    url = f"{LIST}{tenant.pk}/notes/"
    assert "x" * 5001 in admin_client.post(f"{url}add/", {"note": "x" * 5001}).text
    for _ in range(2):
        admin_client.post(f"{url}add/", {"note": "Sem resposta"})
    first, second = tenant.notes.all()
    assert [admin_client.post(f"{url}{first.pk}/delete/").status_code for _ in range(2)] == [302, 302]
    assert list(tenant.notes.all()) == [second]
    assert Event.objects.filter(action=AuditAction.TENANT_NOTE_DELETED).count() == 1

    Tenant.objects.update(state=State.CLOSED)
    assert "is closed" in admin_client.post(f"{url}add/", {"note": "Tarde"}).text
    assert "/record/" not in admin_client.get(tenant.get_absolute_url()).text


def test_the_timeline_holds_steps_in_order_and_no_reads_by_staff(sandbox, operator, admin_client):
    tenant = onboard(actor=operator)
    before = timeline(tenant)
    admin_client.post(f"{LIST}{tenant.pk}/token/reveal/")
    assert Event.objects.filter(action=AuditAction.TENANT_TOKEN_REVEALED).exists()
    variables.request_read(tenant, operator)
    drain()
    assert timeline(tenant) == before

    trail.record(trail.Actor(Via.CUSTOMER), AuditAction.AGENT_TOKEN_REVEALED, tenant=tenant)
    tokens.mark_installed(tenant, operator)
    entries = [(entry.text, entry.who) for entry in timeline(tenant)]
    assert entries[:2] == [("Marked an agent as installed", "admin"), ("Revealed an agent token", "The customer")]
    assert entries[-1] == ("Requested a tenant", "admin") and any(entry.job for entry in before)


def test_the_comparison_moves_down_once_asked_and_got_agree(sandbox, admin_client):
    pages = [admin_client.get(tenant.get_absolute_url()).text for tenant in (onboard(), onboard("Má", "2", 66))]
    assert [page.index('id="timeline"') < page.index('id="comparison"') for page in pages] == [True, False]


def test_the_list_and_a_rollout_read_the_same_filters(admin_client, operator, retail):
    ours = needy("Nossa", "first_load", template=retail, applied_template="id:11")
    theirs = needy("Deles", "install_agent", applied_template="id:9")
    done, closed = adopted("Pronta"), adopted("Fechada", state=State.CLOSED)
    records.change_record(ours, RecordChange(owner="admin", due=OVERDUE, tags=["Região"]), operator)
    records.change_record(theirs, RecordChange(due="1/1/2099"), operator)
    records.change_record(done, RecordChange(due=OVERDUE), operator)
    expected = {
        "": {ours, theirs, done},
        "state__exact=closed": {closed},
        "owner=me": {ours},
        "owner=none": {theirs, done},
        "tag=REGIAO": {ours},
        "due=late": {ours},
        "waiting=us": {ours},
        "waiting=customer": {theirs},
        f"template__id__exact={retail.pk}": {ours},
        "applied=id:9": {theirs},
        "applied=not-id:11": {theirs, done},
        "owner=me&waiting=customer": set(),
        "q=regiao&owner=me": {ours},
        f"owner={'9' * 30}": set(),
        "tag=unused": set(),
    }
    for query, tenants in expected.items():
        page = admin_client.get(f"{LIST}?{query}")
        assert set(page.context["cl"].result_list) == tenants, query
        assert set(filter_tenants(page.wsgi_request.GET, operator.user)) == tenants, query

    sections = admin_client.get("/admin/?waiting=customer").context["sections"]
    assert {each["attention"]: each["count"] for each in sections} == {"late": 0, "customer": 0, "agent": 1}


@pytest.mark.parametrize(("hour", "late"), [(2, False), (3, True)])
def test_a_due_date_passes_at_midnight_in_the_portals_time_zone(db, hour, late):
    needy("Nossa", "first_load", due="2027-03-05")
    with time_machine.travel(datetime(2027, 3, 6, hour, 30, tzinfo=UTC)):
        assert filter_tenants({"due": "late"}, None).exists() == late


def test_a_newcomer_sees_no_filter_that_has_nothing_to_offer(admin_client, operator):
    needy("Primeira", "first_load", owner=operator.user)
    listed = admin_client.get(LIST)
    assert [str(spec.title) for spec in listed.context["cl"].filter_specs] == ["state", "needs"]
    assert "due date" not in listed.text.lower() and admin_client.get("/admin/").context["menus"] == []


def test_the_export_holds_the_record_and_the_stages(sandbox, admin_client, operator):
    records.change_record(onboard(), FULL, operator)
    text = admin_client.get("/admin/batches/tenants.csv?owner=me").getvalue().decode("utf-8-sig")
    (row,) = csv.DictReader(io.StringIO(text), delimiter=";")
    assert list(row)[11:13] == ["Provisioned at", "CNPJ"]
    assert list(row.values())[12:19] == ["12.ABC.345/01DE-35", *BUYER, "Região Sul", "2027-03-05", "Ligar cedo"]
    assert (row["Provisioned"], row["Data confirmed"]) == (row["Provisioned at"], "")


def test_query_counts_do_not_grow_with_rows(admin_client, operator):
    first, counts = needy("Primeira", "first_load"), []
    urls = ["/admin/", "/admin/?owner=me&due=late", LIST, "/admin/batches/tenants.csv", first.get_absolute_url()]
    for size in (1, 2, 12):
        for number in range(size):
            name = f"{size}-{number}"
            contact = BUYER._replace(email=f"{name}@cliente.example")
            change = RecordChange(owner="admin", due=OVERDUE, add_tags=[name], contact=contact, note=name)
            records.write_records([(first.pk, change), (needy(name, "install_agent").pk, change)], operator)
        with CaptureQueriesContext(connection) as queries:
            assert all(admin_client.get(url).getvalue() for url in urls)
        counts.append(len(queries))
    assert counts[1] == counts[2]


def test_the_page_names_a_tenant_with_the_same_cnpj(admin_client, operator):
    tenants = [adopted(name) for name in ("Padaria Sol", "Filial", "Outra")]
    for tenant in tenants[:2]:
        records.change_record(tenant, RecordChange(cnpj="11222333000181"), operator)
    pages = [admin_client.get(each.get_absolute_url()).text for each in tenants]
    assert [("Also the CNPJ of" in page, "Filial" in page) for page in pages[::2]] == [(True, True), (False, False)]


def test_the_timeline_names_the_customers_file_and_credits_nobody_with_an_automatic_load(
    sandbox, shared_agent, operator, admin_client
):
    tenant, reader = (
        onboard(actor=operator, agent=shared_agent, first_load=True),
        User.objects.create_user("reader", is_staff=True),
    )
    assert [entry.who for entry in timeline(tenant) if entry.job] == ["", "admin"]
    trail.record(trail.Actor(Via.CUSTOMER), AuditAction.FILE_UPLOADED, tenant=tenant, target="folha.csv")
    reader.user_permissions.add(Permission.objects.get(codename="view_tenant"))
    pages = [admin_client.get(tenant.get_absolute_url()).text]
    admin_client.force_login(reader)
    pages.append(admin_client.get(tenant.get_absolute_url()).text)
    assert [("Uploaded a file" in page, "folha.csv" in page) for page in pages] == [(True, True), (True, False)]
