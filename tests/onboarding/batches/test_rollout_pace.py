"""How a rollout starts, widens, pauses and goes on, shown with loads."""

from dataclasses import replace
from datetime import timedelta

import pytest
from django.contrib.auth.models import Group, User
from django.core import mail
from django.db import transaction
from django.urls import reverse
from django.utils import timezone

from onboarding.batches import controls, scheduling
from onboarding.batches.models import Batch
from onboarding.batches.rollouts import previews
from onboarding.models import Load, Template, Tenant
from onboarding.services import variables
from onboarding.services.loads import request_load
from onboarding.services.needs import LOAD_UNKNOWN
from portal.accounts import groups
from portal.audit.models import Event
from portal.core.errors import ServiceError
from portal.core.messages import render_message
from portal.jobs.models import Job
from portal.jobs.runner import run_job
from tests.onboarding.batches.rollouts import adopt, finish, loads, notes, preview, stages, tally
from tests.onboarding.helpers import synced
from tests.support.work import drain, reload, step

pytestmark = [pytest.mark.django_db, pytest.mark.database]
RUN = "POST /tenant/etl-schedules/run"


@pytest.fixture
def tenants(sandbox):
    return adopt(sandbox, 4)


@pytest.fixture
def colleague(operator):
    user = User.objects.create_user("colleague", is_staff=True)
    user.groups.add(group := Group.objects.create(name="Loaders"))
    groups.grant(group, {"batches.run_batch", "onboarding.onboard_tenant"})
    return replace(operator, user=user, name=user.username)


def test_the_first_runs_alone_and_the_rest_wait_for_a_person(sandbox, tenants, operator, settings):
    settings.SEND_MAIL = True
    batch = preview("load", tenants[:3], operator)
    assert (stages(batch), loads(sandbox)) == (["pending"] * 3, [0, 0, 0, 0])

    assert finish(batch, operator, trial=True).state == Batch.State.PAUSED
    previews.confirm(batch, operator)
    drain()
    assert loads(sandbox) == [1, 0, 0, 0]

    controls.resume(batch, operator)
    drain()
    assert (reload(batch).state, loads(sandbox)) == (Batch.State.FINISHED, [1, 1, 1, 0])
    assert [message.body for message in mail.outbox] == ["Done: 3."]
    job = tenants[1].jobs().get()
    assert (job.queue, job.requester) == ("batches", operator.user)
    assert render_message(job.timeline[0]["what"]) == f"Asked by admin in the rollout #{batch.pk}."
    event = Event.objects.get(action="tenant.load_requested", tenant_id=tenants[1].pk)
    assert (event.user, event.detail["rollout"]) == (operator.user, batch.pk)


@pytest.mark.parametrize(("warned", "tried"), [(2, 2), (4, 0)])
def test_the_trial_is_of_a_tenant_without_warnings_if_there_is_one(sandbox, tenants, operator, warned, tried):
    Tenant.objects.filter(pk__in=[tenant.pk for tenant in tenants[:warned]]).update(variables_unconfirmed=True)
    batch = preview("load", tenants, operator)

    assert finish(batch, operator, trial=True).state == Batch.State.PAUSED
    assert loads(sandbox) == [int(n == tried) for n in range(4)]

    controls.resume(batch, operator)
    drain()
    assert loads(sandbox) == [1, 1, 1, 1]


def test_it_widens_with_each_success_up_to_the_limit(sandbox, operator, settings):
    settings.CREATE_CONCURRENCY = 3
    batch = preview("load", adopt(sandbox, 7), operator)
    previews.confirm(batch, operator, trial=False)

    seen = {(0, tally(batch)["started"])}
    while step():
        seen.add((tally(batch)["done"], tally(batch)["started"]))

    assert sorted(seen) == [(0, 1), (1, 2), (2, 3), (3, 3), (4, 3), (5, 2), (6, 1), (7, 0)]


