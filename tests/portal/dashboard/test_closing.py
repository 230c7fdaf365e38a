import io
import json
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from django.apps import apps
from django.contrib.auth.models import Permission
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import call_command
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.urls import reverse
from playwright.sync_api import expect

from filesrepo import links
from filesrepo.mirror import refreshing
from filesrepo.models import File
from onboarding.batches.models import Row
from onboarding.models import Agent, Note, State, Tenant
from onboarding.services import decisions, loads, records, remote_variables, sync, tenant_search
from onboarding.services.locks import lock_tenant
from onboarding.services.record_changes import ContactInput, RecordChange
from portal.audit.models import Event
from portal.audit.trail import Actor
from portal.core.errors import ServiceError
from portal.crypto import rotation
from portal.crypto.models import Draft, Installation
from portal.customer import links as setup_links
from portal.dashboard.closing import holdings, services
from portal.dashboard.closing.export import export_customer
from portal.jobs.models import Job
from portal.sandbox import catalogue
from tests.onboarding.batches import rollouts
from tests.support import leaks
from tests.support.editor import Editor
from tests.support.servers import wait_for
from tests.support.work import drain, onboard, reload, request_tenant, step

# Scrubbing cannot run in a transaction.
pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.database]


@pytest.fixture
def close(operator):
    def run(tenant, *, actor=operator, delete_files=False, **consent):
        tenant = reload(tenant)
        shown = {"typed_name": tenant.name, "shown": services.Inventory(tenant).version(with_files=delete_files)}
        services.close(tenant, actor, delete_files=delete_files, **shown | consent)
        return reload(tenant)

    return run


@pytest.fixture
def add_file(sandbox):
    def add(tenant, name, *, seen=True, **details):
        sandbox.add_file(tenant.platform_id, name, b"x", **{"public": False} | details)
        if seen:
            refreshing.refresh(tenant)
        return File.objects.filter(tenant=tenant, name=name).first()

    return add


def names_on(sandbox, tenant):
    return sorted(file.file_name for file in sandbox.files(tenant.platform_id))


def all_that_is_stored():
    """Every row, every encrypted value in clear, and on SQLite the bytes of the database's files."""
    models = apps.get_models(include_auto_created=True)
    places = {model._meta.label: repr(list(model._default_manager.values())).encode() for model in models}
    if connection.vendor == "sqlite":
        database = Path(connection.settings_dict["NAME"])
        # In another process: closing a file here would drop SQLite's locks on it.
        places |= {
            path.name: subprocess.check_output(["cat", path]) for path in database.parent.glob(f"{database.name}*")
        }
    return places


def test_every_model_that_points_at_a_tenant_is_accounted_for():
    models = [model for model in apps.get_models(include_auto_created=True) if model is not Tenant]
    pointing = {model for model in models if any(field.attname == "tenant_id" for field in model._meta.fields)}
    for _depth in models:
        targets = {Tenant, *pointing}
        pointing |= {model for model in models if any(field.related_model in targets for field in model._meta.fields)}
    assert pointing - {holding.model for holding in holdings.HOLDINGS} == holdings.NOT_EXPORTED.keys()


