"""Small files that share a job end just as they would have alone."""

import random
from datetime import timedelta
from hashlib import sha256

import pytest
from django.core.management import call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext

from filesrepo.models import TenantFileStats, Upload
from filesrepo.uploads import actions, jobs, progress, spool, transfer
from filesrepo.uploads.receiving import Choice
from portal.audit.models import Event
from portal.core.messages import render_message
from portal.jobs.models import Job
from tests.support.work import drain, reload, step

pytestmark = pytest.mark.database
PRESIGN, CONFIRM, PUT = "POST /tenant/files/presign", "POST /tenant/files/confirm", "PUT storage"
FIVE = {f"nota-{number}.xml": b"nota" * number for number in range(5)}


def digests(contents):
    return {name: sha256(content).hexdigest() for name, content in contents.items()}


def queued():
    return sorted(Job.objects.active().values_list("kind", flat=True))


def test_one_job_stores_mirrors_audits_and_clears_them_all(drop, on_platform, django_capture_on_commit_callbacks):
    dropped = drop(FIVE)
    with django_capture_on_commit_callbacks(execute=True):
        job = step()

    assert (job.state, queued(), on_platform()) == ("succeeded", [], digests(FIVE))
    assert [(each.state, each.file.name, each.file.uploaded_by) for each in map(reload, dropped)] == [
        ("done", name, "admin") for name in FIVE
    ]
    assert sorted(Event.objects.filter(action="file.uploaded", who="admin").values_list("target", flat=True)) == [*FIVE]
    assert (TenantFileStats.objects.get().file_count, TenantFileStats.objects.get().size) == (5, 40)
    assert not any(spool.folder().iterdir())


@pytest.mark.parametrize(
    ("files", "threads", "sizes"), [(5, 12, [1] * 5), (12, 4, [3, 3, 2, 1, 1, 1, 1]), (45, 2, [10, 10, 10, 8, 4, 2, 1])]
)
def test_shared_jobs_shrink_so_that_every_thread_has_work_until_the_end(drop, files, threads, sizes):
    drop({f"{number}.txt": b"x" for number in range(files)}, threads)
    assert [Upload.objects.filter(shared_job=job).count() or 1 for job in Job.objects.active().order_by("pk")] == sizes


def test_files_that_share_a_job_share_their_queries_on_uploads_and_names(drop):
    def queries(names):
        drop(dict.fromkeys(names, b"x"))
        with CaptureQueriesContext(connection) as seen:
            step()
        return sum('"filesrepo_upload"' in each["sql"] or '"name" IN' in each["sql"] for each in seen)

    assert queries("abcdefghij") == queries("yz")


def test_large_files_and_replacements_travel_alone(sandbox, tenant, drop, on_platform):
    sandbox.add_file(tenant.platform_id, "old.txt", b"old")
    contents = FIVE | {"old.txt": b"new", "large.bin": bytes(jobs.MAX_SHARED_SIZE + 1)}
    drop(contents, choice=Choice.REPLACE)

    assert queued() == ["upload", "upload", "upload_parcel"]
    drain()
    assert on_platform() == digests(contents)


@pytest.mark.parametrize(
    ("route", "fault"),
    [
        *[(PRESIGN, kind) for kind in ("drop_after", "rate_limit", "unauthorized")],
        *[(PUT, kind) for kind in ("expire", "reset_midway")],
        *[(CONFIRM, kind) for kind in ("drop_before", "drop_after", "garbage", "unauthorized")],
    ],
)
def test_after_a_fault_nothing_that_arrived_is_sent_again(sandbox, drop, on_platform, route, fault):
    dropped = drop(FIVE)
    sandbox.fault(route, fault, after=2)
    drain()

    assert any(call.fault == fault for call in sandbox.calls(route))
    assert on_platform() == digests(FIVE)
    assert {reload(each).state for each in dropped} == {"done"}
    assert len(sandbox.calls(PUT)) == (6 if route == PUT else 5)
    assert Event.objects.filter(action="file.uploaded").count() == 5


