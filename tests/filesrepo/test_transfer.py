"""From the spool to the platform: whatever fails, exactly one complete file."""

import hashlib
import io
import os
from datetime import timedelta
from hashlib import sha256

import pytest
from django.core.management import CommandError, call_command
from django.utils import timezone

from filesrepo import deletion, tasks
from filesrepo.mirror import refreshing
from filesrepo.models import File, TenantFileStats, Upload, UploadState
from filesrepo.uploads import actions, receiving, spool
from filesrepo.uploads.local_files import version
from filesrepo.uploads.receiving import Choice
from portal.audit.models import Event
from portal.core.errors import ServiceError
from portal.core.messages import render_message
from portal.jobs.models import Job
from tests.support.work import drain, onboard, reload, step

pytestmark = pytest.mark.database
CONTENT = os.urandom(50_000)
DIGEST = sha256(CONTENT).hexdigest()
PRESIGN, CONFIRM, FORM = (f"POST /tenant/files/{name}" for name in ("presign", "confirm", "upload"))
PUT = "PUT storage"


def test_an_upload_is_stored_mirrored_audited_and_cleared(spooled, on_platform, django_capture_on_commit_callbacks):
    upload = spooled("vendas.csv", CONTENT)
    with django_capture_on_commit_callbacks(execute=True):
        drain()

    assert on_platform() == {"vendas.csv": DIGEST}
    file, event, stats = reload(upload).file, Event.objects.get(action="file.uploaded"), TenantFileStats.objects.get()
    assert (file.size, file.mime, file.uploader, file.uploaded_by) == (50_000, "text/csv", "Sistema", "admin")
    assert (event.who, event.via, event.target) == ("admin", "browser", "vendas.csv")
    assert (stats.file_count, stats.size) == (1, 50_000)
    assert not spool.path(upload).exists()


@pytest.mark.parametrize("content", [CONTENT, b""], ids=["full", "empty"])
def test_a_name_arrives_as_typed_both_new_and_replacing(spooled, on_platform, content):
    for choice, body in ((Choice.ASK, content), (Choice.REPLACE, content[:9])):
        spooled(" relato\u0301rio  #1 100% \"a\" \\ 'b'.txt", body, choice)
        drain()
        assert on_platform() == {" relatório  #1 100% \"a\" \\ 'b'.txt": sha256(body).hexdigest()}


@pytest.mark.parametrize(
    ("route", "fault"),
    [
        *[(PRESIGN, kind) for kind in ("drop_after", "garbage", "rate_limit")],
        *[(PUT, kind) for kind in ("expire", "reset_midway", "drop_after", "error_before", "redirect")],
        *[(CONFIRM, kind) for kind in ("drop_before", "drop_after", "error_after", "garbage", "gateway_timeout")],
        ("GET /tenant/files", "html"),
    ],
)
def test_a_fault_ends_in_one_complete_file(sandbox, spooled, on_platform, route, fault):
    upload = spooled("a.bin", CONTENT)
    sandbox.fault(route, fault)
    drain()

    assert any(call.fault == fault for call in sandbox.calls(route))
    assert on_platform() == {"a.bin": DIGEST}
    assert reload(upload).state == "done"
    assert len(sandbox.calls(PUT)) == (2 if route == PUT else 1)
    assert "Signature" not in str(list(Job.objects.values_list("timeline", "error", "progress")))


def test_a_reservation_reaped_before_its_confirm_is_made_anew(sandbox, spooled, on_platform):
    spooled("a.bin", CONTENT)
    sandbox.fault(CONFIRM, "drop_before")
    step()
    sandbox.reap()
    drain()
    assert on_platform() == {"a.bin": DIGEST}


def test_a_confirmed_file_of_the_wrong_size_is_removed_and_sent_again(sandbox, spooled, on_platform):
    upload = spooled("a.bin", CONTENT)
    for route in (CONFIRM, "GET /tenant/files/:id"):
        sandbox.fault(route, "edit", edits={"data.file_size": 10})
    drain()
    assert (on_platform(), len(sandbox.calls(PUT))) == ({"a.bin": DIGEST}, 2)
    assert File.objects.get() == reload(upload).file


