"""The pages: sharing, deleting, exposure, permissions, and what they cost."""

import html
import re
from datetime import timedelta
from hashlib import sha256

import pytest
import requests
from django.contrib.auth.models import Permission, User
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import reverse
from django.utils import timezone

from filesrepo import deletion, links, visibility
from filesrepo.mirror import refreshing
from filesrepo.models import File, Link, TenantFileStats, files_url
from filesrepo.uploads.receiving import Choice
from onboarding.models import Tenant
from onboarding.services import sync
from portal.audit.actions import ACTIONS
from portal.audit.models import Event
from portal.horusbi import storage
from portal.horusbi.files import Files
from portal.jobs.models import Job
from portal.ui.tags import moment
from tests.support.work import drain, reload

pytestmark = pytest.mark.database
FILES, UPLOADS, EXPOSURE = (f"/admin/filesrepo/{name}/" for name in ("file", "upload", "exposure"))
PATCH = "PATCH /tenant/files/:id"


@pytest.fixture
def add(sandbox, tenant):
    def make(name, content=b"content", **details):
        made = sandbox.add_file(tenant.platform_id, name, content, **details)
        refreshing.refresh(tenant)
        return File.objects.get(platform_id=made.id)

    return make


@pytest.fixture
def other_tenant(sandbox, tenant, operator):
    sandbox.add_tenant("Quitanda São João", "2017")
    sync.request_sync(operator)
    drain()
    return Tenant.objects.get(external_id="2017")


def url(name, *args):
    return reverse(f"filesrepo:{name}", args=args)


def hidden_fields(answer):
    form = answer.text.partition('class="card narrow"')[2]
    return {name: html.unescape(value) for name, value in re.findall(r'"hidden" name="(\w+)" value="(.*?)"', form)}


def confirm(client, address):
    return client.post(address, hidden_fields(client.get(address)))


def listed(client, address=FILES, **query):
    return [file.name for file in client.get(address, query).context["cl"].result_list]


def test_the_list_searches_filters_and_sorts(admin_client, tenant, add):
    add("Relatório AÇÃO.csv", b"123", origin="etl")
    add("<b>logo</b>.png", b"1", origin="dw")
    assert listed(admin_client, q="acao RELAT") == listed(admin_client, origin__exact="etl") == ["Relatório AÇÃO.csv"]
    assert listed(admin_client, visibility="public", tenant=tenant.pk) == ["<b>logo</b>.png"]
    assert listed(admin_client, o="-1") == listed(admin_client)[::-1]
    assert "<b>logo" not in admin_client.get(FILES).text
    add('"{marks}" {0.real}.txt', b"1")
    assert listed(admin_client, q="marks") == ['"{marks}" {0.real}.txt']
    assert admin_client.get(FILES, {"tenant__token__isnull": "1"}).status_code == 400
    assert admin_client.get(FILES, {"tenant": "x"}).status_code == 302


@pytest.mark.parametrize("column", range(7))
def test_every_column_of_files_sorts_both_ways(admin_client, sandbox, add, other_tenant, column):
    add("Área.csv", b"1", origin="api", user="ana")
    sandbox.add_file(other_tenant.platform_id, "b.csv", b"22", origin="dw", user="Beto")
    refreshing.refresh(other_tenant)
    assert listed(admin_client, o=column) == listed(admin_client, o=f"-{column}")[::-1] == ["Área.csv", "b.csv"]
    assert f'href="?o=-{column}"' in admin_client.get(FILES, {"o": column}).text
    assert f'href="?o={column}"' in admin_client.get(FILES, {"o": f"-{column}"}).text


def test_files_and_uploads_are_found_by_their_tenant(admin_client, sandbox, tenant, add, offer, other_tenant):
    for name in ("vendas 1.csv", "estoque.csv"):
        add(name)
        offer(f"novo {name}", 5)
    for name in ("vendas 7.csv", "padaria.png"):
        sandbox.add_file(other_tenant.platform_id, name)
    refreshing.refresh(other_tenant)

    assert set(listed(admin_client, q="PADARIA")) == {"vendas 1.csv", "estoque.csv", "padaria.png"}
    assert listed(admin_client, q="vendas 1042") == listed(admin_client, q="vendas 1") == ["vendas 1.csv"]
    assert listed(admin_client, q="sao vendas") == ["vendas 7.csv"]
    assert listed(admin_client, q="padaria", tenant=tenant.pk) == []
    assert listed(admin_client, UPLOADS, q="padaria vendas") == ["novo vendas 1.csv"]
    assert listed(admin_client, UPLOADS, q="joao") == listed(admin_client, UPLOADS, tenant=other_tenant.pk) == []

    choices = admin_client.get(url("tenant_choices"), {"q": "csv", "tenant_name": "joão"}).text
    assert f'href="?q=csv&amp;tenant={other_tenant.pk}"' in choices and "Padaria" not in choices


