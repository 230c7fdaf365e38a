"""Putting the same files in many tenants."""

from datetime import timedelta
from hashlib import sha256

import pytest
from django.contrib.auth.models import Permission, User
from django.urls import reverse
from django.utils import timezone

from filesrepo import tasks
from filesrepo.mirror import refreshing
from filesrepo.models import StagedFile, Upload
from filesrepo.rollout.action import PutFiles, options_for_paths
from filesrepo.uploads import actions, spool, staging
from onboarding.batches import controls, scheduling
from onboarding.batches.models import Batch
from onboarding.batches.rollouts import previews
from onboarding.models import Tenant
from onboarding.services import sync
from portal.audit.models import Event
from portal.audit.trail import Actor
from portal.core.errors import ServiceError
from portal.horusbi.files import Files
from portal.horusbi.storage import Content
from tests.onboarding.batches.rollouts import stages
from tests.support.work import drain, reload, step

pytestmark = pytest.mark.database
NEW = sha256(b"new").hexdigest()
PRESIGN = "POST /tenant/files/presign"


@pytest.fixture
def tenants(sandbox, tenant, operator):
    for number in range(3):
        sandbox.add_tenant(f"Loja {number}", str(number))
    sync.request_sync(operator)
    drain()
    return list(Tenant.objects.order_by("pk"))


@pytest.fixture
def preview(tenants, operator, tmp_path):
    def make(*names, count=4, actor=operator, **choices):
        paths = [tmp_path / name for name in names]
        for path in paths:
            path.write_bytes(b"new")
        options = options_for_paths(paths, Actor.command(), **choices)
        batch, _job = previews.create(PutFiles(), [each.pk for each in tenants[:count]], options, actor)
        drain()
        return reload(batch)

    return make


@pytest.fixture
def held(sandbox, tenants):
    return lambda: [{f.file_name: f.sha256 for f in sandbox.files(each.platform_id)} for each in tenants]


def run(batch, operator):
    previews.confirm(batch, operator, trial=False)
    drain()


def copies():
    tasks.clean_up()
    return len(list(spool.folder().iterdir()))


def put(tenant, name, content):
    Files(tenant.api()).overwrite(name, "text/csv", Content(len(content), [content]))
    return sha256(content).hexdigest()


def test_one_copy_serves_every_tenant_and_a_name_in_use_is_skipped(sandbox, tenants, preview, operator, held):
    before = put(tenants[1], "logo.png", b"before the preview")
    batch = preview("logo.png", public=True)
    assert stages(batch) == ["pending", "unchanged", "pending", "pending"]
    after = put(tenants[2], "logo.png", b"after the preview")
    previews.confirm(batch, operator, trial=False)
    while reload(batch).state == "running":
        assert copies() == 1
        step()

    assert held() == [{"logo.png": digest} for digest in (NEW, before, after, NEW)]
    assert [sandbox.files(each.platform_id)[0].public for each in tenants] == [True, False, False, True]
    assert stages(batch) == ["done", "unchanged", "unchanged", "done"]
    events = Event.objects.filter(action__in=["file.uploaded", "file.made_public"])
    assert [(each.who, each.detail["rollout"]) for each in events] == [("admin", batch.pk)] * 4
    assert (copies(), Upload.objects.filter(state__in=["failed", "clashed"]).count()) == (0, 0)


def test_only_the_version_that_the_preview_showed_is_replaced(tenants, preview, operator, held):
    for each in tenants[:3]:
        put(each, "a.csv", b"shown")
    batch = preview("a.csv", replace=True)
    assert [row.error_text for row in batch.rows.order_by("number")] == ["Replace “a.csv”."] * 3 + ["Add “a.csv”."]
    changed = [put(each, "a.csv", b"changed since") for each in tenants[1:]]
    # The mirror learns of one change, and not of the others.
    refreshing.refresh(tenants[1])
    run(batch, operator)
    assert held() == [{"a.csv": digest} for digest in (NEW, *changed)]
    assert stages(batch) == ["done", "skipped", "skipped", "skipped"]


@pytest.mark.parametrize("known", [True, False], ids=["in the preview", "on the way"])
def test_a_tenant_that_got_only_some_files_says_so_and_ends_the_trial(sandbox, tenants, preview, operator, known):
    for each in tenants[:2]:
        for _ in range(1 + known):
            sandbox.add_file(each.platform_id, "b.csv", b"shown")
    batch = preview("a.csv", "b.csv", count=2, replace=True)
    if not known:
        put(tenants[0], "b.csv", b"changed since")
    previews.confirm(batch, operator)
    drain()
    assert (reload(batch).state, stages(batch)) == ("paused", ["done", "pending"])
    assert batch.rows.get(number=1).error_text.startswith("Only part of it was done. “b.csv”")
    assert batch.rows.missed().count() == 2


def test_a_retry_does_not_widen_the_consent(sandbox, tenants, preview, operator, held):
    put(tenants[0], "b.csv", b"shown")
    batch = preview("a.csv", "b.csv", count=1, replace=True)
    changed = put(tenants[0], "b.csv", b"changed since")
    sandbox.fault(PRESIGN, "unauthorized")
    run(batch, operator)
    assert (stages(batch), copies()) == (["failed"], 2)
    controls.retry_failed(batch, operator)
    drain()
    assert held()[0] == {"a.csv": NEW, "b.csv": changed}
    assert copies() == 0