def test_markers_are_found_nowhere_after_closing(
    visit, sandbox, admin_client, operator, add_file, settings, mailoutbox
):
    settings.SEND_MAIL, settings.PORTAL_URL = True, "http://127.0.0.1"
    tenant = onboard(variables={"API_KEY": "zqsecret", "CIDADE": "zqplain"})
    other = onboard("Oficina Lua", "77")
    secrets = [tenant.token, tenant.agent.token, "zqsecret"]
    markers = ["zqformname", "zqform@mail.example", "zqformnote", "zqsheetname", "zqsheet@mail.example", "zqsheetnote"]
    markers += ["11987650000", "zqdraftname", "zqplain"]

    def upload_sheet(text):
        sheet = SimpleUploadedFile(
            "s.csv", f"external_id,contact_name,contact_email,contact_phone,notes\n{text}".encode()
        )
        return admin_client.post(reverse("batches:upload"), {"sheet": sheet}).url

    page = visit(reverse("onboarding:record", args=[tenant.pk]))
    page.locator("main input[name$=name]").first.fill("zqformname")
    page.locator("main input[type=email]").first.fill("zqform@mail.example")
    page.keyboard.press("Enter")
    page.locator("main textarea").fill("zqformnote")
    page.locator("main form:has(textarea) button").click()
    expect(page.locator("main p", has_text="zqformnote")).to_be_visible()
    preview = upload_sheet("1042,zqsheetname,zqsheet@mail.example,11987650000,zqsheetnote\n77,Fica Aqui,,,")
    admin_client.post(preview, {"digest": admin_client.get(preview).context["plan"].digest})
    upload_sheet("1042,zqdraftname,,,")
    upload_sheet("77,Outra Pessoa,,,")
    drain()
    setup_links.make(tenant, operator, by_mail=True)
    secrets.append(links.sign(add_file(tenant, "logo.png", public=True), 600, "", operator).url)
    admin_client.get(reverse("batches:tenants_csv"), {"q": "zqformname"})
    drain()
    assert mailoutbox[-1].to == ["zqform@mail.example"]
    assert {marker for marker, _place in leaks.find(markers, all_that_is_stored())} == set(markers)

    visit(tenant.get_absolute_url()).get_by_role("link", name="Close this customer").click()
    drain()
    for line in ("Public files (1)", "Signed links (1)", "Set-up links (1)", "It is dedicated"):
        expect(page.locator("#what-is-live")).to_contain_text(line)
    with page.expect_download() as download:
        page.get_by_role("button", name="Export the customer's data").click()
    exported = Path(download.value.path()).read_text()
    assert [marker for marker in markers + secrets if marker not in exported] == ["zqdraftname", *secrets]
    page.get_by_label("Also delete").check()
    page.get_by_label("to confirm").fill("Padaria")
    page.keyboard.press("Enter")
    expect(page.locator(".messagelist")).to_contain_text("not this customer's name")
    page.get_by_label("to confirm").fill("Padaria Sol")
    page.get_by_role("button", name="Close this customer").dblclick()
    expect(page.locator("#closed")).to_contain_text("One copy of the Tenant Token is kept")
    drain()
    expect(page.locator("#closed")).to_contain_text("Every file that the platform listed is deleted")
    expect(page.locator("#remains")).to_contain_text("Remove the dedicated agent")
    page.goto("about:blank")

    sync.request_sync(operator)
    refreshing.request_all(operator)
    drain()
    assert leaks.find(markers + secrets, all_that_is_stored()) == []
    assert (names_on(sandbox, tenant), Tenant.objects.count(), reload(tenant).state) == ([], 2, State.CLOSED)
    assert (other.contacts.get().name, bool(reload(other).token)) == ("Fica Aqui", True)
    assert "Outra Pessoa" in str(list(Draft.objects.values_list("content")))


def test_no_stale_copy_stays_in_pages_that_were_split_and_merged(close):
    """SQLite leaves copies behind as rows grow and move between pages, even with `secure_delete`."""
    chance = random.Random(1)
    leaving, staying = Tenant.objects.bulk_create(Tenant(name=name, state=State.ADOPTED) for name in "ab")
    notes = Note.objects.bulk_create(Note(tenant=staying if number % 5 else leaving) for number in range(1500))
    with transaction.atomic():
        for note in chance.choices(notes, k=3000):
            text = ("жжж" if note.tenant == leaving else "") + "x" * chance.randrange(600)
            Note.objects.filter(pk=note.pk).update(text=text)
    # The search index keeps text in pieces of three letters.
    records.change_record(leaving, RecordChange(contact=ContactInput("жжж")), Actor.system())
    close(leaving)
    kept = list(Note.objects.values()), list(Tenant.objects.order_by("pk").values())
    drain()
    assert leaks.find(["жжж"], all_that_is_stored()) == []
    assert kept == (list(Note.objects.values()), list(Tenant.objects.order_by("pk").values()))
    records.change_record(staying, RecordChange(contact=ContactInput("still indexed")), Actor.system())
    assert list(tenant_search.search(Tenant.objects.all(), "indexed")) == [staying]


def test_consent_holds_only_for_what_was_shown(tenant, close, add_file, operator, person):
    closer = person("closer")
    closer.user_permissions.add(Permission.objects.get(codename="close_tenant"))
    file = add_file(tenant, "a.csv")
    shown, with_files = (services.Inventory(tenant).version(with_files=each) for each in (False, True))

    def refusal(**arguments):
        with pytest.raises(ServiceError) as raised:
            close(tenant, **arguments)
        return raised.value.message["code"]

    assert refusal(actor=Actor("browser", person("op", "Operator"))) == "permission_denied"
    assert refusal(actor=Actor("browser", closer), delete_files=True) == "permission_denied"
    assert refusal(delete_files=True, shown=shown) == "customer_changed"
    add_file(tenant, "b.csv")
    assert refusal(delete_files=True, shown=with_files) == "customer_changed"
    links.sign(file, 600, "", operator)
    assert refusal(shown=shown) == "customer_changed"
    assert (reload(tenant).state, close(tenant, actor=Actor("browser", closer)).state) == (State.ADOPTED, State.CLOSED)
    assert refusal() == "customer_already_closed"


