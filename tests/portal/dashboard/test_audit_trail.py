import csv
import io
import re
from datetime import UTC, datetime

import pytest
from bs4 import BeautifulSoup
from django.db import DatabaseError, connection, transaction
from django.test.utils import CaptureQueriesContext

from onboarding.models import Tenant
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.audit.models import Event
from portal.audit.trail import Actor
from portal.dashboard.audit import export_rows, views

pytestmark = pytest.mark.database


def happened(actor, action, target, day=10, hour=12, **about):
    event = trail.event(actor, action, target=target, **about)
    event.at = datetime(2026, 3, day, hour, tzinfo=UTC)
    event.save()


def shown(answer):
    return [event.target for event, *_shown in answer.context["rows"]]


@pytest.fixture
def auditor(person, signed_in):
    return signed_in(person("auditor", "Auditor"))


@pytest.fixture
def ana(person):
    """She, a colleague, a command and the portal each did something."""
    ana, bia = person("ana"), person("bia")
    bakery = Tenant.objects.create(name="Pão Dourado", external_id="7", search_text="pao dourado 7")
    shop = Tenant.objects.create(name="Pão Dourado Sul", external_id="8", search_text="pao dourado sul 8")
    happened(Actor("browser", ana, "ana", "192.0.2.7"), AuditAction.SESSION_SIGNED_IN, "sign-in", day=9)
    happened(Actor("browser", ana, "ana", "192.0.2.7"), AuditAction.TENANT_TOKEN_REVEALED, "=reveal", tenant=bakery)
    # Still the 10th in São Paulo.
    happened(Actor("browser", bia, "bia"), AuditAction.TENANT_TOKEN_REVEALED, "other", day=11, hour=2, tenant=shop)
    happened(Actor.command(), AuditAction.AGENT_SAVED, "command", day=12)
    happened(Actor.system(), AuditAction.AGENT_SAVED, "system", day=13)
    happened(Actor.system(ana), AuditAction.AGENT_SAVED, "for ana", day=14)
    return ana


@pytest.mark.parametrize(
    "statement", ["UPDATE audit_event SET who = 'bia'", "DELETE FROM audit_event", "TRUNCATE audit_event"]
)
def test_the_database_refuses_to_rewrite_history(db, statement):
    trail.record(Actor.command(), AuditAction.AGENT_SAVED)
    connection.check_constraints()
    if connection.vendor == "sqlite":
        statement = statement.replace("TRUNCATE", "DELETE FROM")

    with pytest.raises(DatabaseError, match="append-only"), transaction.atomic(), connection.cursor() as cursor:
        cursor.execute(statement)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("", ["for ana", "system", "command", "other", "=reveal", "sign-in"]),
        ("person={ana}", ["for ana", "=reveal", "sign-in"]),
        ("person=command", ["command"]),
        ("person=system", ["system"]),
        ("tenant=PAO", ["other", "=reveal"]),
        ("tenant=Pão Dourado", ["=reveal"]),
        ("tenant=8", ["other"]),
        ("tenant=nobody", []),
        ("action=tenant.token_revealed&person={ana}", ["=reveal"]),
        ("since=2026-03-10&until=2026-03-10", ["other", "=reveal"]),
        ("since=tomorrow", []),
        ("until=9999-12-31", []),
        ("tenant=%00", []),
        ("person=99999999999999999999", []),
        ("after=99999999999999999999", []),
    ],
)
def test_filters(auditor, ana, query, expected):
    assert shown(auditor.get(f"/admin/audit/?{query.format(ana=ana.pk)}")) == expected


def test_what_a_person_saw_or_shared_is_one_page(auditor, ana):
    answer = auditor.get(f"/admin/audit/person/{ana.pk}/")

    assert shown(answer) == ["=reveal"]
    assert {action.value: count for action, count in answer.context["tiles"] if count} == {"tenant.token_revealed": 1}
    assert "192.0.2.7" in answer.text


def test_pages_neither_skip_nor_repeat_while_events_arrive(auditor):
    for number in range(120):
        happened(Actor.system(), AuditAction.AGENT_SAVED, number)
    seen, older = [], {"href": ""}

    while older:
        answer = auditor.get("/admin/audit/" + older["href"])
        seen, older = seen + shown(answer), BeautifulSoup(answer.text, "html.parser").select_one("#older")
        happened(Actor.system(), AuditAction.AGENT_SAVED, "new")

    assert seen == [str(number) for number in reversed(range(120))]


@pytest.mark.parametrize(
    "url", ["/admin/audit/", "/admin/audit/person/{ana}/", "/admin/auth/user/", "/admin/auth/group/", "/admin/status/"]
)
def test_queries_do_not_grow_with_rows(admin_client, ana, person, url):
    def queries():
        with CaptureQueriesContext(connection) as captured:
            assert admin_client.get(url.format(ana=ana.pk)).status_code == 200
        return len(captured)

    before = queries()
    for number in range(20):
        tenant = Tenant.objects.create(name=f"Tenant {number}")
        for user in (ana, person(f"person{number}", "Viewer")):
            happened(Actor.system(user), AuditAction.TENANT_TOKEN_REVEALED, number, tenant=tenant)

    assert queries() == before


