import json
from datetime import date

import pytest
from django.contrib.auth.models import User
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from onboarding.models import State, Tag, Tenant
from onboarding.services.record_changes import ContactInput, RecordChange, Records
from onboarding.services.records import change_record, write_records
from onboarding.services.tenant_search import search
from onboarding.services.validation import InvalidInputError
from portal.audit.models import Event
from portal.audit.trail import Actor
from portal.core.errors import ServiceError

pytestmark = pytest.mark.database

BUYER = ContactInput("Márcia Compras", "compras@cliente.example", "(11) 5550-0199")
FULL = RecordChange(
    cnpj="12.abc.345/01de-35", owner="ADMIN", due="5/3/2027", add_tags=["Região Sul"], contact=BUYER, note="Ligar cedo"
)


def adopted(name="Padaria Sol", **fields):
    return Tenant.objects.create(**{"name": name, "state": State.ADOPTED, "adopted": True, "token": name, **fields})


def record_of(tenant):
    tenant.refresh_from_db()
    return Records([tenant]).current(tenant)


def test_a_change_survives_json_is_written_once_and_is_audited_without_personal_data(operator):
    tenant, change = adopted(), RecordChange.from_json(json.loads(json.dumps(FULL.to_json())))
    shown = {each.field: (each.old, each.new) for each in Records([tenant]).differences(tenant, change)}
    assert shown["cnpj"] == ("", "12.ABC.345/01DE-35") and len(shown) == 6

    assert [change_record(tenant, change, operator) for _ in range(2)] == [True, False]

    record = record_of(tenant)
    assert (record.cnpj, record.owner, record.due) == ("12ABC34501DE35", operator.user, date(2027, 3, 5))
    assert (record.tags, record.contacts, tenant.notes.get().text) == (["Região Sul"], [BUYER], "Ligar cedo")
    assert dict(Event.objects.values_list("action", "detail")) == {
        "tenant.note_added": {},
        "tenant.record_changed": {
            "cnpj": "12.ABC.345/01DE-35",
            "owner": "admin",
            "due": "2027-03-05",
            "tags": "Região Sul",
            "contacts": 1,
        },
    }


def test_blank_clears_and_absent_keeps(operator, retail):
    tenant = adopted()
    change_record(tenant, FULL, operator)
    change_record(tenant, RecordChange(owner="", due="", contacts=[], template="VAREJO"), operator)
    record = record_of(tenant)
    assert (record.owner, record.due, record.contacts, record.cnpj) == (None, None, [], "12ABC34501DE35")
    assert (tenant.template, tenant.platform_template) == (retail, "11")
    assert not search(Tenant.objects.all(), "compras")


def test_another_template_forgets_what_the_last_one_required(operator, retail):
    tenant = adopted(variables_read_at=timezone.now())
    change_record(tenant, RecordChange(template="Varejo"), operator)
    assert record_of(tenant).template == retail and tenant.missing_required == ["API_KEY"]
    change_record(tenant, RecordChange(template=""), operator)
    assert record_of(tenant).template is None and tenant.missing_required == []


def test_of_two_usernames_that_differ_in_case_the_exact_one_owns(operator):
    """An older version allowed both."""
    tenant, people = adopted(), [User.objects.create(username=name) for name in ("Vendas", "vendas")]
    for person in people:
        change_record(tenant, RecordChange(owner=person.username), operator)
        assert record_of(tenant).owner == person
    assert Records().check(None, RecordChange(owner="VENDAS"))


def test_the_databases_order_of_tags_is_no_change(operator):
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute('ALTER TABLE onboarding_tag ALTER search_text TYPE text COLLATE "pt-BR-x-icu"')
    tenant, change = adopted(), RecordChange(tags=["onda_1", "onda-2", "onda3"])
    assert [change_record(tenant, change, operator) for _ in range(2)] == [True, False]


def test_a_reference_is_tidied_like_any_other_search(db):
    tenant = adopted(platform_id="42")
    assert list(search(Tenant.objects.all(), "platform:4\x002")) == [tenant]


