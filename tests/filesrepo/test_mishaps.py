"""Nothing is lost to a clock that steps back, a wrong token or a power cut."""

import io
import os
from hashlib import sha256

import pytest

from filesrepo import links, tasks
from filesrepo.mirror import refreshing
from filesrepo.models import File, Link, TenantFileStats
from filesrepo.uploads import receiving, spool
from filesrepo.uploads.receiving import Choice
from onboarding.services import tokens
from portal.jobs.models import Job
from portal.sandbox.control import ALWAYS
from tests.support.work import drain, reload, step

pytestmark = pytest.mark.database


@pytest.mark.parametrize("seconds", [-1, -3600, 3600])
@pytest.mark.parametrize("duplicates", [True, False])
def test_names_are_checked_after_the_clock_steps(
    sandbox, tenant, offer, on_platform, operator, clock, seconds, duplicates
):
    sandbox.configure(presign_duplicates_names=duplicates)
    upload = offer("a.csv", 4).upload
    clock.advance(seconds)
    theirs = sandbox.add_file(tenant.platform_id, "a.csv", b"theirs")
    receiving.receive(upload, 0, io.BytesIO(b"ours").read, operator)
    receiving.queue_received([upload], operator)
    drain()
    assert (reload(upload).state, on_platform()) == ("clashed", {"a.csv": theirs.sha256})


def test_the_mirror_follows_the_platform_after_the_clock_steps_back(
    sandbox, tenant, spooled, overwrite, on_platform, clock
):
    gone = sandbox.add_file(tenant.platform_id, "gone.csv")
    sandbox.add_file(tenant.platform_id, "a.csv", b"old")
    spooled("a.csv", b"ours", Choice.REPLACE)
    clock.advance(-3600)
    overwrite("a.csv", b"theirs")
    sandbox.remove_file(gone.id)
    drain()
    assert on_platform() == {"a.csv": sha256(b"theirs").hexdigest()}

    clock.advance(-3600)
    refreshing.request_if_stale(TenantFileStats.objects.get())
    assert step().state == "succeeded"
    assert list(File.objects.values_list("name", "size")) == [("a.csv", 6)]


def test_a_refresh_of_all_ends_although_the_clock_steps_back(sandbox, tenant, operator, clock):
    job = refreshing.request_all(operator)
    sandbox.fault("GET /tenant/files", "error_before", times=ALWAYS)
    clock.advance(-3600)
    drain()
    assert (reload(job).state, len(sandbox.calls("GET /tenant/files"))) == ("failed", 1)


@pytest.mark.parametrize("days", [0, 3])
def test_correcting_a_wrong_token_brings_back_the_files_and_their_links(
    sandbox, tenant, spooled, operator, clock, days
):
    upload = spooled("ours.csv", b"ours")
    drain()
    link, right = links.sign(File.objects.get(), 7 * 86400, "for the auditor", operator), tenant.token
    version, stranger = File.objects.get().version, sandbox.add_tenant("Outra", "9")
    sandbox.add_file(stranger.id, "theirs.csv")

    for token, name in ((sandbox.tenant_token(stranger.id), "theirs.csv"), (right, "ours.csv")):
        tokens.enter_tenant_token(tenant, token, operator)
        refreshing.request_if_stale(TenantFileStats.objects.get())
        drain()
        assert (File.objects.get().name, TenantFileStats.objects.get().file_count) == (name, 1)
        clock.advance(days * 86400)
        tasks.clean_up()

    file, back = File.objects.get(), Link.objects.live().get()
    assert (file.uploaded_by, file.version, reload(upload).file) == ("admin", version, file)
    assert (back.file, back.url, back.note, back.expires_at) == (file, link.url, link.note, link.expires_at)


def test_a_file_and_its_folder_are_on_disk_before_it_is_queued(spooled, monkeypatch):
    synced, fsync = [], os.fsync

    def watch(descriptor):
        fsync(descriptor)
        synced.append((os.fstat(descriptor).st_ino, Job.objects.active().exists()))

    monkeypatch.setattr(os, "fsync", watch)
    upload = spooled("a.csv", b"whole")
    assert synced == [(path.stat().st_ino, False) for path in (spool.path(upload), spool.folder())]
