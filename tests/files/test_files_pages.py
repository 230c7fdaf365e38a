"""The pages: sharing, deleting, exposure, permissions, and what they cost."""

from datetime import timedelta
from hashlib import sha256

import pytest
import requests
from django.contrib.auth.models import Permission, User
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import reverse
from django.utils import timezone

from filesrepo import refreshing, sharing
from filesrepo.models import File, Link, Shelf, files_url
from onboarding import sync
from onboarding.models import Tenant
from portal.audit.models import Event
from portal.audit.trail import ACTIONS
from portal.jobs.models import Job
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


def url(name, *args):
    return reverse(f"filesrepo:{name}", args=args)


def listed(client, **query):
    return [file.name for file in client.get(FILES, query).context["cl"].result_list]


def test_the_list_searches_filters_and_sorts(admin_client, tenant, add):
    add("Relatório AÇÃO.csv", b"123", origin="etl")
    add("<b>logo</b>.png", b"1", origin="dw")
    assert listed(admin_client, q="acao RELAT") == listed(admin_client, origin__exact="etl") == ["Relatório AÇÃO.csv"]
    assert listed(admin_client, visibility="public", tenant=tenant.pk) == ["<b>logo</b>.png"]
    assert listed(admin_client, o="-1") == listed(admin_client)[::-1]
    assert "<b>logo" not in admin_client.get(FILES).text
    assert admin_client.get(FILES, {"tenant__token__isnull": "1"}).status_code == 400
    assert admin_client.get(FILES, {"tenant": "x"}).status_code == 302


def test_opening_a_stale_list_refreshes_it_once(admin_client, sandbox, tenant, add):
    add("a.csv")
    admin_client.get(files_url(tenant.pk))
    assert not Job.objects.active().exists()

    sandbox.add_file(tenant.platform_id, "b.csv")
    Shelf.objects.update(tried_at=timezone.now() - timedelta(minutes=6))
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
        admin_client.post(url(name, file.pk))
        drain()
        assert reload(file).public == sandbox.files(tenant.platform_id)[0].public == public
        assert Shelf.objects.get().public_count == public
    assert len(sandbox.calls(PATCH)) == 2


def test_a_bulk_delete_explains_each_refusal_and_survives_a_lost_answer(admin_client, sandbox, add, on_platform):
    chosen = [add("a.csv").pk, add("foto.png", origin="dw", referenced=True).pk, add("b.csv").pk]
    add("other.csv")
    assert "purges the bytes later" in admin_client.post(url("delete"), {"file": chosen}).text
    assert not Job.objects.active().exists()

    sandbox.drop_next_answer("DELETE /tenant/files/:id")
    back = admin_client.post(url("delete"), {"file": chosen, "confirmed": 1}).url
    drain()
    assert set(on_platform()) == set(listed(admin_client)) == {"foto.png", "other.csv"}
    assert "“foto.png” was not deleted. A Cadastro (writeback)" in admin_client.get(back).text
    assert sorted(Event.objects.filter(action="file.deleted").values_list("target", "who")) == [
        ("a.csv", "admin"),
        ("b.csv", "admin"),
    ]


def test_a_deletion_that_fails_leaves_no_file_marked(admin_client, sandbox, add):
    file = add("a.csv")
    sandbox.fault("DELETE /tenant/files/:id", "unauthorized")
    admin_client.post(url("delete"), {"file": file.pk, "confirmed": 1})
    drain()
    assert reload(file).deleter is None
    assert "rejected the Tenant Token" in admin_client.get(file.get_absolute_url()).text


def test_exposure_lists_what_is_open_and_admits_what_it_could_not_see(admin_client, sandbox, add, operator):
    add("export.xlsx", origin="dw")
    add("private.csv")
    sharing.sign(add("shared.csv"), 60, "", operator)
    Link.objects.filter(pk=sharing.sign(add("expired.csv"), 60, "", operator).pk).update(expires_at=timezone.now())
    for name in ("Sem Token", "Recusado"):
        sandbox.add_tenant(name, name)
    sync.request_sync(operator)
    drain()
    Tenant.objects.filter(name="Sem Token").update(token=None, token_fingerprint=None)
    Tenant.objects.filter(name="Recusado").update(token="stale")
    refreshing.request_round(operator)
    drain()

    text = admin_client.get(EXPOSURE).text
    for shown in ("export.xlsx", "shared.csv", "Issued by admin", "has no Tenant Token", "rejected the Tenant Token"):
        assert shown in text
    assert "private.csv" not in text and "expired.csv" not in text


def test_a_viewer_sees_no_button_and_can_use_none(client, tenant, add, offer, operator):
    file, upload = add("a.csv"), offer("b.csv", 5).upload
    link = sharing.sign(file, 60, "", operator)
    viewer = User.objects.create_user("viewer", is_staff=True)
    viewer.user_permissions.set(Permission.objects.filter(codename__in=["view_file", "view_tenant"]))
    client.force_login(viewer)
    pages = [FILES, UPLOADS, EXPOSURE, files_url(tenant.pk), *(x.get_absolute_url() for x in (file, upload, tenant))]
    answers = [client.get(address) for address in pages]
    assert {answer.status_code for answer in answers} == {200}

    forbidden = [url(name, file.pk) for name in ("sign", "download", "make_public")] + [url("delete")]
    forbidden += [url("link", link.pk), url("offer", tenant.pk), url("cancel", upload.pk), url("tus", tenant.pk)]
    for address in forbidden:
        assert not any(address in answer.text for answer in answers)
        assert client.post(address).status_code == 403


def test_query_counts_do_not_grow_with_rows(admin_client, sandbox, tenant, add, offer, operator):
    def grow(numbers):
        for number in numbers:
            sharing.sign(add(f"public-{number}", origin="dw"), 600, "", operator)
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
        return admin_client.post(f"{url('bundle')}?uploads={second.pk},{first.pk}", body, "a/b").status_code

    assert [send(b"bb"), send(b"bba"), send(b"xxx")] == [409, 204, 409]
    drain()
    assert on_platform() == {"a": sha256(b"a").hexdigest(), "b": sha256(b"bb").hexdigest()}


def test_the_upload_of_a_file_that_was_deleted_no_longer_says_stored(admin_client, spooled):
    upload = spooled("a.txt", b"x")
    drain()
    assert "Deleted since" not in admin_client.get(upload.get_absolute_url()).text

    admin_client.post(url("delete"), {"file": reload(upload).file_id, "confirmed": ""})
    drain()
    assert "Deleted since" in admin_client.get(upload.get_absolute_url()).text
