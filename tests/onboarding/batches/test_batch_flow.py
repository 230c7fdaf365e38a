from collections import Counter

import pytest
from django.db import transaction

from onboarding.batches import controls, scheduling
from onboarding.batches.importing import importer
from onboarding.batches.models import Batch, Row
from onboarding.batches.progress import Progress
from onboarding.models import State, Tenant, Variable
from onboarding.services import decisions, tenant_requests
from portal.audit.models import Event
from portal.audit.trail import Actor
from portal.core.errors import ServiceError
from portal.core.messages import render_message
from portal.crypto.models import Draft
from portal.jobs import queueing
from portal.jobs.models import Job
from portal.jobs.runner import run_in_process
from portal.upstream import outages
from tests.onboarding.batches.sheets import customers, half_stored, plan_of, run_rows, start
from tests.support.work import drain, onboard, reload, request_tenant, step

pytestmark = [pytest.mark.django_db, pytest.mark.database]


@pytest.fixture(autouse=True)
def two_at_a_time(settings, sandbox):
    settings.CREATE_CONCURRENCY = 2


def states():
    return Counter(Tenant.objects.values_list("state", flat=True))


def in_flight():
    return Job.objects.active().filter(queue="batches").count()


def test_each_row_becomes_one_tenant_with_its_variables(sandbox, retail, shared_agent, operator):
    rows = [[f"Loja {n}", f"00{n}", "Varejo", "Nuvem", "sim", f"chave-{n}"] for n in range(3)]

    batch = start(rows, "first_load", "var:API_KEY", actor=operator)
    drain()

    assert [(t.external_id, t.secret_keys, t.loads) for t in sandbox.tenants()] == [
        (f"00{n}", ["API_KEY"], 1) for n in range(3)
    ]
    assert reload(batch).state == Batch.State.FINISHED
    assert not Job.objects.filter(secret__isnull=False).exists()
    asked = Event.objects.filter(via="browser", user=operator.user).values_list("action", flat=True)
    assert Counter(asked) == {"batch.queued": 1, "tenant.requested": 3}


def test_the_limit_holds_across_batches_and_both_move():
    start(customers(6))
    small = start(customers(2, start=6))

    flying = []
    while reload(small).state == Batch.State.RUNNING:
        flying.append(in_flight())
        step()

    assert set(flying) == {2}
    assert states()[State.WAITING] > 0


def test_a_single_create_does_not_wait_for_a_slot():
    start(customers(5))

    assert request_tenant().jobs().get().queue == "tenants"
    assert in_flight() == 2


def test_time_left_follows_the_pace_of_the_rows():
    batch = start(customers(7))
    step()
    batch = reload(batch)

    assert Progress(batch).seconds_left == max(3 * batch.row_seconds, 1)


def test_nothing_is_queued_from_a_sheet_with_an_error(operator):
    with pytest.raises(ServiceError, match="nothing was queued"):
        importer.queue(plan_of([*customers(2), ["Sem id"]]), "a.csv", operator)

    assert not Batch.objects.exists()


def test_the_valid_rows_go_on_if_asked():
    batch = start([*customers(2), ["Sem id", "", "default", "dedicated"]], valid_only=True)
    drain()

    assert states() == {State.PROVISIONED: 2}
    assert "external_id: This is required" in batch.rows.get(stage=Row.Stage.INVALID).error_text


def test_two_imports_of_one_sheet_create_each_tenant_once(sandbox, operator):
    plan = plan_of(customers(3))
    importer.queue(plan, "a.csv", operator)
    second, _job = importer.queue(plan, "a.csv", operator)
    drain()

    assert len(sandbox.calls("POST /tenants")) == 3
    assert (Progress(second).counts["done"], Progress(second).own.total()) == (3, 0)


def test_an_id_taken_after_the_preview_is_left_out(operator):
    plan = plan_of(customers(2))
    onboard("Outra", "c0")

    batch, _job = importer.queue(plan, "a.csv", operator)
    drain()

    assert list(batch.rows.order_by("number").values_list("stage", flat=True)) == ["invalid", "released"]


def test_a_request_refused_after_the_preview_is_not_replaced(operator):
    plan = plan_of(customers(1))
    refused = onboard("Outra", "c0", template=99)

    batch, _job = importer.queue(plan, "a.csv", operator)
    drain()

    assert (reload(refused).name, reload(refused).state) == ("Outra", State.REJECTED)
    assert "after the preview" in batch.rows.get().error_text