def test_a_tenants_page_queues_nothing_until_its_script_asks(admin_client, tenant):
    address = f"{url('refresh', tenant.pk)}?if_stale"
    assert address in admin_client.get(tenant.get_absolute_url()).text
    assert not Job.objects.active().exists()
    for _ in range(2):
        admin_client.post(address)
        drain()
    assert Job.objects.filter(kind=refreshing.REFRESH.name).count() == 1


def test_opening_a_stale_list_refreshes_it_once(admin_client, sandbox, tenant, add):
    add("a.csv")
    admin_client.get(files_url(tenant.pk))
    assert not Job.objects.active().exists()

    sandbox.add_file(tenant.platform_id, "b.csv")
    TenantFileStats.objects.update(tried_at=timezone.now() - timedelta(minutes=6))
    for _ in range(2):
        admin_client.get(files_url(tenant.pk))
    assert Job.objects.active().count() == 1
    drain()
    assert listed(admin_client, tenant=tenant.pk) == ["b.csv", "a.csv"]


def test_a_link_works_for_its_lifetime_and_appears_only_by_reveal(admin_client, sandbox, tenant, add):
    file = add("a.csv")
    made = admin_client.post(url("sign", file.pk), {"lifetime": 0, "amount": 2, "unit": 60, "note": "Ana"}, follow=True)
    link = Link.objects.get()
    assert "cannot be revoked" in made.text
    assert round((link.expires_at - link.issued_at).total_seconds()) == 120

    secret = admin_client.post(url("reveal_link", link.pk)).json()["secret"]
    token = secret.rpartition("=")[2]
    for address in (made.request["PATH_INFO"], file.get_absolute_url(), tenant.get_absolute_url(), EXPOSURE):
        text = admin_client.get(address).text
        assert "Ana" in text and token not in text
    with connection.cursor() as cursor:
        cursor.execute("SELECT url FROM filesrepo_link")
        assert token not in str([cursor.fetchall(), list(Event.objects.values())])
    assert [ACTIONS[e.action].exposes for e in Event.objects.filter(action__startswith="file.")] == [True, True]
    assert requests.get(secret).content == b"content"
    sandbox.advance_clock(121)
    assert requests.get(secret).status_code == 403


@pytest.mark.parametrize(("amount", "unit"), [(0, 60), (-1, 60), (169, 3600), ("", 60), (1, 1)])
def test_a_lifetime_out_of_range_is_refused_rather_than_clamped(admin_client, sandbox, add, amount, unit):
    answer = admin_client.post(url("sign", add("a.csv").pk), {"lifetime": 0, "amount": amount, "unit": unit})
    assert "The platform allows from 1 minute to 7 days" in answer.text
    assert sandbox.calls("POST /tenant/files/:id/sign") == []


def test_a_hidden_length_cannot_block_the_link_form(admin_client, add):
    address = url("sign", add("a.csv").pk)
    assert 'type="number"' not in admin_client.get(address).text
    assert "Enter a whole number" in admin_client.post(address, {"lifetime": 0, "amount": "1.5", "unit": 60}).text
    admin_client.post(address, {"lifetime": 900, "amount": "1.5", "unit": "x"})
    link = Link.objects.get()
    assert round((link.expires_at - link.issued_at).total_seconds()) == 900


def test_the_page_of_a_deleted_file_or_an_expired_link_says_so(admin_client, add, operator, clock):
    file = add("a.csv")
    link = url("link", links.sign(file, 60, "Ana", operator).pk)
    assert "Ana" in admin_client.get(url("tenant_links", file.tenant_id)).text
    clock.advance(61)
    assert "Ana" not in admin_client.get(url("tenant_links", file.tenant_id)).text
    deletion.request([reload(file)], operator)
    drain()
    for address, words in ((link, "This link no longer works"), (file.get_absolute_url(), "no longer exists")):
        opened, refreshed = admin_client.get(address), admin_client.get(address, headers={"HX-Request": "true"})
        assert (opened.status_code, refreshed.status_code) == (404, 200)
        assert words in opened.text and words in refreshed.text