def exported(client, url, **headers):
    answer = client.post(url, {"format": "csv"}, headers=headers)
    return list(csv.DictReader(io.StringIO(b"".join(answer.streaming_content).decode("utf-8-sig")), delimiter=";"))


def test_an_export_has_the_screens_words_and_is_audited(auditor, ana):
    [row] = exported(auditor, f"/admin/audit/person/{ana.pk}/export/?since=2026-03-01")

    assert row == {
        "When": "2026-03-10 09:00:00-03:00",
        "Who": "ana",
        "Action": "Revealed a Tenant Token",
        "Subject": "'=reveal",
        "Details": "",
        "Tenant": "Pão Dourado",
        "external_id": "7",
        "From where": "Browser",
        "Address": "192.0.2.7",
        "action_code": "tenant.token_revealed",
    }
    event = Event.objects.latest("pk")
    assert (event.action, event.who, event.detail) == ("audit.exported", "auditor", {"filters": "since=2026-03-01"})


def test_an_export_is_in_the_readers_language(auditor):
    Event.objects.create(action="batch.paused", via="system", detail={"cause": "trial"})

    [row] = exported(auditor, "/admin/audit/export/?action=batch.paused", accept_language="pt-BR")

    assert (row["Quem"], row["Ação"], row["action_code"]) == ("Sistema", "Pausou um lote", "batch.paused")
    assert row["Detalhes"] == "causa: a primeira linha foi executada como teste"


def test_the_export_button_follows_the_chosen_tile(auditor, ana):
    happened(Actor("browser", ana, "ana"), AuditAction.FILE_DOWNLOADED, "report.pdf")
    url = f"/admin/audit/person/{ana.pk}/"
    tiles = BeautifulSoup(auditor.get(url).text, "html.parser").select("a.tile")
    [chosen] = [tile["href"] for tile in tiles if "Downloaded" in tile.text]

    page = BeautifulSoup(auditor.get(url + chosen).text, "html.parser")

    assert "Downloaded" in page.select_one(".tile[aria-current]").text
    rows = exported(auditor, page.select_one("form[action*=export]")["action"])
    assert [row["Subject"] for row in rows] == ["report.pdf"]


def test_a_long_export_neither_skips_nor_repeats_events_of_one_instant(auditor):
    now, count = datetime.now(UTC), 2 * export_rows.EVENTS_PER_QUERY + 1
    Event.objects.bulk_create(Event(at=now, action="agent.saved", target=number) for number in range(count))

    rows = exported(auditor, "/admin/audit/export/?action=agent.saved")

    assert [int(row["Subject"]) for row in rows] == list(reversed(range(count)))


@pytest.mark.parametrize(
    ("choice", "expected"),
    [("reveals", ["link", "agent", "=reveal"]), ("exposures", ["download", "link", "agent", "=reveal"])],
)
def test_one_filter_finds_every_kind_of_reveal(auditor, ana, choice, expected):
    others = {
        "agent": AuditAction.AGENT_TOKEN_REVEALED,
        "link": AuditAction.FILE_LINK_REVEALED,
        "download": AuditAction.FILE_DOWNLOADED,
    }
    for target, action in others.items():
        happened(Actor("browser", ana, "ana"), action, target, day=20)
    query = f"?person={ana.pk}&action={choice}"

    assert shown(auditor.get(f"/admin/audit/{query}")) == expected
    assert [row["Subject"].lstrip("'") for row in exported(auditor, f"/admin/audit/export/{query}")] == expected


def test_a_workbook_is_refused_rather_than_cut_short(auditor):
    many = (trail.event(Actor.system(), AuditAction.AGENT_SAVED) for _ in range(views.MAX_WORKBOOK_ROWS + 1))
    Event.objects.bulk_create(many)

    refused = auditor.post("/admin/audit/export/", {"format": "xlsx"}, follow=True)
    narrowed = auditor.post("/admin/audit/export/?person=command", {"format": "xlsx"})

    assert "too many events for a workbook" in refused.text
    assert b"".join(narrowed.streaming_content).startswith(b"PK")


def test_details_are_shown_in_the_readers_language_and_time(admin_client):
    detail = {"expires": "2027-01-02T12:00:00+00:00", "size": 2048, "is_active": False, "rows": 0, "note": ""}
    Event.objects.create(action="file.link_signed", detail=detail)

    page = admin_client.get("/admin/audit/", HTTP_ACCEPT_LANGUAGE="pt-BR").text

    shown = re.findall(r'<div class="muted small">(.*?)</div>', page)
    assert sorted(shown) == ["expira: 02/01/2027 09:00", "linhas: 0", "pode entrar: não", "tamanho: 2,0\xa0KB"]