@pytest.mark.parametrize("duplicates", [True, False])
def test_a_name_taken_while_queued_is_left_alone_until_someone_decides(
    sandbox, tenant, spooled, on_platform, operator, duplicates
):
    sandbox.configure(presign_duplicates_names=duplicates)
    upload = spooled("a.bin", CONTENT)
    theirs = sandbox.add_file(tenant.platform_id, "a.bin", b"theirs")
    drain()
    assert (reload(upload).state, on_platform()) == ("clashed", {"a.bin": theirs.sha256})

    actions.retry(upload, operator, Choice.KEEP_BOTH)
    drain()
    assert on_platform() == {"a.bin": theirs.sha256, "a (2).bin": DIGEST}


@pytest.mark.parametrize("fault", ["delay", "drop_after", "reset_midway"])
def test_replacing_keeps_the_id_and_address(sandbox, tenant, spooled, fault):
    old = sandbox.add_file(tenant.platform_id, "a\u0301.bin", b"old", public=True)
    spooled("á.bin", CONTENT, Choice.REPLACE)
    sandbox.fault(FORM, fault)
    drain()

    [new] = sandbox.files(tenant.platform_id)
    assert (new.id, new.url, new.sha256) == (old.id, old.url, DIGEST)
    assert Event.objects.filter(action="file.replaced").count() == 1
    assert TenantFileStats.objects.get().size == len(CONTENT)


def test_only_the_file_that_was_agreed_to_is_replaced(sandbox, tenant, spooled, on_platform):
    old = sandbox.add_file(tenant.platform_id, "a.bin", b"old")
    upload = spooled("a.bin", CONTENT, Choice.REPLACE)
    sandbox.remove_file(old.id)
    other = sandbox.add_file(tenant.platform_id, "a.bin", b"someone else's")
    drain()
    assert (reload(upload).state, on_platform()) == ("clashed", {"a.bin": other.sha256})


def test_a_replacement_whose_target_has_gone_becomes_a_new_file(sandbox, tenant, spooled, on_platform):
    old = sandbox.add_file(tenant.platform_id, "a.bin", b"old")
    spooled("a.bin", CONTENT, Choice.REPLACE)
    sandbox.remove_file(old.id)
    sandbox.drop_next_answer(CONFIRM)
    drain()
    assert (on_platform(), sandbox.calls(FORM)) == ({"a.bin": DIGEST}, [])


def test_a_silently_cut_replacement_is_reported_and_its_content_kept(sandbox, tenant, spooled, on_platform, operator):
    sandbox.configure(multipart_limit=1000)
    sandbox.add_file(tenant.platform_id, "a.bin", b"old")
    upload = spooled("a.bin", CONTENT, Choice.REPLACE)
    drain()
    assert "kept 1000 of 50000 bytes" in render_message(reload(upload).problem)
    assert Event.objects.get(action="file.replaced").detail["size"] == 1000

    actions.retry(upload, operator, Choice.KEEP_BOTH)
    drain()
    assert on_platform()["a (2).bin"] == DIGEST


def test_a_retry_after_giving_up_settles_the_confirm_that_was_lost(sandbox, spooled, on_platform, operator):
    upload = spooled("a.bin", CONTENT)
    sandbox.drop_next_answer(CONFIRM)
    sandbox.fault("GET /tenant/files/:id", "unauthorized")
    drain()
    assert reload(upload).state == "failed"

    actions.retry(upload, operator)
    drain()
    assert (reload(upload).state, on_platform(), len(sandbox.calls(PUT))) == ("done", {"a.bin": DIGEST}, 1)


def test_cancelling_works_until_the_confirm_may_have_left(sandbox, spooled, on_platform, operator):
    early, late = spooled("early.bin", CONTENT), spooled("late.bin", CONTENT)
    actions.cancel(early, operator)
    sandbox.drop_next_answer(CONFIRM)
    step()
    with pytest.raises(ServiceError, match="too late"):
        actions.cancel(late, operator)
    drain()
    assert on_platform() == {"late.bin": DIGEST}