def test_every_list_shows_a_change_of_visibility(admin_client, tenant, add, operator):
    file = add("a.csv")
    pages = [FILES, files_url(tenant.pk), EXPOSURE, tenant.get_absolute_url(), file.get_absolute_url()]
    visibility.request(file, True, operator)
    assert all("Becoming public" in admin_client.get(address).text for address in pages)
    drain()
    for text in (admin_client.get(address).text for address in pages):
        assert "Becoming" not in text and '<span class="badge warn">Public</span>' in text


@pytest.mark.parametrize("mended_by", ["asking again", "someone else"])
def test_a_file_that_could_not_be_made_private_is_flagged_until_it_is(
    admin_client, sandbox, tenant, add, operator, clock, mended_by
):
    file = add("a.csv", origin="dw")
    pages = [FILES, files_url(tenant.pk), EXPOSURE, tenant.get_absolute_url()]
    sandbox.fault(PATCH, "unauthorized")
    visibility.request(file, False, operator)
    drain()
    clock.advance(3600)
    admin_client.force_login(User.objects.get())
    assert all("Not made private" in admin_client.get(address).text for address in pages)
    assert "rejected the Tenant Token" in admin_client.get(EXPOSURE).text

    if mended_by == "asking again":
        visibility.request(file, False, operator)
        drain()
        visibility.request(reload(file), True, operator)
        drain()
    else:
        Files(tenant.api()).set_public(file.platform_id, False)
        refreshing.refresh(tenant)
    assert not any("Not made private" in admin_client.get(address).text for address in pages)


def test_a_replaced_file_shows_its_new_date(admin_client, add, spooled, clock):
    file = add("a.csv")
    clock.advance(3 * 86400)
    spooled("a.csv", b"new", Choice.REPLACE)
    drain()
    admin_client.force_login(User.objects.get())
    for address in (FILES, file.get_absolute_url()):
        assert moment(reload(file).replaced_at) in admin_client.get(address).text


def test_records_that_cannot_be_read_are_shown(admin_client, sandbox, tenant, add):
    odd = add("odd.csv")
    sandbox.add_file(tenant.platform_id, "no-id.csv")
    sandbox.fault("GET /tenant/files", "edit", edits={"data.rows.0.id": None, "data.rows.1.public": "?"}, times=9)
    refreshing.refresh(tenant)
    for address in (files_url(tenant.pk), EXPOSURE):
        text = admin_client.get(address).text
        assert "1 more file whose record" in text and "no-id.csv" in text and "May be public" in text
    assert "latest answer: Visibility." in admin_client.get(odd.get_absolute_url()).text


def test_visibility_is_not_changed_while_it_cannot_be_read(sandbox, add, operator):
    visibility.request(add("a.csv"), False, operator)
    sandbox.fault("GET /tenant/files/:id", "edit", edits={"data.public": None})
    drain()
    assert sandbox.calls(PATCH) == []


def test_an_origin_is_told_in_plain_words(admin_client, add, spooled):
    spooled("ours.csv", b"x")
    drain()
    add("export.xlsx", origin="dw")
    for name, words in (("ours.csv", "This portal"), ("export.xlsx", "Export or Cadastro")):
        assert f"<dd>{words}</dd>" in admin_client.get(File.objects.get(name=name).get_absolute_url()).text
        assert f">{words}</td>" in admin_client.get(FILES).text
    assert "Sistema" not in admin_client.get(FILES).text


def test_a_download_is_an_audited_post_with_a_short_link(admin_client, sandbox, add):
    file = add("a.csv")
    assert admin_client.get(url("download", file.pk)).status_code == 405
    assert requests.get(admin_client.post(url("download", file.pk)).json()["secret"]).content == b"content"
    assert Event.objects.get(action="file.downloaded").target == "a.csv"
    assert Link.objects.get().expires_at < timezone.now() + timedelta(seconds=61)

    sandbox.remove_file(file.platform_id)
    assert "no longer has this file" in admin_client.post(url("download", file.pk)).json()["error"]
    assert not File.objects.exists()