def test_three_failures_pause_it_and_an_unknown_outcome_is_repeated_only_on_request(sandbox, operator, settings):
    settings.CREATE_CONCURRENCY = 1
    batch = preview("load", adopt(sandbox, 6), operator)
    sandbox.fault(RUN, "drop_after", after=1)
    for tenant in sandbox.tenants()[2:5:2]:
        sandbox.fault(RUN, "error_before", status=400, tenant_id=tenant.id)

    assert finish(batch, operator).state == Batch.State.PAUSED
    assert stages(batch) == ["done", "unsettled", "failed", "done", "failed", "pending"]

    controls.retry_failed(batch, operator)
    assert "Resume to run them" in render_message(reload(batch).reason)
    controls.resume(batch, operator)
    drain()
    assert (tally(batch), loads(sandbox)) == ({"done": 5, "unsettled": 1}, [1] * 6)

    controls.repeat_unsettled(batch, operator)
    drain()
    assert (tally(batch), loads(sandbox)) == ({"done": 6}, [1, 2, 1, 1, 1, 1])


def test_a_failure_of_the_first_pauses_it_whatever_the_tolerance(sandbox, tenants, operator):
    sandbox.fault(RUN, "error_before", status=400)

    batch = finish(preview("load", tenants, operator), operator, max_failures=100)

    assert (batch.state, stages(batch)) == (Batch.State.PAUSED, ["failed", "pending", "pending", "pending"])


def test_tonight_it_skips_only_the_tenant_that_changed_in_a_way_that_matters(sandbox, tenants, operator, clock):
    batch = finish(preview("load", tenants, operator), operator, starts_at=timezone.now() + timedelta(hours=5))
    request_load(tenants[1], operator)
    sandbox.edit_tenant(tenants[2].platform_id, nome="Outro nome")
    synced()
    scheduling.sweep()
    drain()
    assert loads(sandbox) == [0, 1, 0, 0]

    clock.advance(5 * 3600 + 1)
    scheduling.sweep()
    drain()

    assert (stages(batch), loads(sandbox)) == (["done", "skipped", "done", "done"], [1] * 4)
    assert "changed since the preview" in notes(batch)[1]


def test_a_busy_tenant_goes_last_and_is_waited_for(sandbox, tenants, operator):
    batch = preview("load", tenants[:2], operator)
    reading = variables.request_read(tenants[0], operator)
    previews.confirm(batch, operator, trial=False)
    for _ in range(3):
        run_job(Job.objects.active().filter(queue="batches").get().pk)
    assert (stages(batch), loads(sandbox)[:2]) == (["started", "done"], [0, 1])

    run_job(reading.pk)
    drain()

    assert stages(batch) == ["done", "done"]


def test_it_stops_when_its_person_is_deactivated_and_goes_on_in_another_name(sandbox, tenants, operator, colleague):
    batch = finish(preview("load", tenants, colleague), colleague, trial=True)
    controls.resume(batch, colleague)
    User.objects.filter(username="colleague").update(is_active=False)
    drain()
    assert (reload(batch).state, tally(batch)) == (Batch.State.PAUSED, {"done": 1, "pending": 3})

    controls.resume(batch, operator)
    drain()

    assert [tenant.jobs().get().requester.username for tenant in tenants] == ["colleague", *["admin"] * 3]


def test_each_step_takes_the_permission_of_the_single_form(tenants, operator, colleague):
    mine, paused = preview("load", tenants, colleague), preview("load", tenants, operator)
    finish(paused, operator, trial=True)
    groups.grant(Group.objects.get(name="Loaders"), {"batches.run_batch"})
    colleague = replace(colleague, user=reload(colleague.user))

    for attempt in (
        lambda: preview("load", tenants, colleague),
        lambda: previews.confirm(mine, colleague),
        lambda: controls.resume(paused, colleague),
        lambda: controls.retry_failed(paused, colleague),
        lambda: controls.repeat_unsettled(paused, colleague),
    ):
        with pytest.raises(ServiceError, match="may not do this"):
            attempt()


def test_an_outage_is_waited_out_and_cancelling_in_one_leaves_nothing_behind(sandbox, tenants, operator):
    kept, cancelled = preview("load", tenants[:2], operator), preview("load", tenants[2:], operator)
    sandbox.outage()
    # This call finds the outage, so that those of the rollouts are held back.
    variables.request_read(tenants[1], operator)
    drain()
    assert (finish(kept, operator).state, finish(cancelled, operator).state) == (Batch.State.RUNNING,) * 2

    controls.cancel(cancelled, operator)
    sandbox.clear_faults()
    drain()

    assert (stages(kept), stages(cancelled), loads(sandbox)) == (["done"] * 2, ["cancelled"] * 2, [1, 1, 0, 0])
    assert (reload(tenants[2]).load, reload(tenants[2]).needs) == (Load.NONE, [])