def test_a_stalled_sender_is_let_go_and_the_whole_spool_sent_later(offer, on_platform, operator, monkeypatch):
    monkeypatch.setattr(spool, "STALL_SECONDS", 0.05)
    content = os.urandom(receiving.EARLY_START_SIZE)
    upload = offer("big.bin", len(content)).upload
    receiving.receive(upload, 0, io.BytesIO(content[:1000]).read, operator)
    assert "stalled" in render_message(step().timeline[-1]["what"])
    assert (reload(upload).state, on_platform(), step()) == ("receiving", {}, None)

    receiving.receive(upload, 1000, io.BytesIO(content[1000:]).read, operator)
    receiving.queue_received([upload], operator)
    drain()
    assert on_platform() == {"big.bin": sha256(content).hexdigest()}


def test_a_missing_spool_file_fails_with_its_cause(spooled, on_platform):
    upload = spooled("a.bin", CONTENT)
    spool.discard(upload)
    Job.objects.active().update(consecutive_failures=11)
    drain()
    assert "PORTAL_SPOOL_DIR" in render_message(reload(upload).problem)
    assert on_platform() == {}


def test_clearing_up_discards_only_what_was_abandoned_for_a_day(offer, operator):
    old, fresh, whole = (offer(name, 10).upload for name in ("old", "fresh", "whole"))
    for upload, content in ((old, b"12345"), (fresh, b"12345"), (whole, b"1234567890")):
        spool.append(upload, 0, io.BytesIO(content).read)
    yesterday = (timezone.now() - timedelta(hours=25)).timestamp()
    os.utime(spool.path(old), (yesterday, yesterday))
    tasks.clean_up()

    assert [reload(each).state for each in (old, fresh, whole)] == ["cancelled", "receiving", "sending"]
    assert set(spool.folder().iterdir()) == {spool.path(fresh), spool.path(whole)}


def test_a_file_that_is_being_deleted_is_not_replaced(sandbox, tenant, offer, operator):
    sandbox.add_file(tenant.platform_id, "a.csv", b"old")
    deletion.request(offer("a.csv", 3).conflict.files, operator)

    offered = offer("a.csv", 3, Choice.REPLACE)

    assert offered.upload is None and "being deleted" in render_message(offered.conflict.obstacle(3))


def test_retrying_a_failed_replacement_asks_again(sandbox, tenant, spooled, on_platform, operator):
    sandbox.add_file(tenant.platform_id, "a.csv", b"old")
    sandbox.fault("POST /tenant/files/upload", "error_before", status=500, times=12)
    failed = spooled("a.csv", b"first", Choice.REPLACE)
    drain()
    spooled("a.csv", b"newer", Choice.REPLACE)
    drain()

    actions.retry(failed, operator)
    drain()

    assert (reload(failed).state, on_platform()) == (
        UploadState.NAME_CONFLICT,
        {"a.csv": hashlib.sha256(b"newer").hexdigest()},
    )
    assert Event.objects.filter(action="file.replace_unconfirmed").count() == 1


@pytest.mark.parametrize(("existing", "cause"), [(True, "replacement of this file"), (False, "interrupted upload")])
def test_skipping_neither_resumes_a_replacement_nor_trusts_an_abandoned_upload(
    sandbox, tenant, offer, tmp_path, existing, cause
):
    (path := tmp_path / "a.csv").write_bytes(b"new")
    if existing:
        sandbox.add_file(tenant.platform_id, "a.csv", b"old")
    offer("a.csv", 3, Choice.REPLACE, version=version(path) if existing else "")
    Upload.objects.update(owner=None, created_at=timezone.now() - timedelta(hours=1))

    with pytest.raises(CommandError, match=cause):
        call_command("upload", "1042", path, "--skip-existing")


def test_scattered_failures_do_not_end_a_long_deletion(sandbox, tenant, operator):
    sandbox.add_files(tenant.platform_id, 30)
    refreshing.refresh(tenant)
    sandbox.chaos(1, {"DELETE /tenant/files/:id": {"rate_limit": 0.4}})

    deletion.request(list(File.objects.all()), operator)
    drain()

    assert sandbox.files(tenant.platform_id) == []
    assert sum(bool(call.fault) for call in sandbox.calls()) > 12


def test_the_command_names_a_request_that_is_not_a_tenant_yet(tenant, tmp_path):
    onboard("Nova", "77", template=99)

    with pytest.raises(CommandError, match="stands at “Refused”"):
        call_command("upload", "77", tmp_path)