def test_a_sheet_whose_agent_was_deleted_since_the_preview_sends_nothing(sandbox, shared_agent, operator):
    rows = [*customers(importer.ROWS_AT_ONCE), ["Última", "u", "default", "Nuvem"]]
    batch, job = importer.queue(plan_of(rows), "a.csv", operator)
    shared_agent.delete()

    run_in_process(job)
    drain()

    assert states() == {}
    assert "cancelled. Import the sheet again. A shared agent" in render_message(reload(batch).reason)
    assert sandbox.calls() == []


def test_stored_rows_run_while_the_rest_are_to_be_stored_and_the_page_says_so(monkeypatch, admin_client, operator):
    batch, _job = half_stored(monkeypatch, operator, customers(7))
    run_rows()
    scheduling.sweep()

    assert (states(), reload(batch).state) == ({State.PROVISIONED: 3}, Batch.State.RUNNING)
    page = admin_client.get(batch.get_absolute_url()).text
    assert "3 of 7 provisioned" in page and "Storing the rows: 3 of 7" in page

    drain()
    assert (states(), reload(batch).state) == ({State.PROVISIONED: 7}, Batch.State.FINISHED)


def test_while_records_are_being_changed_a_batch_can_be_cancelled_but_not_paused(monkeypatch, admin_client, operator):
    start(customers(7))
    drain()
    batch, _job = half_stored(monkeypatch, operator, [[*row, "vip"] for row in customers(7)], "tags")

    assert "/pause/" not in admin_client.get(batch.get_absolute_url()).text
    with pytest.raises(ServiceError, match="no longer applies"):
        controls.pause(batch, operator)
    controls.cancel(batch, operator)
    drain()

    assert Tenant.objects.filter(tags__name="vip").count() == 3
    assert Progress(reload(batch)).headline == "Records changed: 3."


def test_a_trial_pauses_though_the_other_rows_are_not_stored_yet(monkeypatch, operator):
    rows = [["Sem id"], ["Sem id 2"], *customers(4)]
    batch, _job = half_stored(monkeypatch, operator, rows, trial=True, valid_only=True)
    run_rows()
    drain()

    assert (states(), reload(batch).state) == ({State.PROVISIONED: 1, State.WAITING: 3}, Batch.State.PAUSED)


def test_a_storing_job_that_ends_early_cancels_the_rest_and_says_how_many(monkeypatch, admin_client, sandbox, operator):
    batch, job = half_stored(monkeypatch, operator, customers(7))

    queueing.cancel(job)
    drain()

    assert (states(), reload(batch).state) == ({State.PROVISIONED: 2, State.DISCARDED: 1}, Batch.State.CANCELLED)
    page = admin_client.get(batch.get_absolute_url()).text
    assert "Not every row could be stored" in page and "not listed below: 4." in page and "2 of 7 provisioned" in page
    start(customers(7))
    drain()
    assert (states(), len(sandbox.calls("POST /tenants"))) == ({State.PROVISIONED: 7}, 7)


def test_a_retry_does_not_bring_back_the_rows_that_were_cancelled_unstored(monkeypatch, operator):
    batch, _job = half_stored(monkeypatch, operator, customers(7, template="id:99"))
    run_rows()
    controls.cancel(batch, operator)

    controls.retry_failed(batch, operator)
    drain()

    assert (batch.rows.count(), reload(batch).state) == (3, Batch.State.CANCELLED)


def test_two_imports_that_are_stored_in_turns_create_each_tenant_once(monkeypatch, sandbox, operator):
    plan = plan_of(customers(7))
    first, _job = half_stored(monkeypatch, operator, customers(7))
    second, job = importer.queue(plan, "a.csv", operator)
    run_in_process(job)
    drain()

    assert len(sandbox.calls("POST /tenants")) == 7
    assert [Progress(reload(each)).headline for each in (first, second)] == ["7 of 7 provisioned"] * 2
    assert {reload(each).state for each in (first, second)} == {Batch.State.FINISHED}


def test_a_row_whose_owner_left_after_the_preview_is_left_out_alone(django_user_model, operator):
    leaver = django_user_model.objects.create(username="vendas")
    batch, _job = importer.queue(plan_of([[*customers(1)[0], "vendas"], *customers(1, 1)], "owner"), "a.csv", operator)
    django_user_model.objects.filter(pk=leaver.pk).update(is_active=False)
    drain()

    assert states() == {State.PROVISIONED: 1}
    assert "deactivated" in batch.rows.get(stage=Row.Stage.INVALID).error_text