@pytest.mark.parametrize("toggles", [False, True])
def test_visibility_is_read_back_and_never_repeated_blindly(admin_client, sandbox, tenant, add, toggles):
    sandbox.configure(patch_toggles=toggles)
    file = add("a.csv")
    for name, public in (("make_public", True), ("make_public", True), ("make_private", False)):
        sandbox.drop_next_answer(PATCH)
        confirm(admin_client, url(name, file.pk))
        drain()
        assert reload(file).public == sandbox.files(tenant.platform_id)[0].public == public
        assert TenantFileStats.objects.get().public_count == public
    assert len(sandbox.calls(PATCH)) == 2


def test_a_bulk_delete_explains_each_refusal_and_survives_a_lost_answer(admin_client, sandbox, add, on_platform):
    chosen = [add("a.csv").pk, add("foto.png", origin="dw", referenced=True).pk, add("b.csv").pk]
    add("other.csv")
    asked = admin_client.post(url("delete"), {"file": chosen})
    assert "purges the bytes later" in asked.text
    assert not Job.objects.active().exists()

    sandbox.drop_next_answer("DELETE /tenant/files/:id")
    back = admin_client.post(url("delete"), hidden_fields(asked) | {"file": chosen}).url
    drain()
    assert set(on_platform()) == set(listed(admin_client)) == {"foto.png", "other.csv"}
    assert "“foto.png” was not deleted. A Cadastro (writeback)" in admin_client.get(back).text
    assert sorted(Event.objects.filter(action="file.deleted").values_list("target", "who")) == [
        ("a.csv", "admin"),
        ("b.csv", "admin"),
    ]


def test_a_refused_deletion_is_explained_on_the_search_that_it_began_in(admin_client, add):
    file, search = add("foto.png", origin="dw", referenced=True), f"{FILES}?q=foto&o=-1"
    asked = admin_client.post(url("delete"), {"file": file.pk}, headers={"Referer": f"http://testserver{search}"})
    back = admin_client.post(url("delete"), hidden_fields(asked)).url
    drain()
    assert back == search
    assert "“foto.png” was not deleted. A Cadastro (writeback)" in admin_client.get(back).text


@pytest.mark.parametrize("action", ["delete", "make_public"])
def test_a_confirmation_asks_again_about_a_file_that_has_changed(admin_client, add, spooled, action):
    file = add("a.csv")
    address = f"{url(action)}?file={file.pk}" if action == "delete" else url(action, file.pk)
    asked = admin_client.get(address)
    spooled("a.csv", b"CONTENT", Choice.REPLACE)
    drain()

    asked_again = admin_client.post(address, hidden_fields(asked))
    assert "changed after this page was shown" in asked_again.text
    assert not Job.objects.active().exists()
    admin_client.post(address, hidden_fields(asked_again))
    drain()
    assert not File.objects.filter(public=False).exists()


def test_a_confirmation_that_names_no_version_asks_again(admin_client, tenant, add):
    file = add("a.csv")
    for address in (url("delete"), url("make_public", file.pk)):
        assert file.version in admin_client.post(address, {"file": file.pk, "confirmed": 1}).text
    offered = {"files": [{"name": "a.csv", "size": 1, "choice": "replace"}]}
    [verdict] = admin_client.post(url("offer", tenant.pk), offered, "application/json").json()["files"]
    assert verdict["target"] == file.version
    assert not Job.objects.active().exists()


def test_a_file_that_changed_while_its_job_waited_is_not_made_public(admin_client, sandbox, tenant, add, operator):
    file = add("a.csv")
    visibility.request(file, True, operator)
    Files(tenant.api()).overwrite("a.csv", "text/csv", storage.Content(8, iter([b"salaries"])))
    drain()
    assert sandbox.calls(PATCH) == []
    assert "it was left private" in admin_client.get(file.get_absolute_url()).text
    assert "Not made public" in admin_client.get(FILES).text


def test_a_deletion_that_fails_leaves_no_file_marked(admin_client, sandbox, add):
    file = add("a.csv")
    sandbox.fault("DELETE /tenant/files/:id", "unauthorized")
    confirm(admin_client, f"{url('delete')}?file={file.pk}")
    drain()
    assert reload(file).deleter is None
    assert "rejected the Tenant Token" in admin_client.get(file.get_absolute_url()).text