@pytest.mark.parametrize("route", [PRESIGN, "PATCH /tenant/files/:id"])
def test_retrying_the_failed_does_only_what_is_left(sandbox, tenants, preview, operator, held, route):
    batch = preview("a.csv", "b.csv", count=1, public=True)
    sandbox.fault(route, "unauthorized")
    run(batch, operator)
    assert stages(batch) == ["failed"]
    controls.retry_failed(batch, operator)
    drain()
    assert sorted((f.file_name, f.public) for f in sandbox.files(tenants[0].platform_id)) == [
        ("a.csv", True),
        ("b.csv", True),
    ]
    assert (stages(batch), Upload.objects.count()) == (["done"], 2)


def test_a_failed_upload_keeps_the_copy_after_its_rollout_has_let_go(sandbox, preview, operator, held, clock):
    batch = preview("a.csv", count=1)
    sandbox.fault(PRESIGN, "unauthorized")
    run(batch, operator)
    clock.advance(2 * 86400)
    scheduling.sweep()
    assert (reload(batch).erased, copies()) == (True, 1)
    actions.retry(Upload.objects.get(), operator)
    drain()
    assert (held()[0], copies()) == ({"a.csv": NEW}, 0)


def test_the_copy_waits_for_a_late_start_but_not_for_an_abandoned_preview(preview, operator, clock):
    later = preview("a.csv")
    previews.confirm(later, operator, starts_at=timezone.now() + timedelta(days=5))
    preview("b.csv")
    assert copies() == 2
    clock.advance(2 * 86400)
    previews.discard_old()
    assert copies() == 1
    controls.cancel(later, operator)
    assert (copies(), StagedFile.objects.count()) == (0, 0)


def test_a_copy_that_a_restore_lacks_fails_plainly(preview, operator):
    batch = preview("a.csv", count=1)
    next(spool.folder().iterdir()).unlink()
    run(batch, operator)
    assert "The spool does not have “a.csv”" in batch.rows.get().error_text


def test_a_restored_upload_makes_nothing_public(sandbox, tenants, preview, operator):
    batch = preview("a.csv", count=1, public=True)
    previews.confirm(batch, operator)
    step()
    assert Upload.objects.update(requested_in_database="another copy") == 1
    drain()
    assert [file.public for file in sandbox.files(tenants[0].platform_id)] == [False]
    assert "stored, but not made public" in batch.rows.get().error_text


def test_a_tenant_that_cannot_be_read_is_flagged_in_the_preview(sandbox, preview):
    sandbox.fault("GET /tenant/files", "unauthorized")
    assert [each["code"] for each in preview("a.csv", count=1).rows.get().warnings] == ["rollout_files_unread"]


@pytest.mark.parametrize("choice", ["replace", "public"])
def test_replacing_and_publishing_take_their_permissions(preview, choice):
    user = User.objects.create(username="bia", is_staff=True)
    user.user_permissions.set(Permission.objects.filter(codename__in=["run_batch", "upload_file"]))
    with pytest.raises(ServiceError, match="may not do this"):
        preview("a.csv", actor=Actor("browser", user, "bia"), **{choice: True})
    assert preview("a.csv", actor=Actor("browser", user, "bia")).state == "preview"


def test_a_command_stages_all_of_its_files_or_none(tenant, tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("a.csv", "sub/a.csv"):
        (tmp_path / name).write_bytes(b"x")
    for other, why in (("sub/a.csv", "has this name"), ("sub", "is not a file"), ("missing", "No such file")):
        with pytest.raises(ServiceError, match=why):
            options_for_paths([tmp_path / "a.csv", tmp_path / other], Actor.command())
    assert copies() == 0


def test_a_browser_fills_its_tray_through_the_uploader(admin_client, tenant, operator, on_platform):
    chosen = admin_client.post(reverse("batches:select"), {"all": ""}).url
    form = f"{chosen}upload/"
    assert "Choose at least one file." in admin_client.post(form, {"in_use": "skip"}).text
    offered = {"files": [{"name": "a.csv", "size": 3, "version": "1"}]}
    [file] = admin_client.post(reverse("filesrepo:tray:offer"), offered, "application/json").json()["files"]
    assert "A file is unfinished." in admin_client.post(form, {"in_use": "skip"}).text
    headers = {"Tus-Resumable": "1.0.0", "Upload-Offset": "0"}
    assert (
        admin_client.patch(file["url"], b"new", "application/offset+octet-stream", headers=headers).status_code == 204
    )
    admin_client.post(form, {"in_use": "skip"})
    drain()
    previews.confirm(Batch.objects.get(), operator)
    assert staging.Tray.of(operator).listing() == []
    drain()
    assert on_platform() == {"a.csv": NEW}


@pytest.mark.parametrize(("choices", "in_flight"), [({}, 3), ({"replace": True}, 2), ({"public": True}, 2)])
def test_the_first_goes_alone_and_only_adding_then_widens_at_once(preview, operator, choices, in_flight):
    batch = preview("a.csv", **choices)
    previews.confirm(batch, operator, trial=False)
    assert stages(batch) == ["started", "pending", "pending", "pending"]

    while stages(batch)[0] == "started":
        step()

    assert stages(batch).count("started") == in_flight
