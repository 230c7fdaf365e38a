"""Files wait out an outage, and one tenant's trouble stays its own."""

from hashlib import sha256

import pytest
from django.core.management import call_command

from filesrepo import tasks
from filesrepo.mirror import readers, refreshing, throttle
from filesrepo.models import TenantFileStats, Upload
from filesrepo.uploads import actions, spool
from filesrepo.uploads.receiving import Choice
from onboarding.models import Tenant
from onboarding.services import sync
from portal import horusbi
from portal.audit.trail import Actor
from portal.core.messages import render_message
from portal.jobs.models import Job
from portal.sandbox.control import ALWAYS
from portal.upstream import outages
from tests.support.servers import free_port
from tests.support.work import drain, reload, step

pytestmark = pytest.mark.database
LIST, PRESIGN, CONFIRM = "GET /tenant/files", "POST /tenant/files/presign", "POST /tenant/files/confirm"
THIRTY = {f"nota-{number}.xml": b"nota" * number for number in range(30)}
WEEKEND = 3 * 86400


def states():
    return set(Upload.objects.values_list("state", flat=True))


@pytest.fixture
def many_tenants(sandbox, tenant):
    def add(count):
        for number in range(count - 1):
            sandbox.add_tenant(f"Cliente {number}", f"c-{number}")
        sync.request_sync(Actor.system())
        drain()
        return list(Tenant.objects.order_by("pk"))

    return add


def test_small_files_wait_for_a_weekend_and_still_share_their_jobs(sandbox, drop, on_platform, clock):
    drop(THIRTY)
    sandbox.outage()
    drain()
    clock.advance(WEEKEND)
    tasks.clean_up()
    drain()
    assert (states(), Job.objects.filter(held=True).count()) == ({"sending"}, 3)

    sandbox.clear_faults()
    drain()
    assert on_platform() == {name: sha256(content).hexdigest() for name, content in THIRTY.items()}
    # Only the job that met the outage first was split.
    assert (len(sandbox.calls(PRESIGN)), Job.objects.filter(kind="upload").count()) == (30, 10)


def test_files_are_accepted_during_an_outage_and_their_names_checked_after_it(
    sandbox, tenant, offer, spooled, on_platform
):
    known = sandbox.add_file(tenant.platform_id, "known.csv", b"known")
    refreshing.refresh(tenant)
    unknown = sandbox.add_file(tenant.platform_id, "unknown.csv", b"theirs")
    sandbox.outage()

    assert offer("known.csv", 4).upload is None
    free, taken = spooled("free.csv", b"ours"), spooled("unknown.csv", b"ours", Choice.REPLACE)
    sandbox.clear_faults()
    drain()

    assert [reload(each).state for each in (free, taken)] == ["done", "clashed"]
    assert on_platform() == {
        "known.csv": known.sha256,
        "unknown.csv": unknown.sha256,
        "free.csv": sha256(b"ours").hexdigest(),
    }


def test_the_command_queues_during_an_outage_and_says_so(sandbox, on_platform, tmp_path, capsys):
    (path := tmp_path / "a.csv").write_bytes(b"a")
    sandbox.outage()
    call_command("upload", "1042", path)
    assert "The platform is unavailable. The files wait" in capsys.readouterr().err

    sandbox.clear_faults()
    drain()
    assert list(on_platform()) == ["a.csv"]


def test_one_tenants_failing_listing_admits_nothing(sandbox, tenant, offer):
    sandbox.outage(tenant_id=tenant.platform_id)
    with pytest.raises(horusbi.UnknownOutcome):
        offer("a.csv", 1)
    assert not Upload.objects.exists()


def test_a_replacement_that_waits_can_be_cancelled(sandbox, tenant, spooled, on_platform, operator):
    old = sandbox.add_file(tenant.platform_id, "a.csv", b"old")
    upload = spooled("a.csv", b"newer", Choice.REPLACE)
    sandbox.outage()
    drain()
    actions.cancel(upload, operator)
    sandbox.clear_faults()
    drain()
    assert on_platform() == {"a.csv": old.sha256}


def test_a_dead_storage_host_is_no_outage_and_the_file_is_kept_until_a_person_acts(
    sandbox, spooled, on_platform, operator, clock
):
    upload = spooled("a.csv", b"whole")
    sandbox.fault(PRESIGN, "edit", times=ALWAYS, edits={"data.uploadUrl": f"http://127.0.0.1:{free_port()}/a"})
    drain()
    assert (states(), outages.current(), len(sandbox.calls(PRESIGN))) == ({"failed"}, None, 12)
    assert "storage: no connection" in render_message(reload(upload).problem)

    clock.advance(10 * WEEKEND)
    tasks.clean_up()
    sandbox.clear_faults()
    actions.retry(upload, operator)
    drain()
    assert on_platform() == {"a.csv": sha256(b"whole").hexdigest()}