def test_files_that_were_not_shown_or_cannot_go_are_kept_and_listed(tenant, sandbox, close, add_file, admin_client):
    add_file(tenant, "goes.csv")
    add_file(tenant, "in-use.png", referenced=True, origin="dw")
    add_file(tenant, "unseen.pdf", seen=False, public=True)
    close(tenant, delete_files=True)
    drain()
    assert names_on(sandbox, tenant) == ["in-use.png", "unseen.pdf"]
    text = admin_client.get(tenant.get_absolute_url()).text
    assert all(part in text for part in ("Delete the 2 files that were left", "unseen.pdf", "Cadastro"))
    assert list(Event.objects.filter(action="file.deleted").values_list("target", "who")) == [("goes.csv", "admin")]


@pytest.mark.parametrize("ending", ["platform returns", "person gives up", "restore"])
def test_personal_data_does_not_wait_for_the_platform(tenant, sandbox, close, add_file, admin_client, operator, ending):
    records.change_record(tenant, RecordChange(contact=ContactInput("zqoutage")), operator)
    add_file(tenant, "a.csv")
    sandbox.outage()
    job = close(tenant, delete_files=True).closure.deletion
    step()
    assert (leaks.find(["zqoutage"], all_that_is_stored()), reload(tenant).token) == ([], None)
    assert "Not deleted yet: 1" in admin_client.get(tenant.get_absolute_url()).text
    if ending == "person gives up":
        admin_client.post(reverse("dashboard:stop_deleting", args=[tenant.pk]))
    elif ending == "restore":
        Job.objects.filter(pk=job.pk).update(arguments=job.arguments | {"agreed_in": "another copy@0"})
    sandbox.clear_faults()
    drain()
    left = [] if ending == "platform returns" else ["a.csv"]
    assert (names_on(sandbox, tenant), reload(tenant).closure.file_count) == (left, len(left))
    assert leaks.find([tenant.token, "zqoutage"], all_that_is_stored()) == []


def test_open_work_is_stopped_and_brings_nothing_back(
    tenant, sandbox, close, add_file, spooled, operator, settings, admin_client
):
    admin_client.post(reverse("onboarding:read_variables", args=[tenant.pk]))
    admin_client.post(reverse("onboarding:enter_tenant_token", args=[tenant.pk]), {"token": tenant.token})
    drain()
    assert Draft.objects.count() == 2
    add_file(tenant, "a.csv")
    spooled("waiting.csv", b"never sent")
    loads.request_load(tenant, operator, confirmed=True)
    closed = close(tenant)
    # As a worker would that read the token before the closing.
    refreshing.refresh(tenant)
    drain()
    assert (names_on(sandbox, tenant), File.objects.count(), list(settings.SPOOL_DIR.iterdir())) == (["a.csv"], 0, [])
    assert (closed.attention, closed.closure.file_count, Job.objects.filter(state="cancelled").count()) == ("", 1, 2)
    holding_secrets = {
        rows.model for name, rows in rotation.columns() if rows.filter(**{f"{name}__isnull": False}).exists()
    }
    assert holding_secrets <= {Installation}


def test_a_listing_that_was_read_before_the_closing_brings_no_variable_back(sandbox, close):
    """A rollout's preview reads many tenants in one job, which closing one of them does not cancel."""
    tenant = onboard(variables={"CIDADE": "Santos"})
    listed = remote_variables.fetch(tenant)
    close(tenant)
    with lock_tenant(tenant.pk) as locked:
        remote_variables.update_copy(locked, listed, {})
    assert not tenant.variables.exists()


def test_the_drafts_that_name_the_customer_go_and_no_others(sandbox, close, admin_client):
    tenant = onboard(external_id="1")
    for row in (" 1 ,Goes,", f"platform:{tenant.platform_id},Goes,", "77,Stays,1"):
        sheet = SimpleUploadedFile("s.csv", f"external_id,contact_name,first_load\n{row}".encode())
        admin_client.post(reverse("batches:upload"), {"sheet": sheet})
    for action, external_id, name in (("autosave", "1", "Goes"), ("submit", " 1", "Goes"), ("autosave", "7", "Stays")):
        form = admin_client.get(reverse("onboarding:start")).url
        admin_client.post(form, {"action": action, "external_id": external_id, "contact_name": name})
    close(tenant)
    assert ["Stays" in str(draft.content) for draft in Draft.objects.all()] == [True, True]


def test_a_request_whose_answer_was_lost_is_not_adopted_after_closing(sandbox, close, operator, admin_client):
    sandbox.drop_next_answer("POST /tenants")
    tenant = request_tenant()
    step()
    close(tenant)
    sync.request_sync(operator)
    drain()
    assert (len(sandbox.tenants()), Tenant.objects.get().state, Tenant.objects.get().token) == (1, State.CLOSED, None)
    assert "may have created a tenant" in admin_client.get(tenant.get_absolute_url()).text


