"""What each kind of rollout plans, does and counts as a failure."""

import hashlib
from datetime import date
from importlib import import_module

import pytest
from django.apps import apps
from django.core import mail
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.test.utils import CaptureQueriesContext

from onboarding.batches import controls, scheduling
from onboarding.batches.models import Batch, Row
from onboarding.batches.rollouts import previews, rollout_rows
from onboarding.batches.rollouts.actions import ACTIONS
from onboarding.models import Need, State, Tenant
from onboarding.services import applying, asking, records
from onboarding.services.record_changes import ContactInput, RecordChange
from onboarding.services.tenant_requests import TemplateChoice
from portal.audit.models import Event
from portal.core.errors import ServiceError
from portal.horusbi import TemplateRef
from portal.jobs.models import Job
from portal.upstream.models import Finding
from tests.onboarding.batches.rollouts import adopt, finish, loads, notes, preview, stages
from tests.onboarding.batches.sheets import as_csv
from tests.support.work import drain, onboard, reload, step

pytestmark = [pytest.mark.django_db, pytest.mark.database]
APPLY = "POST /tenant/templates/apply"
WITH_SECRET = [{"key": "REGION", "value": "sul"}, {"key": "PASSWORD", "value": "old", "is_secret": True}]


def digest(secret):
    return f"sha256:{hashlib.sha256(secret.encode()).hexdigest()}"


def sheet(*rows):
    return {"sheet": SimpleUploadedFile("valores.csv", as_csv(rows))}


def test_a_template_is_recorded_when_created_and_when_applied(sandbox, retail, shared_agent, operator):
    tenant = onboard(agent=shared_agent, variables={"API_KEY": "k", "CNPJ_EMPRESA": "1"})
    assert tenant.applied_template == "id:13"

    batch = finish(preview("apply", [tenant], operator, template=retail.pk), operator)

    assert (stages(batch), reload(tenant).applied_template) == (["done"], "id:11")
    assert reload(tenant).applied_at > tenant.applied_at
    assert [(each.template_id, each.applies) for each in sandbox.tenants()] == [(11, 2)]
    assert Event.objects.get(action="tenant.template_applied").target == "Varejo (id:11)"


@pytest.mark.parametrize("silent", [False, True])
def test_a_newly_empty_variable_is_a_failure_and_one_that_was_empty_is_not(sandbox, retail, operator, silent):
    sandbox.configure(omit_extras=silent)
    sandbox.add_tenant("Antes", "a", shared=True, template_id=11)
    tenants = adopt(sandbox, 1)

    batch = finish(preview("apply", tenants, operator, template=retail.pk), operator)

    assert stages(batch) == ["done", "failed"]
    assert [len(row.warnings) for row in batch.rows.order_by("number")] == [0, 1]
    assert "left API_KEY, CNPJ_EMPRESA empty" in notes(batch)[1]
    controls.retry_failed(batch, operator)
    drain()
    assert (stages(batch), len(sandbox.calls(APPLY))) == (["done", "skipped"], 2)


def test_a_repair_whose_answer_is_lost_still_fails_for_a_newly_empty_variable(sandbox, retail, operator):
    broken = onboard(template=66)
    sandbox.fault(APPLY, "drop_after")

    batch = finish(preview("apply", [broken], operator, template=retail.pk), operator)

    assert (reload(broken).state, stages(batch)) == (State.PROVISIONED, ["failed"])
    assert "left API_KEY, CNPJ_EMPRESA empty" in notes(batch)[0]


def test_a_changed_agent_is_a_failure_and_a_lost_answer_is_not_repeated(sandbox, operator, settings):
    settings.HORUSBI_APPLY_TIMEOUT, settings.CREATE_CONCURRENCY = 0.5, 1
    tenants = adopt(sandbox, 3)
    sandbox.fault(APPLY, "edit", edits={"agent.id": 999}, tenant_id=int(tenants[1].platform_id))
    sandbox.fault(APPLY, "drop_after", tenant_id=int(tenants[2].platform_id))
    before = [each.applies for each in sandbox.tenants()]

    batch = finish(preview("apply", tenants, operator, template="default"), operator)

    assert stages(batch) == ["done", "failed", "unsettled"]
    assert "another agent" in notes(batch)[1]
    assert [reload(tenant).needs for tenant in tenants] == [[], [Need.NEW_ID], [Need.APPLY_FAILED]]
    assert [each.applies - 1 for each in sandbox.tenants()] == before