def test_a_row_is_stored_just_as_a_single_request_is(operator, django_user_model):
    django_user_model.objects.create(username="vendas")
    titles = ["secret:SENHA", "cnpj", "owner", "contact_name", "tags", "due", "notes"]
    row = [*customers(1)[0], "segredo", "12ABC34501DE35", "vendas", "Compras", "vip, Sul", "20/03/2030", "Nota"]

    def stored():
        tenant = Tenant.objects.values().get()
        tables = [
            Variable.objects.values_list("key", "value", "secret", "empty"),
            Tenant.objects.values_list("tags__name"),
        ]
        tables += [Tenant.objects.values_list("contacts__name", "notes__text", "notes__author")]
        tables += [Event.objects.filter(tenant_id=tenant["id"]).order_by("pk").values_list("action", "user", "detail")]
        varying = ("id", "requested_at", "updated_at", "request_stamp", "state", "attention", "attention_since")
        return {name: tenant[name] for name in tenant.keys() - varying}, [sorted(each, key=str) for each in tables]

    with transaction.atomic():
        tenant_requests.store(plan_of([row], *titles).lines[0].request, operator, state=State.WAITING)
        single = stored()
        transaction.set_rollback(True)
    start([row], *titles, actor=operator)

    assert stored() == single


def test_a_shared_cnpj_is_a_warning_in_the_preview():
    one, two, three = "12ABC34501DE35", "12345678000E23", "12.345.678/0001-95"
    start([[*customers(1)[0], one]], "cnpj")

    def remarks(*numbers):
        rows = [[*row, number] for row, number in zip(customers(9), numbers, strict=False)]
        plan = plan_of(rows, "cnpj")
        assert not plan.counts["invalid"]
        return [" ".join(str(each) for each in line.remarks if each.title == "cnpj")[:34] for line in plan.lines]

    expected = ["", "cnpj: Also the CNPJ of “Cliente 0”", "cnpj: Also the CNPJ of row 5. Chec"]
    assert remarks(one, one, two, two, three, "") == [*expected, "cnpj: Also the CNPJ of row 4. Chec", "", ""]
    # The sheet gives its holder another.
    assert remarks(two, one) == ["", ""]


def test_cancelling_before_the_rows_are_stored_stores_none(operator):
    batch, _job = importer.queue(plan_of(customers(3)), "a.csv", operator)

    controls.cancel(batch, operator)
    drain()

    assert (states(), reload(batch).state) == ({}, Batch.State.CANCELLED)


def test_a_pause_lets_rows_in_flight_end_and_resuming_does_the_rest(admin_client, operator):
    batch = start(customers(5))

    assert "/pause/" in admin_client.get(batch.get_absolute_url()).text
    controls.pause(batch, operator)
    drain()
    assert states() == {State.PROVISIONED: 2, State.WAITING: 3}

    controls.resume(batch, operator)
    drain()
    assert (states(), reload(batch).state) == ({State.PROVISIONED: 5}, Batch.State.FINISHED)


def test_a_trial_runs_one_row_and_asks(operator):
    batch = start(customers(4), trial=True)
    drain()
    assert (states()[State.PROVISIONED], reload(batch).state) == (1, Batch.State.PAUSED)

    controls.resume(batch, operator)
    assert in_flight() == 2


def test_cancelling_discards_what_waits_and_erases_its_secrets(operator):
    rows = [[*row, "segredo"] for row in customers(5)]
    batch = start(rows, "secret:SENHA")
    waiting = Tenant.objects.filter(state=State.WAITING).first()
    Draft.objects.create(owner=operator.user, subject=waiting.draft_subject, content="segredo")

    controls.cancel(batch, operator)
    drain()

    assert not Draft.objects.exists()
    assert states() == {State.PROVISIONED: 2, State.DISCARDED: 3}
    assert not Variable.objects.filter(value__isnull=False).exists()
    assert plan_of(rows, "secret:SENHA").counts["ready"] == 3


def test_cancelling_never_discards_a_request_that_may_have_made_a_tenant(operator):
    batch = start(customers(3, template="id:99"))
    drain()
    controls.retry_failed(batch, operator)

    controls.cancel(batch, operator)

    assert states() == {State.QUEUED: 2, State.STALLED: 1}


