"""Many tenants are read at once, and quiet ones less often."""

import re
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
from django.core.management import CommandError, call_command
from django.urls import reverse
from django.utils import timezone
from hypothesis import given, settings
from hypothesis import strategies as st

from filesrepo import tasks
from filesrepo.mirror import pace, readers, refreshing, throttle
from filesrepo.models import File, TenantFileStats
from onboarding.models import Tenant
from onboarding.services import loads, sync
from portal import horusbi
from portal.audit.trail import Actor
from portal.dashboard.closing import services as closing
from portal.jobs.runner import LeaseLost
from portal.sandbox.control import ALWAYS
from tests.support.work import drain, onboard, reload, step

pytestmark = pytest.mark.database
LIST, HOUR = "GET /tenant/files", 3600
START, ROUNDS_A_DAY = datetime(2027, 1, 1, tzinfo=UTC), 96


@pytest.fixture
def adopt(db, sandbox):
    def add(count, files=0):
        sandbox.add_tenants(count, files=files)
        sync.request_sync(Actor.system())
        drain()
        return list(Tenant.objects.order_by("pk"))

    return add


@pytest.fixture
def rounds(sandbox, clock):
    """Runs beat's next rounds, and returns how many listings each asked for."""

    def run(count):
        calls = [len(sandbox.calls(LIST))]
        for _ in range(count):
            clock.advance(pace.ROUND_EVERY.seconds)
            tasks.refresh_files()
            drain()
            calls.append(len(sandbox.calls(LIST)) - sum(calls))
        return calls[1:]

    return run


def read_everyone(**options):
    return readers.read_many(readers.load(Tenant.objects.order_by("pk")), **options)


def test_tenants_are_read_together_but_only_so_many(sandbox, adopt):
    adopt(throttle.MAX_AT_ONCE + 6, files=2)
    sandbox.configure(latency_seconds=0.5)
    call_command("sync")
    assert 10 < sandbox.peak_in_flight(LIST) <= throttle.MAX_AT_ONCE
    assert set(TenantFileStats.objects.values_list("file_count", flat=True)) == {2}
    assert len(sandbox.calls(LIST)) == File.objects.count() / 2 == throttle.MAX_AT_ONCE + 6


def test_a_hanging_tenant_holds_up_nobody(sandbox, adopt):
    hanging, *others = adopt(throttle.MAX_AT_ONCE + 6)
    sandbox.outage("hang", tenant_id=hanging.platform_id)
    readings = read_everyone()
    assert {next(readings).tenant for _ in others} == set(others)
    readings.close()


def test_one_retry_after_pauses_every_reader_and_blames_no_tenant(sandbox, adopt):
    tenants = adopt(throttle.MAX_AT_ONCE + 6)
    sandbox.fault(LIST, "rate_limit", seconds=2)
    sandbox.fault(LIST, "delay", seconds=0.8, times=throttle.MAX_AT_ONCE - 1)
    assert [reading.error for reading in read_everyone()] == [None] * len(tenants)
    refused, *later = sandbox.calls(LIST)
    assert (refused.status, len(later)) == (429, len(tenants))
    assert sum(call.at < refused.finished + 2 for call in later) < throttle.MAX_AT_ONCE


def test_a_long_retry_after_is_left_to_the_job_which_skips_nobody(sandbox, adopt, operator):
    adopt(3)
    sandbox.fault(LIST, "rate_limit", seconds=600)
    job = refreshing.request_all(operator)
    assert step().due_at > timezone.now() + timedelta(seconds=500)
    drain()
    assert reload(job).state == "succeeded"
    assert TenantFileStats.objects.filter(problem__isnull=True).exclude(refreshed_at=None).count() == 3


def test_a_rate_limit_that_never_lifts_is_not_hammered(sandbox, adopt):
    adopt(1)
    sandbox.fault(LIST, "rate_limit", times=ALWAYS)
    with pytest.raises(horusbi.RateLimited):
        list(read_everyone())
    assert len(sandbox.calls(LIST)) == throttle.MAX_TRIES


def test_a_round_that_was_cut_short_reads_only_the_rest(sandbox, adopt, operator):
    adopt(throttle.MAX_AT_ONCE * 2)
    job = refreshing.request_all(operator)

    def die_after_some():
        if TenantFileStats.objects.exclude(refreshed_at=None).exists():
            raise LeaseLost

    with pytest.raises(LeaseLost):
        list(read_everyone(check=die_after_some))
    done = set(TenantFileStats.objects.exclude(refreshed_at=None).values_list("tenant__platform_id", flat=True))
    drain()
    calls = Counter(str(call.tenant_id) for call in sandbox.calls(LIST))
    assert (reload(job).state, len(calls)) == ("succeeded", throttle.MAX_AT_ONCE * 2)
    assert {calls[each] for each in done} == {1}
    assert reload(job).timeline[-1]["what"]["values"] == {"read": len(calls), "failed": 0}


def test_a_reading_for_names_stops_early_but_asks_about_the_files_so_named(sandbox, adopt):
    adopt(1, files=700)
    list(read_everyone())
    sandbox.remove_file(File.objects.get(name="arquivo-000000.csv").platform_id)
    sandbox.add_file(Tenant.objects.get().platform_id, "new.csv")
    list(read_everyone())
    before = len(sandbox.calls())
    list(read_everyone(names=["arquivo-000001.csv", "new.csv"]))
    assert [call.route for call in sandbox.calls()[before:]] == [LIST, f"{LIST}/:id"]


