import pytest
from django.contrib.auth.models import Permission
from django.db import connection
from django.test.utils import CaptureQueriesContext
from playwright.sync_api import expect

from filesrepo.models import File
from onboarding.models import State, Tenant
from onboarding.services import lifecycle, records
from onboarding.services.record_changes import ContactInput, RecordChange
from portal.audit.trail import Actor
from portal.core.text import fold

pytestmark = pytest.mark.database
URL = "/admin/search/"


def make(name, external_id, platform_id, *, file=None, domain="", **record):
    tenant = Tenant(name=name, external_id=external_id, platform_id=platform_id, domain=domain, state=State.ADOPTED)
    lifecycle.update_derived_fields(tenant)
    tenant.save()
    records.change_record(tenant, RecordChange(**record), Actor.system())
    if file:
        File.objects.create(tenant=tenant, name=file, search_text=fold(file), size=1, created_at=tenant.requested_at)
    return tenant


@pytest.fixture
def bakery(db):
    make("Oficina Lua", "lua", "8", tags=["Norte"])
    contact = ContactInput("Conceição Dias", "compras@trigo.example", "(11) 98765-4321")
    record = {"cnpj": "12ABC34501DE35", "tags": ["Prioritário"], "contact": contact}
    return make("Padaria São João", "crm-77", "4209", file="Balanço.csv", domain="pao.example", **record)


def found(client, term):
    return [(tenant.name, dict(matches)) for tenant, matches in client.get(URL, {"q": term}).context["tenants"]["rows"]]


def test_each_fact_finds_its_tenant_and_is_named(admin_client, bakery):
    terms = {
        "sao JOAO": ["Name"],
        "12.abc.345/01de-35": ["CNPJ"],
        "12ABC34501DE35": ["CNPJ"],
        "12 ABC 345 01DE 35": ["CNPJ"],
        "12.ABC.345": ["CNPJ"],
        "crm-77": ["External id"],
        "4209": ["Id on the platform"],
        "platform:4209": ["Id on the platform"],
        "pao.example": ["Domain"],
        "conceicao": ["Contact"],
        "@trigo.example": ["Contact"],
        "98765-4321": ["Contact"],
        "prioritario": ["Tag"],
        "padaria prioritário": ["Name", "Tag"],
    }
    for term, labels in terms.items():
        assert [(name, sorted(matches)) for name, matches in found(admin_client, term)] == [(bakery.name, labels)], term
    assert found(admin_client, "8") == [("Oficina Lua", {"Id on the platform": "8"})]
    assert "All matching" not in admin_client.get(URL, {"q": "padaria"}).text
    for term in ("padaria norte", '"', "%", "a OR b*", "\x00zzz", "platform:"):
        assert found(admin_client, term) == [], term


def test_two_characters_begin_a_word_and_one_is_a_word(admin_client, bakery):
    make("JB Peças", "loja-7", "1")
    terms = {"jb": ["JB Peças"], "PE": ["JB Peças"], "7": ["JB Peças"], "77": [bakery.name], "no": ["Oficina Lua"]}
    for term, names in (terms | {"sa jo": [bakery.name], "ao": [], "j": [], "padaria ao": [bakery.name]}).items():
        assert [name for name, _matches in found(admin_client, term)] == names, term
    assert "from three characters" in admin_client.get(URL, {"q": "ba"}).text


def test_a_short_word_may_follow_punctuation(admin_client):
    names = ["Filial Campinas/SP", "Filial (SP)", "filial_sp"]
    for number, name in enumerate([*names, "Hospital"]):
        make(name, f"loja-{number}", str(number))
    assert dict(found(admin_client, "sp")) == {name: {"Name": name} for name in names}


def test_an_exact_id_comes_before_newer_tenants_and_queries_do_not_grow(admin_client):
    def search():
        with CaptureQueriesContext(connection) as queries:
            context = admin_client.get(URL, {"q": "100"}).context
        return context["tenants"], len(queries)

    oldest = make("Antiga", "100", "1", file="100.csv", tags=["a"])
    search()
    _few, before = search()
    for number in range(60):
        make(f"Loja 100{number}", f"l{number}", f"p{number}", file=f"100-{number}.csv", tags=["a"])
    many, after = search()
    assert (many["rows"][0][0], len(many["rows"]), many["more"], after) == (oldest, 10, True, before)


def test_files_are_found_only_by_those_who_may_see_them(admin_client, bakery, person, signed_in):
    reader = person("reader")
    reader.user_permissions.add(Permission.objects.get(codename="view_tenant"))
    assert "Balanço.csv" in admin_client.get(URL, {"q": "balanco"}).text
    assert "Nothing was found" in signed_in(reader).get(URL, {"q": "balanco"}).text


def test_a_slash_reaches_the_box_on_a_phone_but_not_from_a_field(visit, bakery):
    page = visit("/admin/onboarding/tenant/")
    page.set_viewport_size({"width": 390, "height": 800})
    page.locator("#searchbar").press_sequentially("a/b")
    expect(page.locator("#searchbar")).to_have_value("a/b")
    page.locator("h1").click()
    page.keyboard.type("/12.ABC.345/01DE-35\n")
    expect(page.locator("#found-tenants")).to_contain_text("CNPJ: 12.ABC.345/01DE-35")
    page.get_by_role("link", name=bakery.name).click()
    expect(page.locator("h1")).to_have_text(bakery.name)
