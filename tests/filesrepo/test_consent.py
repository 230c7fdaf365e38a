"""A replacement or a deletion is for the file as it was shown."""

import threading
from hashlib import sha256

import pytest
from django.db import connection, transaction

from filesrepo import deletion, links
from filesrepo.mirror import refreshing
from filesrepo.models import NEWEST_FIRST, File
from filesrepo.uploads import actions, transfer
from filesrepo.uploads.receiving import Choice
from portal.audit.models import Event
from portal.core.errors import ServiceError
from portal.core.messages import render_message
from portal.horusbi.files import Files
from portal.jobs import queueing
from portal.jobs.models import Job
from tests.support.work import drain, reload, step

pytestmark = pytest.mark.database
FORM, DELETE = "POST /tenant/files/upload", "DELETE /tenant/files/:id"
OURS = b"our new content"


@pytest.fixture
def file(sandbox, tenant):
    sandbox.add_file(tenant.platform_id, "a.csv", b"old")
    refreshing.refresh(tenant)
    return File.objects.get()


@pytest.fixture(params=["content", "visibility", "link"])
def change(request, tenant, file, overwrite, operator):
    return {
        "content": lambda: overwrite("a.csv", b"theirs"),
        "visibility": lambda: Files(tenant.api()).set_public(file.platform_id, True),
        "link": lambda: links.sign(file, 600, "", operator),
    }[request.param]


def ours_is_there(on_platform):
    return on_platform()["a.csv"] == sha256(OURS).hexdigest()


def test_an_answer_to_a_question_about_an_older_version_asks_again(file, offer, change):
    change()
    offered = offer("a.csv", 5, Choice.REPLACE, target=file.version)
    assert offered.upload is None
    assert offer("a.csv", 5, Choice.REPLACE, target=offered.conflict.files[0].version).upload


def test_a_replacement_that_waited_asks_again_if_the_file_changed(file, spooled, change, on_platform, operator):
    upload = spooled("a.csv", OURS, Choice.REPLACE)
    change()
    drain()
    assert (reload(upload).state, ours_is_there(on_platform)) == ("clashed", False)

    with pytest.raises(ServiceError, match="has changed"):
        actions.retry(upload, operator, Choice.REPLACE, file.version)
    actions.retry(upload, operator, Choice.REPLACE, reload(file).version)
    drain()
    assert ours_is_there(on_platform)


def test_a_deletion_that_waited_keeps_a_file_that_changed(file, change, on_platform, operator):
    deletion.request([file], operator)
    change()
    drain()
    assert (list(on_platform()), reload(file).deleter) == (["a.csv"], None)
    assert "has changed" in render_message(reload(file).problem)


def test_a_refresh_a_download_and_an_expiry_leave_the_version(tenant, file, operator, clock):
    links.sign(file, 60, "", operator)
    shown = reload(file).version
    links.download_url(file, operator)
    clock.advance(3600)
    refreshing.refresh(tenant)
    assert reload(file).version == shown


@pytest.mark.parametrize(("content", "sent"), [(OURS, 1), (b"new", 2)], ids=["another size", "the same size"])
def test_a_replacement_is_not_put_off_by_its_own_lost_answer(sandbox, file, spooled, on_platform, content, sent):
    upload = spooled("a.csv", content, Choice.REPLACE)
    sandbox.drop_next_answer(FORM)
    drain()
    assert (reload(upload).state, on_platform()) == ("done", {"a.csv": sha256(content).hexdigest()})
    assert (len(sandbox.calls(FORM)), Event.objects.filter(action="file.replaced").count()) == (sent, 1)


@pytest.mark.parametrize("size_is_readable", [True, False])
def test_a_replacement_that_never_arrived_is_not_taken_for_done(
    sandbox, file, spooled, overwrite, on_platform, size_is_readable
):
    theirs = OURS.upper()
    overwrite("a.csv", theirs)
    if not size_is_readable:
        sandbox.fault("GET /tenant/files", "edit", edits={"data.rows.0.file_size": "?"}, times=9)
        sandbox.fault("GET /tenant/files/:id", "edit", edits={"data.file_size": "?"}, times=9)
    upload = spooled("a.csv", OURS, Choice.REPLACE)
    sandbox.fault(FORM, "answer_before", status=502, body="Bad Gateway")
    step()
    assert sandbox.calls(FORM)[-1].status == 502 and not ours_is_there(on_platform)
    sandbox.clear_faults()
    drain()
    expected = ("done", True) if size_is_readable else ("clashed", False)
    assert (reload(upload).state, ours_is_there(on_platform)) == expected