def test_rejected_tokens_neither_slow_a_round_nor_are_tried_at_the_quick_pace(sandbox, adopt, rounds):
    adopt(12)
    Tenant.objects.update(token="no-longer-valid")
    tasks.refresh_files()
    assert (step().state, TenantFileStats.objects.filter(problem__isnull=False).count()) == ("succeeded", 12)
    assert sum(rounds(4)) < 12
    with pytest.raises(CommandError, match="could not be read: 12"):
        call_command("sync")


def test_a_quiet_tenant_is_left_alone_until_a_change_is_found(sandbox, adopt, rounds):
    [tenant] = adopt(1, files=1)
    assert sum(rounds(23)) == 2
    sandbox.add_file(tenant.platform_id, "new.csv")
    while not any(rounds(1)):
        pass
    assert (File.objects.count(), rounds(5)) == (2, [1, 0, 0, 1, 0])


def test_our_own_upload_or_a_new_failure_brings_back_the_quick_pace(sandbox, tenant, spooled, rounds):
    rounds(1)
    spooled("a.csv", b"1")
    drain()
    assert rounds(1) == [1]

    TenantFileStats.objects.update(changed_at=None, tried_at=timezone.now() - pace.MAX_AGE)
    Tenant.objects.update(updated_at=timezone.now() - timedelta(days=1))
    sandbox.fault(LIST, "error_before")
    assert (rounds(2), TenantFileStats.objects.get().problem) == ([1, 1], None)


def test_a_quiet_tenant_that_is_too_slow_for_a_round_keeps_the_slow_pace(sandbox, adopt, rounds, monkeypatch):
    adopt(1)
    monkeypatch.setattr(refreshing, "ROUND_TIMEOUT", timedelta(seconds=0.2))
    sandbox.fault(LIST, "delay", seconds=0.4, times=ALWAYS)
    # Once by the round and once by its own job. Its next period may begin in one of the later rounds.
    first, *later = rounds(3)
    assert (first, TenantFileStats.objects.get().problem) == (2, None)
    assert 0 in later


def test_a_tenant_that_keeps_failing_is_tried_ever_less_often(sandbox, adopt, rounds):
    adopt(1)
    sandbox.fault(LIST, "error_before", times=ALWAYS)
    calls = rounds(8)
    assert (calls[:2], sum(calls) <= 4) == ([1, 1], True)


def test_a_customer_closed_during_a_round_does_not_come_back_as_the_oldest_refresh(adopt, operator):
    [tenant] = adopt(1, files=1)
    loaded = list(readers.load(Tenant.objects.all()))
    shown = closing.Inventory(tenant).version()
    closing.close(tenant, operator, typed_name=tenant.name, shown=shown, delete_files=False)
    list(readers.read_many(loaded))
    assert (TenantFileStats.objects.count(), File.objects.count()) == (0, 0)


def test_a_tenant_that_we_create_or_load_is_read_at_the_quick_pace(db, sandbox, operator, rounds):
    tenant = onboard()
    assert rounds(2) == [1, 1]
    TenantFileStats.objects.update(changed_at=None)
    loads.request_load(reload(tenant), operator, confirmed=True)
    drain()
    assert rounds(2) == [1, 1]


def test_opening_a_page_reads_only_what_is_due_and_the_button_reads_everyone(admin_client, sandbox, adopt, clock):
    adopt(20)
    call_command("sync")
    clock.advance(HOUR)
    assert re.search(r"Oldest refresh: <time[^>]*>60.min ago", admin_client.get(reverse("filesrepo:exposure")).text)
    drain()
    before = len(sandbox.calls(LIST))
    assert before < 20 + 10
    admin_client.post(reverse("filesrepo:refresh_all"))
    drain()
    assert len(sandbox.calls(LIST)) == before + 20


def test_the_clock_stepping_back_delays_no_reading(adopt, rounds, clock):
    adopt(3)
    rounds(1)
    clock.advance(-24 * HOUR)
    assert rounds(1) == [3]
    assert sum(rounds(3)) < 3


def readings(pk, changed_at, days=1):
    """The rounds that read a tenant which was read at START, and does not change after that."""
    times = [START]
    for now in (START + number * pace.ROUND_EVERY for number in range(1, days * ROUNDS_A_DAY + 1)):
        if pace.is_due(pk, times[-1], changed_at, START, now=now):
            times.append(now)
    return times


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.integers(1, 10**9), st.none() | st.integers(0, 10**6))
def test_no_pause_comes_near_six_hours(pk, quiet_seconds):
    times = readings(pk, None if quiet_seconds is None else START - timedelta(seconds=quiet_seconds), days=2)
    ends = [*times[1:], START + timedelta(days=2)]
    assert max(end - time for time, end in zip(times, ends, strict=True)) <= pace.MAX_AGE - pace.ROUND_EVERY


def test_2000_tenants_that_all_change_once_fit_the_days_budget_and_spread_out():
    load = Counter(time for pk in range(1, 2001) for time in readings(pk, changed_at=START))
    assert load.total() + 10 * ROUNDS_A_DAY < 20_000
    assert max(count for time, count in load.items() if time > START + timedelta(hours=7)) < 120