def test_a_request_that_created_nothing_gives_up_its_external_id(sandbox, close, operator, admin_client):
    decisions.discard(discarded := onboard("Acme"), operator)
    assert "created nothing" in admin_client.get(close(discarded).get_absolute_url()).text

    made = onboard()

    assert (made.state, close(made).external_id) == (State.PROVISIONED, "1042")
    assert Event.objects.get(action="tenant.closed", tenant_id=discarded.pk).target == "1042"


def test_a_rollout_that_was_being_planned_brings_no_value_back(sandbox, close, operator):
    tenants = rollouts.adopt(sandbox, 2)

    def close_once_the_rows_are_read(execute, sql, *args):
        if 'FROM "onboarding_variable"' in sql and read and reload(tenants[0]).state != State.CLOSED:
            read.clear()
            close(tenants[0])
        if sql.startswith('SELECT "batches_row"."id"') and '"batches_row"."secret"' in sql:
            read.append(sql)
        return execute(sql, *args)

    read = []
    with connection.execute_wrapper(close_once_the_rows_are_read):
        batch = rollouts.preview("variable", tenants, operator, key="CIDADE", value="Santos")

    assert [bool(row.secret) for row in Row.objects.order_by("number")] == [False, True]
    assert rollouts.stages(rollouts.finish(batch, operator)) == ["skipped", "done"]


@pytest.mark.parametrize("page", ["variables", "correct"])
def test_a_form_that_is_sent_during_the_closing_waits_for_it(sandbox, close, admin_client, page):
    tenant = onboard(template=12 if page == "variables" else 99, variables={"DB_HOST": "a"})
    url = f"/admin/onboarding/tenant/{tenant.pk}/{page}/"
    if page == "variables":
        url = admin_client.post(url).url
        drain()
    form = Editor(admin_client, url).set("DB_HOST", value="b").press()
    assert "review" in form.url

    def send():
        try:
            return form.press().text
        finally:
            connection.close()

    def is_waiting():
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1 FROM pg_locks WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid))")
            return cursor.fetchone()

    with ThreadPoolExecutor() as pool, transaction.atomic():
        Tenant.objects.select_for_update().get()
        sending = pool.submit(send)
        if connection.vendor == "postgresql":
            wait_for(is_waiting, what="the form to wait")
        close(tenant)

    assert "This form has expired" in sending.result()
    assert (reload(tenant).state, Tenant.objects.count(), tenant.jobs().active().count()) == (State.CLOSED, 1, 0)


def test_a_shared_agent_keeps_its_token_and_a_replaced_one_does_not(sandbox, close, shared_agent):
    replaced = Agent.objects.create(dedicated=True, token="of-a-former-agent")
    close(onboard(agent=shared_agent))
    assert (reload(shared_agent).token, reload(replaced).token) == (catalogue.SHARED_AGENT_TOKEN, None)


def test_the_command_exports_by_platform_id_and_is_audited(tenant, operator):
    call_command("migrate", verbosity=0)
    records.change_record(tenant, RecordChange(due="31/01/2030", tags=["Sul"], owner="admin"), operator)
    call_command("export_customer", f"platform:{tenant.platform_id}", stdout=(out := io.StringIO()))
    held = json.loads(out.getvalue())
    assert (held["tenant"]["due"], held["tenant"]["owner"], held["tags"][0]["tag"]) == ("2030-01-31", "admin", "Sul")
    assert (held["audit_events"][-1]["action"], held["audit_events"][-1]["via"]) == ("tenant.data_exported", "command")
    assert tenant.token_fingerprint not in out.getvalue()


def test_queries_do_not_grow_with_rows(sandbox, close, operator, admin_client, add_file):
    def queries_with(count):
        tenant = onboard(f"Loja {count}", f"l{count}")
        for number in range(count):
            links.sign(add_file(tenant, f"{number}.csv", public=True), 600, "", operator)
            change = RecordChange(contact=ContactInput(f"c{number}"), note=f"n{number}", add_tags=[f"t{count}{number}"])
            records.change_record(tenant, change, operator)
        admin_client.get("/admin/")
        with CaptureQueriesContext(connection) as queries:
            admin_client.get(reverse("dashboard:close", args=[tenant.pk]))
            export_customer(tenant, operator)
            close(tenant)
        return len(queries)

    assert queries_with(1) == queries_with(8)


def test_closing_erases_the_digest_of_what_a_rollout_showed(db, sandbox, operator, close):
    tenants = rollouts.adopt(sandbox, 2)
    rollouts.preview("load", tenants, operator)

    close(tenants[0])

    assert [bool(row.version) for row in Row.objects.order_by("number")] == [False, True]