def test_tags_that_differ_in_case_or_accents_are_one(operator):
    one, other = adopted(), adopted("Outra")
    change_record(one, RecordChange(tags=["Região", "vip"]), operator)
    change_record(other, RecordChange(tags=["REGIAO", "regiao"]), operator)
    change_record(one, RecordChange(remove_tags=["VIP"], add_tags=["regiao"]), operator)
    assert record_of(one).tags == record_of(other).tags == ["Região"] and Tag.objects.count() == 2


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (("", "COMPRAS@cliente.example", "1"), [(BUYER.name, "COMPRAS@cliente.example", "1")]),
        (("Márcia Compras", "", "2"), [(BUYER.name, BUYER.email, "2")]),
        (("Márcia Compras", "b@cliente.example", ""), [BUYER, (BUYER.name, "b@cliente.example", "")]),
        (("Recepção", "", BUYER.phone), [BUYER, ("Recepção", "", BUYER.phone)]),
    ],
)
def test_a_contact_is_merged_only_into_the_same_person(operator, given, expected):
    tenant = adopted()
    for contact in (BUYER, ContactInput(*given), ContactInput(*given)):
        change_record(tenant, RecordChange(contact=contact), operator)
    assert record_of(tenant).contacts == expected


@pytest.mark.parametrize(
    ("change", "field", "code"),
    [
        (RecordChange(cnpj="1234567000195"), "cnpj", "cnpj_shape"),
        (RecordChange(cnpj="12345678000190"), "cnpj", "cnpj_digits"),
        (RecordChange(owner="left"), "owner", "owner_inactive"),
        (RecordChange(owner="never"), "owner", "owner_unknown"),
        (RecordChange(owner="team@example.com"), "owner", "owner_ambiguous"),
        (RecordChange(due="12/31/2027"), "due", "date_month_first"),
        (RecordChange(due="46000"), "due", "date_serial"),
        (RecordChange(template="Varejo"), "template", "template_not_recordable"),
        (RecordChange(template="Atacado"), "template", "template_not_listed"),
        (RecordChange(tags=["x" * 41]), "tags", "too_long"),
        (RecordChange(tags=list(map(str, range(21)))), "tags", "record_full"),
        (RecordChange(contact=ContactInput(email="a@b.example, c@d.example")), "contact_email", "bad_email"),
        (RecordChange(note="a\0b"), "note", "not_text"),
    ],
)
def test_bad_input_is_refused_by_field(operator, retail, change, field, code):
    User.objects.create(username="left", is_active=False)
    User.objects.bulk_create(User(username=name, email="team@example.com") for name in "ab")
    with pytest.raises(InvalidInputError) as refusal:
        change_record(adopted(adopted=False), change, operator)
    assert (refusal.value.field, refusal.value.code, Event.objects.count()) == (field, code, 0)


def test_it_takes_the_permission_and_an_open_customer(operator):
    with pytest.raises(ServiceError, match="may not"):
        change_record(adopted(), FULL, Actor("browser", User.objects.create(username="viewer")))
    with pytest.raises(ServiceError, match="closed"):
        change_record(adopted("Fechada", state=State.CLOSED), FULL, operator)


def test_a_tenant_is_found_by_every_part_of_its_record(operator):
    tenant = adopted(external_id="11.222.333/0001-81", platform_id="4207", domain="bi.sol.example")
    adopted("Outra")
    change_record(tenant, FULL, operator)
    terms = ["padaria", "12abc34501de35", "12.ABC.345/01DE-35", "12 ABC 345 01DE 35", "11222333000181", "4207"]
    terms += ["platform:4207", "bi.sol", "marcia", "compras@cliente", "5550-0199", "regiao sul"]
    assert [term for term in terms if list(search(Tenant.objects.all(), term)) != [tenant]] == []


def test_writing_many_records_takes_no_query_for_each(operator):
    counts = []
    for size in (2, 20):
        changes = [(adopted(f"Loja {size}-{number}").pk, FULL) for number in range(size)]
        with CaptureQueriesContext(connection) as queries:
            assert write_records(changes, operator) == size
        counts.append(len(queries))
    assert counts[0] == counts[1]