def test_cancelling_during_an_outage_discards_the_held_rows_that_were_never_sent(sandbox, operator):
    sandbox.outage("error_before")
    batch = start(customers(4))
    drain()
    overlapping = start([*customers(1, start=1), *customers(1, start=9)])
    assert list(controls.batches_relying_on(batch)) == [overlapping]
    controls.cancel(overlapping, operator)

    controls.cancel(batch, operator)
    sandbox.clear_faults()
    drain()

    # The first row's call met the outage, and may have arrived.
    assert [tenant.external_id for tenant in sandbox.tenants()] == ["c0"]
    assert (states(), reload(batch).state) == ({State.PROVISIONED: 1, State.DISCARDED: 4}, Batch.State.CANCELLED)


def test_a_row_with_a_known_tenant_cannot_be_discarded_while_it_waits_for_a_retry(sandbox, settings, operator):
    settings.HORUSBI_APPLY_TIMEOUT = 0.5
    sandbox.fault("POST /tenants", "edit", times=100, edits={"data.status": {}})
    batch = start(customers(3))
    drain()
    controls.retry_failed(batch, operator)

    with pytest.raises(ServiceError, match="no longer applies"):
        decisions.discard(Tenant.objects.get(state=State.WAITING, platform_id__isnull=False), operator)


def test_retrying_the_failed_rows_leaves_a_cancelled_batch_cancelled(sandbox, operator):
    sandbox.fault("POST /tenants", "error_before", match="c0", status=400)
    batch = start(customers(4))
    controls.cancel(batch, operator)
    drain()

    controls.retry_failed(batch, operator)
    drain()

    assert (states(), reload(batch).state) == ({State.PROVISIONED: 2, State.DISCARDED: 2}, Batch.State.CANCELLED)
    assert "The cancelled rows were not" in render_message(reload(batch).reason)


def test_a_401_from_a_healthy_platform_pauses_the_batch_and_fails_no_row(sandbox, operator):
    sandbox.fault("POST /tenants", "unauthorized", times=2)
    batch = start(customers(5))
    drain()
    assert states() == {State.WAITING: 5}
    assert "HORUSBI_CLIENT_TOKEN" in render_message(reload(batch).reason)

    controls.resume(batch, operator)
    drain()
    assert states() == {State.PROVISIONED: 5}


def test_a_redirect_pauses_the_batch_at_once(sandbox):
    sandbox.outage("redirect", status=302)
    batch = start(customers(9))
    drain()

    assert (states(), len(sandbox.calls("POST /tenants"))) == ({State.WAITING: 9}, 2)
    assert "HORUSBI_API_URL" in render_message(reload(batch).reason)


@pytest.mark.parametrize(("kind", "why"), [("error_before", "not answering"), ("unauthorized", "rejects the client")])
def test_a_batch_waits_out_an_outage_and_says_so(admin_client, sandbox, clock, kind, why):
    sandbox.outage(kind)
    batch = start(customers(7))
    drain()
    assert (reload(batch).state, states()[State.WAITING]) == (Batch.State.RUNNING, 5)
    assert why in render_message(admin_client.get(batch.get_absolute_url()).context["waiting_reason"])

    clock.advance(3 * 86400), sandbox.advance_clock(3 * 86400)
    sandbox.clear_faults()
    outages.probe_again(outages.current())
    drain()

    assert (states(), reload(batch).state) == ({State.PROVISIONED: 7}, Batch.State.FINISHED)
    assert reload(batch).row_seconds < 3600


def test_a_trial_that_met_a_401_is_still_a_trial(sandbox, operator):
    sandbox.fault("POST /tenants", "unauthorized")
    batch = start(customers(3), trial=True)
    drain()

    controls.resume(batch, operator)
    drain()

    assert states() == {State.PROVISIONED: 1, State.WAITING: 2}


def test_a_trial_whose_row_is_discarded_during_an_outage_tries_the_next(sandbox, operator):
    sandbox.outage("unauthorized")
    batch = start(customers(3), trial=True)
    drain()

    decisions.discard(Tenant.objects.get(external_id="c0"), operator)
    sandbox.clear_faults()
    outages.probe_again(outages.current())
    drain()

    assert states() == {State.DISCARDED: 1, State.PROVISIONED: 1, State.WAITING: 1}
    assert reload(batch).state == Batch.State.PAUSED