def test_a_lost_answer_stays_unknown_though_a_sync_shows_another_agent(sandbox, operator, settings):
    settings.HORUSBI_APPLY_TIMEOUT = 0.2
    sandbox.fault(APPLY, "drop_after")
    batch = preview("apply", adopt(sandbox, 1), operator, template="default")
    previews.confirm(batch, operator)
    step()
    Tenant.objects.update(offered_ids={"agent": "999"})

    drain()

    assert stages(batch) == ["unsettled"]


def test_one_value_for_all_skips_whose_secrets_it_could_wipe_though_they_were_never_read(sandbox, operator):
    tenants = adopt(sandbox, 4, variables={"REGION": "sul", "OTHER": "stays"})
    sandbox.edit_tenant(tenants[1].platform_id, variables=WITH_SECRET)
    sandbox.edit_tenant(tenants[2].platform_id, variables={"REGION": "norte"})

    batch = preview("variable", tenants, operator, key="region", value="norte")
    assert stages(batch) == ["pending", "skipped", "unchanged", "pending"]
    assert "could wipe PASSWORD" in notes(batch)[1]
    assert len(sandbox.calls("GET /tenants")) == 2
    sandbox.edit_tenant(tenants[3].platform_id, variables={"REGION": "leste"})

    assert stages(finish(batch, operator)) == ["done", "skipped", "unchanged", "skipped"]
    assert [each.variables["REGION"] for each in sandbox.tenants()] == ["norte", "sul", "norte", "leste"]
    assert {each.variables["OTHER"] for each in sandbox.tenants()} == {"stays"}


def test_the_preview_skips_a_tenant_whose_customer_has_given_that_value(sandbox, operator):
    tenants = adopt(sandbox, 3, variables={"REGION": "sul", "OTHER": "a"})
    for tenant, key in zip(tenants, ["REGION", "OTHER"], strict=False):
        asking.ask(tenant, ["REGION", "OTHER"], operator), drain()
        asking.give_values(tenant, {key: "from the customer"}, operator)

    batch = preview("variable", tenants, operator, key="region", value="norte")

    assert stages(batch) == ["skipped", "pending", "pending"]
    assert "The customer has given REGION" in notes(batch)[0]


def test_a_platform_that_merges_needs_no_other_secret_and_a_secret_stays_one(sandbox, operator):
    sandbox.configure(put_replaces=False)
    Finding.objects.create(point="put_merges", result="yes")
    tenants = adopt(sandbox, 1, variables=WITH_SECRET)

    finish(preview("variable", tenants, operator, key="REGION", value="norte"), operator)
    assert sandbox.tenants()[0].variables == {"REGION": "norte", "PASSWORD": digest("old")}

    batch = preview("variable", tenants, operator, key="PASSWORD", value="new")
    assert list(ACTIONS["variable"].details(list(batch.rows.all()))) == [["PASSWORD: •••••• → ••••••"]]
    finish(batch, operator)
    assert sandbox.tenants()[0].variables == {"REGION": "norte", "PASSWORD": digest("new")}


@pytest.mark.parametrize("ending", ["retry", "cancel", "a day"])
def test_a_sheet_covers_the_secrets_and_its_values_are_erased_once_unneeded(sandbox, operator, clock, ending):
    tenants = adopt(sandbox, 3, variables=WITH_SECRET)
    files = sheet(["external_id", "var:REGION", "secret:PASSWORD"], ["c0", "a", "marker-0"], ["c1", "b", "marker-1"])
    batch = preview("variables", tenants, operator, files)
    sandbox.fault("PUT /tenants", "error_before", status=400, after=1)
    finish(batch, operator, trial=ending == "cancel")
    assert sandbox.tenants()[0].variables == {"REGION": "a", "PASSWORD": digest("marker-0")}
    assert list(Row.objects.filter(secret__isnull=False).values_list("external_id", flat=True)) == ["c1"]
    with connection.cursor() as cursor:
        for model in (Batch, Row, Job, Event):
            cursor.execute(f"SELECT * FROM {model._meta.db_table}")
            assert "marker" not in repr(cursor.fetchall())

    if ending == "retry":
        controls.retry_failed(batch, operator)
        drain()
        assert sandbox.tenants()[1].variables == {"REGION": "b", "PASSWORD": digest("marker-1")}
    elif ending == "cancel":
        controls.cancel(batch, operator)
    else:
        clock.advance(25 * 3600)
        scheduling.sweep()
        with pytest.raises(ServiceError):
            controls.retry_failed(batch, operator)

    assert not Row.objects.filter(secret__isnull=False).exists()
    assert not Job.objects.filter(secret__isnull=False).exists()