def test_a_restored_snapshot_waits_for_a_person(admin_client, sandbox, tenants, operator, clock):
    batch = preview("load", tenants, operator)
    previews.confirm(batch, operator, trial=False)
    with transaction.atomic():
        drain()
        transaction.set_rollback(True)
    clock.advance(3 * 3600, workers=False)

    drain()
    scheduling.sweep()
    drain()

    assert (reload(batch).state, tally(batch)) == (Batch.State.PAUSED, {"unsettled": 1, "pending": 3})
    admin_client.force_login(operator.user)
    for page in (batch.get_absolute_url(), reverse("batches:schedule", args=[batch.pk])):
        assert "resuming would do them twice" in admin_client.get(page).text
    assert loads(sandbox) == [1] * 4


def test_a_restored_backup_rolls_nothing_out_again_even_when_resumed(sandbox, tenants, operator):
    batch, unconfirmed = (
        finish(preview("load", tenants, operator), operator, trial=True),
        preview("load", tenants, operator),
    )
    Batch.objects.update(stamp=f"another database@{timezone.now().timestamp():.0f}")

    controls.resume(batch, operator)
    with pytest.raises(ServiceError, match="restored"):
        previews.confirm(unconfirmed, operator)
    drain()

    assert (tally(batch), loads(sandbox)) == ({"done": 1, "unsettled": 3}, [1, 0, 0, 0])


def test_a_tenant_that_was_closed_meanwhile_is_skipped(sandbox, tenants, operator):
    batch = preview("load", tenants[:2], operator)
    Tenant.objects.filter(pk=tenants[0].pk).update(state="closed")

    assert (stages(finish(batch, operator)), loads(sandbox)) == (["skipped", "done"], [0, 1, 0, 0])


def test_resuming_keeps_a_start_that_is_still_to_come(sandbox, tenants, operator):
    tonight = timezone.now() + timedelta(hours=5)
    batch = finish(preview("load", tenants, operator), operator, starts_at=tonight)

    controls.pause(batch, operator)
    controls.resume(batch, operator)
    drain()

    assert (reload(batch).state, reload(batch).starts_at, loads(sandbox)) == (Batch.State.SCHEDULED, tonight, [0] * 4)


def test_a_first_tenant_that_fails_after_the_rest_were_put_off_still_stops_them(sandbox, tenants, operator):
    sandbox.fault(RUN, "error_before", status=400)
    batch = preview("load", tenants, operator)
    previews.confirm(batch, operator)
    step()
    controls.pause(batch, operator)
    controls.reschedule(batch, operator, starts_at=timezone.now() + timedelta(hours=5))

    drain()

    assert (reload(batch).state, stages(batch)[0]) == (Batch.State.PAUSED, "failed")


@pytest.mark.parametrize("started", [False, True])
def test_cancelling_a_repeat_does_not_hide_that_it_may_have_been_done(sandbox, tenants, operator, started):
    sandbox.fault(RUN, "drop_after")
    batch = finish(preview("load", tenants[:2], operator), operator)
    controls.repeat_unsettled(batch, operator)
    if started:
        controls.resume(batch, operator)

    controls.cancel(batch, operator)
    drain()

    assert (stages(batch), loads(sandbox)[:2]) == (["unsettled", "cancelled"], [1, 0])
    assert notes(batch)[0] == render_message(LOAD_UNKNOWN)


def test_a_warning_that_the_preview_did_not_show_is_given_as_the_reason_to_skip(sandbox, operator):
    template = Template.objects.create(name="Varejo", platform_template="11")
    batch = preview("apply", adopt(sandbox, 1), operator, template=template.pk)
    template.variables.create(key="API_KEY", secret=True)

    assert stages(finish(batch, operator)) == ["skipped"]
    assert notes(batch)[0].startswith("Nothing was done: the preview did not show this. It lacks API_KEY")