@pytest.mark.parametrize("seed", range(4))
def test_random_faults_end_in_one_whole_file_each(sandbox, drop, on_platform, seed):
    dice = random.Random(seed)
    contents = {f"{number}.bin": dice.randbytes(dice.randrange(3000)) for number in range(20)}
    drop(contents)
    lost = dict.fromkeys(["drop_before", "drop_after", "error_after"], 0.06)
    sandbox.chaos(seed, dict.fromkeys([PRESIGN, PUT, CONFIRM], lost))
    drain()

    assert any(call.fault for call in sandbox.calls())
    assert (on_platform(), TenantFileStats.objects.get().file_count) == (digests(contents), 20)


def test_a_pause_that_the_platform_asks_for_holds_them_all_and_is_shown_on_each(sandbox, drop):
    dropped = drop(FIVE)
    sandbox.fault(PRESIGN, "rate_limit", seconds=90)
    step()

    assert (queued(), len(sandbox.calls(PRESIGN))) == (["upload_parcel"], 1)
    assert {render_message(each.waiting_job.timeline[-1]["what"]) for each in progress.annotate(dropped)} == {
        "The platform asked us to slow down (HTTP 429). Trying again in 90 s."
    }


@pytest.mark.parametrize("duplicates", [True, False])
def test_a_name_taken_while_queued_stops_that_file_alone(sandbox, tenant, drop, on_platform, duplicates):
    sandbox.configure(presign_duplicates_names=duplicates)
    dropped = drop(FIVE)
    sandbox.add_file(tenant.platform_id, "nota-2.xml", b"theirs")
    drain()

    assert [reload(each).state for each in dropped] == ["done", "done", "clashed", "done", "done"]
    assert on_platform() == digests(FIVE | {"nota-2.xml": b"theirs"})


def once_all_are_put(sandbox, happening):
    """Something happens after the last PUT, at the job's next query."""
    pending = [happening]

    def watch(execute, *query):
        if pending and len(sandbox.calls(PUT)) == len(FIVE):
            pending.pop()()
        return execute(*query)

    return connection.execute_wrapper(watch)


def test_a_name_taken_while_the_others_were_sent_is_not_confirmed(sandbox, tenant, drop, on_platform, monkeypatch):
    monkeypatch.setattr(transfer, "LISTING_MAX_AGE", timedelta(0))
    dropped = drop(FIVE)
    with once_all_are_put(sandbox, lambda: sandbox.add_file(tenant.platform_id, "nota-1.xml", b"theirs")):
        drain()

    assert (reload(dropped[1]).state, on_platform()) == ("clashed", digests(FIVE | {"nota-1.xml": b"theirs"}))


def test_a_file_cancelled_while_the_others_were_sent_is_not_confirmed(sandbox, drop, on_platform, operator):
    dropped = drop(FIVE)
    with once_all_are_put(sandbox, lambda: actions.cancel(dropped[1], operator)):
        drain()

    assert (reload(dropped[1]).state, sorted(FIVE.keys() - on_platform())) == ("cancelled", ["nota-1.xml"])


@pytest.mark.parametrize("which", [0, 3])
def test_cancelling_one_leaves_the_others_their_job(drop, on_platform, operator, which):
    cancelled = drop(FIVE)[which]
    actions.cancel(cancelled, operator)
    step()

    assert (reload(cancelled).state, queued()) == ("cancelled", [])
    assert on_platform() == digests({name: content for name, content in FIVE.items() if name != cancelled.name})


def test_a_missing_spool_file_holds_up_no_other(drop, on_platform):
    lost = drop(FIVE)[2]
    spool.discard(lost)
    step()

    assert (len(on_platform()), Job.objects.active().get().subject()) == (4, lost)


def test_each_file_s_page_tells_of_the_shared_job(drop, admin_client):
    last = drop(FIVE)[-1]
    drain()
    assert "Files stored together: 5 of 5." in admin_client.get(last.get_absolute_url()).text


def test_the_command_lets_its_small_files_share_jobs(tenant, on_platform, tmp_path):
    contents = {f"{number}.txt": b"x" * number for number in range(60)}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    call_command("upload", "1042", *(tmp_path / name for name in contents))
    drain()

    assert on_platform() == digests(contents)
    assert Upload.objects.exclude(shared_job=None).exists()