def test_a_clash_after_a_lost_replacement_does_not_say_that_nothing_was_overwritten(sandbox, tenant, file, spooled):
    upload = spooled("a.csv", OURS, Choice.REPLACE)
    sandbox.drop_next_answer(FORM)
    step()
    sandbox.add_file(tenant.platform_id, "a.csv")
    drain()
    assert "may already have the new content" in render_message(reload(upload).problem)


def test_a_lost_replacement_is_not_repeated_over_newer_content(sandbox, file, spooled, overwrite, on_platform):
    upload = spooled("a.csv", OURS, Choice.REPLACE)
    sandbox.drop_next_answer(FORM)
    step()
    overwrite("a.csv", b"theirs")
    drain()
    assert (reload(upload).state, on_platform()) == ("clashed", {"a.csv": sha256(b"theirs").hexdigest()})
    assert Event.objects.filter(action="file.replace_unconfirmed").count() == 1


def test_a_slow_replacement_is_broken_off_if_the_file_changes_meanwhile(sandbox, file, spooled, on_platform):
    upload, detail = spooled("a.csv", OURS, Choice.REPLACE), "GET /tenant/files/:id"
    sandbox.fault(detail, "delay_after", seconds=transfer.LISTING_MAX_AGE.total_seconds())
    sandbox.fault(detail, "edit", edits={"data.public": True})
    drain()
    assert (reload(upload).state, len(sandbox.calls(FORM)), ours_is_there(on_platform)) == ("clashed", 1, False)


def test_a_new_file_that_was_replaced_after_a_lost_confirm_is_not_deleted(sandbox, spooled, overwrite, on_platform):
    upload = spooled("a.csv", OURS)
    sandbox.drop_next_answer("POST /tenant/files/confirm")
    step()
    overwrite("a.csv", b"theirs")
    drain()
    assert (reload(upload).state, on_platform()) == ("clashed", {"a.csv": sha256(b"theirs").hexdigest()})


@pytest.mark.parametrize("fault", ["drop_before", "drop_after"])
def test_a_deletion_whose_answer_was_lost_is_audited_once(sandbox, tenant, file, on_platform, operator, fault):
    deletion.request([file], operator)
    sandbox.fault(DELETE, fault)
    step()
    refreshing.refresh(tenant)
    drain()
    assert (on_platform(), Event.objects.get(action="file.deleted").who) == ({}, "admin")


def test_a_deletion_asked_for_while_an_earlier_one_fails_gets_a_job(
    transactional_db, sandbox, tenant, file, on_platform, operator
):
    sandbox.add_file(tenant.platform_id, "b.csv")
    refreshing.refresh(tenant)
    later = File.objects.get(name="b.csv")
    deletion.request([file], operator)

    def ask():
        deletion.request([later], operator)
        connection.close()

    asking = threading.Thread(target=ask)
    with transaction.atomic():
        queueing.cancel(Job.objects.active().get())
        asking.start()
        asking.join(0.5)
    asking.join()
    drain()
    assert list(on_platform()) == ["a.csv"]


@pytest.mark.parametrize("by_portal", [True, False])
def test_replaced_content_has_a_new_date_and_comes_first(sandbox, tenant, file, spooled, overwrite, clock, by_portal):
    sandbox.add_file(tenant.platform_id, "later.csv")
    clock.advance(3600)
    if by_portal:
        spooled("a.csv", b"new", Choice.REPLACE)
    else:
        overwrite("a.csv", b"theirs")
    drain()
    refreshing.refresh(tenant)

    first = File.objects.order_by(*NEWEST_FIRST)[0]
    assert (first, first.created_at, first.sent_through_portal) == (file, file.created_at, by_portal)
    assert (first.modified_at - file.modified_at).total_seconds() >= 3600