def test_a_row_is_not_released_while_it_is_being_discarded(operator):
    batch = start(customers(3, template="id:99"))
    drain()
    controls.retry_failed(batch, operator)
    doomed = Tenant.objects.get(state=State.WAITING)

    decisions.discard(doomed, operator)
    drain()
    scheduling.sweep()

    assert (reload(doomed).state, reload(batch).state) == (State.DISCARDED, Batch.State.FINISHED)
    assert doomed.jobs().filter(queue="batches").count() == 1


def test_a_run_of_failures_of_one_kind_pauses_the_batch():
    batch = start(customers(10, template="id:99"))
    drain()

    assert states() == {State.REJECTED: 6, State.WAITING: 4}
    assert "template does not exist" in render_message(reload(batch).reason)


def test_scattered_failures_do_not_pause_it():
    batch = start([*customers(4, template="id:99"), *customers(1, 4), *customers(4, 5, "id:99"), *customers(3, 9)])
    drain()

    assert reload(batch).state == Batch.State.FINISHED


def test_retrying_sends_only_the_failed_rows_again(sandbox, operator):
    sandbox.fault("POST /tenants", "error_before", match="c1", status=400)
    batch = start(customers(3))
    drain()

    controls.retry_failed(batch, operator)
    drain()

    assert (states(), reload(batch).state) == ({State.PROVISIONED: 3}, Batch.State.FINISHED)
    assert len(sandbox.calls("POST /tenants")) == 4


def test_a_cancelled_job_frees_its_slot():
    start(customers(3))

    queueing.cancel(Job.objects.active().first())

    assert states() == {State.STALLED: 1, State.QUEUED: 2}


def test_a_tenant_retried_on_its_own_page_counts_for_the_batch(sandbox, operator):
    sandbox.fault("POST /tenants", "error_before", status=400)
    batch = start(customers(1))
    drain()

    decisions.retry(Tenant.objects.get(), operator)
    drain()

    assert Progress(batch).counts["done"] == 1


def test_a_tenant_discarded_on_its_own_page_is_never_sent(sandbox, operator):
    batch = start(customers(4))

    decisions.discard(Tenant.objects.get(external_id="c2"), operator)
    drain()

    assert [tenant.external_id for tenant in sandbox.tenants()] == ["c0", "c1", "c3"]
    assert reload(batch).state == Batch.State.FINISHED


def test_a_paused_batch_ends_once_its_last_row_is_discarded(operator):
    batch = start(customers(2), trial=True)
    drain()

    decisions.discard(Tenant.objects.get(state=State.WAITING), operator)
    scheduling.sweep()

    assert reload(batch).state == Batch.State.FINISHED


def test_a_corrected_row_passes_to_the_new_batch(sandbox):
    first = start([["Acme", "1", "default", "dedicated"]])
    drain()

    start([["Acme 1", "1", "default", "dedicated"]])
    drain()

    assert [tenant.nome for tenant in sandbox.tenants()] == ["Acme 1"]
    assert (states(), first.rows.get().stage) == ({State.PROVISIONED: 1}, Row.Stage.REPLACED)


@pytest.mark.parametrize(("agent", "template", "mails"), [("dedicated", "id:99", 1), ("Nuvem", "default", 0)])
def test_the_owner_gets_one_mail_and_only_if_needed(
    settings, operator, shared_agent, mailoutbox, agent, template, mails
):
    settings.SEND_MAIL = True

    start([[f"Loja {n}", n, template, agent, "yes"] for n in range(8)], "first_load", actor=operator)
    drain()

    assert len(mailoutbox) == mails


@pytest.mark.parametrize(
    "service",
    [
        lambda batch, actor: importer.queue(plan_of(customers(1, 50)), "a.csv", actor),
        *(controls.pause, controls.resume, controls.retry_failed, controls.cancel),
    ],
)
def test_a_person_without_the_permission_can_neither_queue_nor_steer(django_user_model, service):
    batch = start(customers(2))
    visitor = Actor("browser", django_user_model.objects.create(username="visitor", is_staff=True))

    with pytest.raises(ServiceError) as raised:
        service(batch, visitor)

    assert raised.value.code == "permission_denied"
    assert Batch.objects.get().state == Batch.State.RUNNING