def test_a_preview_that_nobody_confirms_is_deleted_with_its_values(sandbox, operator, clock):
    preview("variable", adopt(sandbox, 1), operator, key="A", value="1")
    clock.advance(25 * 3600)

    previews.discard_old()

    assert not Row.objects.exists()


def test_records_change_unless_someone_has_changed_the_same_part_since(sandbox, operator):
    tenants = adopt(sandbox, 2)
    due, tags = preview("due", tenants, operator, due="2030-03-05"), preview("tags", tenants, operator, add_tags="Sul")
    records.change_record(tenants[0], RecordChange(due="2031-01-01", add_tags=["VIP"]), operator)

    assert stages(finish(due, operator)) == ["skipped", "done"]
    assert stages(finish(tags, operator)) == ["done", "done"]
    assert stages(finish(preview("owner", tenants, operator, owner="admin"), operator)) == ["done", "done"]
    assert stages(preview("owner", tenants, operator, owner="admin")) == ["unchanged", "unchanged"]

    now = [(each.due, [tag.name for tag in each.tags.all()], each.owner) for each in map(reload, tenants)]
    assert now == [(date(2031, 1, 1), ["Sul", "VIP"], operator.user), (date(2030, 3, 5), ["Sul"], operator.user)]


def test_from_a_refused_request_to_confirmed_data(sandbox, operator, settings):
    sandbox.fault("POST /tenants", "error_before", status=400)
    tenant = onboard(first_load=True)
    assert tenant.state == State.REJECTED
    settings.SEND_MAIL = True
    records.change_record(tenant, RecordChange(contact=ContactInput(email="ti@example.com")), operator)

    assert stages(finish(preview("retry", [tenant], operator), operator)) == ["done"]
    assert stages(finish(preview("invite", [tenant], operator), operator)) == ["done"]
    assert stages(preview("invite", [tenant], operator)) == ["unchanged"]
    installed = finish(preview("installed", [tenant], operator), operator)
    assert (stages(installed), reload(tenant).needs) == (["failed"], [Need.AGENT_OFFLINE])
    sandbox.install_agent(sandbox.tenants()[0].agent_id)
    controls.retry_failed(installed, operator)
    drain()
    assert stages(finish(preview("confirm-data", [tenant], operator), operator)) == ["done"]

    assert (reload(tenant).needs, loads(sandbox)) == ([], [2])
    assert [message.to for message in mail.outbox].count(["ti@example.com"]) == 1
    assert "example.com" not in repr(list(Row.objects.values()))


@pytest.mark.parametrize(
    ("name", "data"),
    [
        *((name, {}) for name in ("load", "installed", "confirm-data", "retry", "invite")),
        ("apply", {"template": "default"}),
        ("variable", {"key": "A", "value": "1"}),
        ("tags", {"add_tags": "a"}),
    ],
)
def test_planning_takes_as_many_queries_for_many_as_for_one(sandbox, operator, name, data):
    batch = preview(name, adopt(sandbox, 3, shared=False), operator, **data)

    def queries(count):
        rows = list(batch.rows.select_related("tenant")[:count])
        with CaptureQueriesContext(connection) as made:
            assert len(list(rollout_rows.plan(batch, rows))) == count
        return len(made)

    assert queries(1) == queries(Tenant.objects.count())


def test_upgrading_fills_in_the_last_template_that_is_known_to_have_been_applied(sandbox, operator):
    adopt(sandbox, 1)
    onboard("Criado", "created")
    onboard("Quebrado", "broken", 66)
    for name, template in [("applied", "12"), ("failed", "66")]:
        applying.request_apply(onboard(name, name), TemplateChoice(TemplateRef(template)), operator)
    drain()
    Tenant.objects.update(applied_template="", applied_at=None)

    import_module("onboarding.batches.migrations.0005_fill_applied_templates").fill(apps, None)

    filled = Tenant.objects.exclude(applied_at=None).values_list("external_id", "applied_template")
    assert dict(filled) == {"created": "id:13", "applied": "id:12"}


def test_a_tag_cannot_be_both_added_and_removed():
    assert "both added and removed" in str(ACTIONS["tags"].form_class({"add_tags": "vip", "remove_tags": "VIP"}).errors)