def test_a_redirect_stops_each_upload_at_its_first_call(sandbox, drop):
    dropped = drop(THIRTY)
    sandbox.fault(PRESIGN, "redirect", times=ALWAYS)
    drain()
    assert (states(), len(sandbox.calls(PRESIGN))) == ({"failed"}, 30 + 3)
    assert "HORUSBI_API_URL" in render_message(reload(dropped[-1]).problem)


def test_failed_uploads_are_retried_together_but_never_a_replacement(sandbox, tenant, drop, on_platform, operator):
    old = sandbox.add_file(tenant.platform_id, "old.csv", b"old")
    replacement = drop(THIRTY | {"old.csv": b"newer"}, choice=Choice.REPLACE)[-1]
    sandbox.outage("unauthorized", tenant_id=tenant.platform_id)
    drain()
    sandbox.clear_faults()

    assert actions.retry_all(Upload.objects.all(), operator) == (30, 1)
    assert actions.retry_all(Upload.objects.all(), operator) == (0, 31)
    assert Job.objects.active().count() == 3
    drain()
    assert (len(on_platform()), on_platform()["old.csv"], reload(replacement).state) == (31, old.sha256, "clashed")


def test_uploads_are_cancelled_together_unless_it_is_too_late(spooled, operator, django_capture_on_commit_callbacks):
    done = spooled("done.csv", b"1")
    drain()
    waiting = [spooled(name, b"2") for name in "ab"]
    with django_capture_on_commit_callbacks(execute=True):
        assert actions.cancel_all(Upload.objects.all(), operator) == (2, 1)
    assert [reload(each).state for each in (done, *waiting)] == ["done", "cancelled", "cancelled"]
    assert not any(spool.path(each).exists() for each in waiting)


def test_the_refresh_of_all_waits_out_an_outage_and_blames_no_tenant(sandbox, many_tenants, operator):
    many_tenants(5)
    sandbox.outage()
    job = refreshing.request_all(operator)
    drain()
    assert (reload(job).held, TenantFileStats.objects.exclude(problem=None).exists()) == (True, False)

    sandbox.clear_faults()
    drain()
    assert (reload(job).state, TenantFileStats.objects.exclude(refreshed_at=None).count()) == ("succeeded", 5)


def test_a_refresh_of_all_that_reads_nothing_slows_down_and_fails(sandbox, many_tenants, operator):
    count = len(many_tenants(throttle.MAX_AT_ONCE + 6))
    sandbox.fault(LIST, "html", status=503, times=ALWAYS)
    job = refreshing.request_all(operator)
    assert step().state == "queued"
    first = len(sandbox.calls(LIST))
    assert first < throttle.MAX_AT_ONCE + readers.SLOW_AFTER_FAILURES
    assert (step().state, len(sandbox.calls(LIST))) == ("queued", first + 1)
    drain()
    assert "No tenant's files could be read" in render_message(reload(job).error)

    refreshing.request_all(operator)
    drain()
    assert count < len(sandbox.calls(LIST)) < 2 * count


def test_failing_tenants_never_keep_a_healthy_one_from_its_refresh(sandbox, many_tenants, operator):
    *failing, healthy = many_tenants(13)
    for each in failing:
        sandbox.outage(tenant_id=each.platform_id)
    first = refreshing.request_all(operator)
    drain()
    assert render_message(reload(first).timeline[-1]["what"]) == "Tenants read: 1. Could not be read: 12."

    sandbox.add_file(healthy.platform_id, "new.csv")
    refreshing.request_all(operator)
    step()
    assert TenantFileStats.objects.get(tenant=healthy).file_count == 1


def test_the_refresh_of_all_leaves_a_hanging_tenant_to_a_job_of_its_own(sandbox, many_tenants, operator):
    hanging, healthy = many_tenants(2)
    sandbox.outage("hang", tenant_id=hanging.platform_id)
    refreshing.request_all(operator)

    assert step().state == "succeeded"
    assert TenantFileStats.objects.exclude(refreshed_at=None).get().tenant == healthy
    assert Job.objects.active().get().subject().tenant == hanging


def test_a_redirect_stops_the_refresh_of_all_at_once(sandbox, many_tenants, operator):
    many_tenants(throttle.MAX_AT_ONCE + 6)
    sandbox.fault(LIST, "redirect", times=ALWAYS)
    refreshing.request_all(operator)
    assert "HORUSBI_API_URL" in render_message(step().error)
    assert len(sandbox.calls(LIST)) <= throttle.MAX_AT_ONCE
