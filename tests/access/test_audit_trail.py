import csv
import io
import re
from datetime import UTC, datetime

import pytest
from django.db import DatabaseError, connection, transaction
from django.test.utils import CaptureQueriesContext

from onboarding import tokens
from onboarding.models import Tenant
from portal.access import sessions
from portal.audit import trail, views
from portal.audit.models import Event
from portal.audit.trail import Actor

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
    happened(Actor("browser", ana, "ana", "192.0.2.7"), sessions.SIGNED_IN, "sign-in", day=9)
    happened(Actor("browser", ana, "ana", "192.0.2.7"), tokens.TENANT_TOKEN_REVEALED, "=reveal", tenant=bakery)
    # Still the 10th in São Paulo.
    happened(Actor("browser", bia, "bia"), tokens.TENANT_TOKEN_REVEALED, "other", day=11, hour=2, tenant=shop)
    happened(Actor.command(), tokens.AGENT_SAVED, "command", day=12)
    happened(Actor.system(), tokens.AGENT_SAVED, "system", day=13)
    happened(Actor.system(ana), tokens.AGENT_SAVED, "for ana", day=14)
    return ana


@pytest.mark.parametrize(
    "statement", ["UPDATE audit_event SET who = 'bia'", "DELETE FROM audit_event", "TRUNCATE audit_event"]
)
def test_the_database_refuses_to_rewrite_history(db, statement):
    trail.record(Actor.command(), tokens.AGENT_SAVED)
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
    assert {action.code: count for action, count in answer.context["tiles"] if count} == {"tenant.token_revealed": 1}
    assert "192.0.2.7" in answer.text


def test_pages_neither_skip_nor_repeat_while_events_arrive(auditor):
    for number in range(120):
        happened(Actor.system(), tokens.AGENT_SAVED, number)
    seen, after = [], ""

    while after is not None:
        answer = auditor.get("/admin/audit/", {"after": after})
        seen, after = seen + shown(answer), answer.context["older"]
        happened(Actor.system(), tokens.AGENT_SAVED, "new")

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
            happened(Actor.system(user), tokens.TENANT_TOKEN_REVEALED, number, tenant=tenant)

    assert queries() == before


def test_an_export_holds_what_is_filtered_and_is_audited(auditor, ana):
    answer = auditor.post(f"/admin/audit/person/{ana.pk}/export/?since=2026-03-01", {"format": "csv"})

    [row] = csv.DictReader(io.StringIO(b"".join(answer.streaming_content).decode("utf-8-sig")), delimiter=";")
    assert (row["at"], row["who"], row["address"]) == ("2026-03-10T12:00:00+00:00", "ana", "192.0.2.7")
    assert (row["action"], row["tenant_name"], row["target"]) == ("tenant.token_revealed", "Pão Dourado", "'=reveal")
    event = Event.objects.latest("pk")
    assert (event.action, event.who, event.detail) == ("audit.exported", "auditor", {"filters": "since=2026-03-01"})


def test_a_workbook_is_refused_rather_than_cut_short(auditor):
    many = (trail.event(Actor.system(), tokens.AGENT_SAVED) for _ in range(views.WORKBOOK_ROWS + 1))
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