def test_exposure_lists_what_is_open_and_admits_what_it_could_not_see(admin_client, sandbox, add, operator):
    add("export.xlsx", origin="dw")
    add("private.csv")
    links.sign(add("shared.csv"), 60, "", operator)
    Link.objects.filter(pk=links.sign(add("expired.csv"), 60, "", operator).pk).update(expires_at=timezone.now())
    for name in ("Sem Token", "Recusado"):
        sandbox.add_tenant(name, name)
    sync.request_sync(operator)
    drain()
    Tenant.objects.filter(name="Sem Token").update(token=None, token_fingerprint=None)
    Tenant.objects.filter(name="Recusado").update(token="stale")
    refreshing.request_all(operator)
    drain()

    text = admin_client.get(EXPOSURE).text
    for shown in ("export.xlsx", "shared.csv", "Issued by admin", "has no Tenant Token", "rejected the Tenant Token"):
        assert shown in text
    assert "private.csv" not in text and "expired.csv" not in text


def test_a_viewer_sees_no_button_and_can_use_none(client, tenant, add, offer, operator):
    file, upload = add("a.csv"), offer("b.csv", 5).upload
    link = links.sign(file, 60, "", operator)
    viewer = User.objects.create_user("viewer", is_staff=True)
    viewer.user_permissions.set(Permission.objects.filter(codename__in=["view_file", "view_tenant"]))
    client.force_login(viewer)
    pages = [FILES, UPLOADS, EXPOSURE, files_url(tenant.pk), *(x.get_absolute_url() for x in (file, upload, tenant))]
    answers = [client.get(address) for address in pages]
    assert {answer.status_code for answer in answers} == {200}

    forbidden = [url(name, file.pk) for name in ("sign", "download", "make_public")] + [url("delete")]
    forbidden += [url("link", link.pk), url("offer", tenant.pk), url("cancel", upload.pk), url("tus", tenant.pk)]
    forbidden += [url(name) for name in ("retry_all", "cancel_all", "report_page")]
    for address in forbidden:
        assert not any(address in answer.text for answer in answers)
        assert client.post(address).status_code == 403


def test_query_counts_do_not_grow_with_rows(admin_client, sandbox, tenant, add, offer, operator):
    def grow(numbers):
        for number in numbers:
            links.sign(add(f"public-{number}", origin="dw"), 600, "", operator)
            offer(f"upload-{number}", 5)
            Tenant.objects.create(name=f"Tenant {number}", state="adopted")

    def counts():
        for address in (FILES, f"{FILES}?q=public", files_url(tenant.pk), UPLOADS, EXPOSURE, tenant.get_absolute_url()):
            admin_client.get(address)
            with CaptureQueriesContext(connection) as queries:
                assert admin_client.get(address).status_code == 200
            yield len(queries)

    grow(range(4))
    few = list(counts())
    sandbox.add_files(tenant.platform_id, 60)
    grow(range(4, 12))
    assert list(counts()) == few


def test_a_bundle_is_split_by_size_and_refused_unless_it_adds_up(admin_client, offer, on_platform):
    first, second = offer("a", 1).upload, offer("b", 2).upload

    def send(body):
        address = f"{url('bundle')}?uploads={second.pk},{first.pk}"
        return admin_client.post(address, body, "application/octet-stream").status_code

    assert [send(b"bb"), send(b"bba"), send(b"xxx")] == [409, 204, 409]
    drain()
    assert on_platform() == {"a": sha256(b"a").hexdigest(), "b": sha256(b"bb").hexdigest()}


def test_the_upload_of_a_file_that_was_deleted_no_longer_says_stored(admin_client, spooled):
    upload = spooled("a.txt", b"x")
    drain()
    assert "Deleted since" not in admin_client.get(upload.get_absolute_url()).text

    confirm(admin_client, f"{url('delete')}?file={reload(upload).file_id}")
    drain()
    assert "Deleted since" in admin_client.get(upload.get_absolute_url()).text


def test_a_list_of_every_tenants_files_says_when_each_was_read(admin_client, add):
    add("prices.csv")
    TenantFileStats.objects.update(refreshed_at=(read_at := timezone.now() - timedelta(hours=5)))

    assert f"Last read {moment(read_at)}" in admin_client.get(FILES).text.partition('id="result_list"')[2]
