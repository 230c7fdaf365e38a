"""Which events each change causes, and what they hold."""

import json
import random
import re
from collections import defaultdict
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.urls import reverse

from onboarding.batches import controls
from onboarding.batches.models import Batch
from onboarding.models import Tenant
from onboarding.services import applying, asking, decisions, loads, records, stages, sync, tokens
from onboarding.services.record_changes import ContactInput, RecordChange
from onboarding.services.tenant_requests import TemplateChoice
from portal.api.webhooks import events, sentences
from portal.api.webhooks.models import Delivery, EventType
from portal.core.errors import ServiceError
from portal.customer import links
from portal.dashboard.closing import services as closing
from portal.jobs.models import Job
from portal.jobs.runner import run_job
from tests.onboarding.batches import rollouts, sheets
from tests.portal.api.webhooks.hooks import add, deliver, stored
from tests.portal.customer.visitor import CNPJ, SECRET, Visitor, waiting_request
from tests.support import leaks
from tests.support.work import drain, onboard, reload, request_tenant

pytestmark = [pytest.mark.django_db, pytest.mark.database]


def close(tenant, actor):
    closing.close(tenant, actor, typed_name=tenant.name, shown=closing.Inventory(tenant).version())
    # It cannot run inside a test's transaction.
    Job.objects.filter(kind="scrub_customer").delete()


def replay():
    """Each tenant as a receiver would know it. Every event must follow from the one before."""
    known = defaultdict(lambda: {"state": None, "needs": set(), "stages": {}})
    for event in stored("tenant."):
        data = event["data"]
        tenant = known[data["tenant"]["id"]]
        if event["type"] == EventType.STATE:
            assert tenant["state"] == data["previous_state"] != data["tenant"]["state"]
            tenant["state"] = data["tenant"]["state"]
        elif event["type"] == EventType.NEEDS:
            assert tenant["needs"] >= set(data["removed"]) and tenant["needs"].isdisjoint(data["added"])
            tenant["needs"] ^= {*data["added"], *data["removed"]}
        else:
            at = datetime.fromisoformat(data["reached_at"])
            assert tenant["stages"].get(data["stage"]) != at
            tenant["stages"][data["stage"]] = at
    return known


@pytest.mark.parametrize("seed", range(3))
def test_after_any_operations_the_events_add_up_to_each_tenant(sandbox, endpoint, retail, operator, seed):
    dice = random.Random(seed)

    def work():
        for job in Job.objects.due()[: dice.randint(1, 4)]:
            run_job(job.pk)

    def adopt(n):
        sandbox.add_tenant(f"Alheio {n}", f"a{n}", shared=True)
        sync.request_sync(operator)

    new = [
        lambda n: request_tenant(f"Cliente {n}", f"t{n}", dice.choice([13, 13, 66, 99, retail]), first_load=n % 2 == 0),
        lambda n: waiting_request(retail, operator, f"Cliente {n}", f"t{n}"),
        lambda n: sheets.start(sheets.customers(3, n * 3, dice.choice(["default", "id:99"])), trial=True),
        adopt,
    ]
    on_tenant = [decisions.retry, decisions.discard, decisions.accept, tokens.mark_installed, loads.confirm_data]
    on_tenant += [
        lambda tenant, actor: loads.request_load(tenant, actor, confirmed=True),
        lambda tenant, actor: applying.request_apply(tenant, TemplateChoice.of(retail), actor),
        lambda tenant, actor: asking.give_values(tenant, {"API_KEY": "k", "CNPJ_EMPRESA": CNPJ}, actor),
        lambda tenant, actor: records.change_record(tenant, RecordChange(template=retail.name), actor),
    ]
    for n in range(60):
        undone, count = dice.random() < 0.1, Delivery.objects.count()
        with suppress(ServiceError), transaction.atomic():
            tenant, batch = (dice.choice([*model.objects.order_by("pk")] or [None]) for model in (Tenant, Batch))
            if not tenant or n % 7 < 1:
                new[n % 4](n)
            elif batch and n % 7 < 2:
                dice.choice([controls.resume, controls.cancel, controls.retry_failed])(batch, operator)
            else:
                (close if n % 20 == 19 else dice.choice(on_tenant))(tenant, operator)
            transaction.set_rollback(undone)
        assert not undone or Delivery.objects.count() == count
        work()

        known = replay()
        for tenant in Tenant.objects.select_related("agent"):
            told, reached = known.pop(tenant.pk), {stage: at for stage, at in stages.dates(tenant).items() if at}
            assert (told["state"], told["needs"]) == (tenant.state, set(tenant.needs))
            assert told["stages"].items() >= reached.items()
        assert not known
    assert len({event["data"]["tenant"]["state"] for event in stored(EventType.STATE)}) > 6


def test_a_customers_whole_life_is_told_in_the_documented_shapes_with_nothing_secret_or_personal(
    sandbox, endpoint, receiver, retail, operator, settings, tmp_path
):
    settings.SPOOL_DIR, settings.PORTAL_URL = tmp_path, "http://localhost:8123"
    tenant = waiting_request(retail, operator)
    personal = RecordChange(contact=ContactInput("zqname", "zq@mail.example", "11987650000"), note="zqnote")
    records.change_record(tenant, personal, operator)
    made = links.make(tenant, operator, links.Steps(values=True, agent=True, max_files=1))
    visitor = Visitor().enter(made)
    sandbox.outage()
    visitor.give(API_KEY=SECRET, CNPJ_EMPRESA=CNPJ)
    drain()
    sandbox.clear_faults()
    drain()
    agent_token = visitor.post("token/").json()["secret"]
    sandbox.install_agent(sandbox.tenants()[0].agent_id)
    visitor.post("installed/")
    visitor.patch(visitor.offer("folha.csv", 3)["Location"], b"abc")
    drain()
    loads.confirm_data(tenant := reload(tenant), operator)
    other = sheets.start(sheets.customers(2), trial=True)
    drain()
    controls.cancel(other, operator)
    rollouts.finish(rollouts.preview("load", [tenant], operator), operator)
    close(reload(tenant), operator)
    deliver()

    got = receiver.events(endpoint.secret)
    data = defaultdict(list)
    for event in got:
        if event["data"].get("tenant", {}).get("reference") in ("1042", None):
            data[event["type"]].append(event["data"])
    states = [each["tenant"]["state"] for each in data[EventType.STATE]]
    assert (states[:2], states[-2:]) == (["waiting_for_customer", "queued"], ["provisioned", "closed"])
    assert [each["stage"] for each in data[EventType.STAGE]] == list(stages.Stage)
    steps = ["opened", "values_given", "token_revealed", "agent_installed", "file_sent"]
    assert [each["step"] for each in data[EventType.CUSTOMER]] == steps
    [file] = [each["file"] for each in data[EventType.FILE]]
    assert file | {"id": 0} == {"id": 0, "name": "folha.csv", "size": 3, "replaced": False, "from_customer": True}
    batches = [each["batch"] for each in data[EventType.BATCH_PAUSED] + data[EventType.BATCH_ENDED]]
    assert [(each["action"], each["state"], each["rows"]["done"], each["rows"]["cancelled"]) for each in batches] == [
        (None, "paused", 1, 0),
        (None, "cancelled", 1, 1),
        ("load", "finished", 1, 0),
    ]
    [down], [back] = data[EventType.PLATFORM_DOWN], data[EventType.PLATFORM_BACK]
    assert down["outage"] == back["outage"] | {"ended_at": None} != back["outage"]

    assert data[EventType.STATE][0]["url"] == settings.PORTAL_URL + tenant.get_absolute_url()
    assert data[EventType.BATCH_PAUSED][0]["url"] == settings.PORTAL_URL + other.get_absolute_url()
    assert (reverse("status"), reverse("admin:index")) == (events.STATUS_PATH, events.HOME_PATH)
    markers = [SECRET, CNPJ, tenant.token, agent_token, made.token, "zqname", "zq@mail", "11987650000", "zqnote"]
    assert leaks.find(markers, {call.id: call.body for call in receiver.calls}) == []

    manual = Path("docs/webhooks.md").read_text()
    for event in got:
        [row] = [line for line in manual.splitlines() if line.startswith("| `") and f"`{event['type']}`" in line]
        assert set(re.findall(r"`(\w+)`", row.split("|")[3])) == event["data"].keys() - {"url"}
        assert [key for key in re.findall(r'"(\w+)":', json.dumps(event)) if f"`{key}`" not in manual] == []
        assert sentences.sentence(json.dumps(event))
    assert {event["type"] for event in got} == set(EventType) - {EventType.TEST}


def test_a_batch_event_counts_the_rows_that_are_not_stored_yet(monkeypatch, sandbox, receiver, operator):
    add(receiver.url, [EventType.BATCH_PAUSED, EventType.BATCH_ENDED])
    batch, _job = sheets.half_stored(monkeypatch, operator, sheets.customers(7), trial=True)
    sheets.run_rows()
    controls.cancel(batch, operator)

    counts = [{name: count for name, count in each["data"]["batch"]["rows"].items() if count} for each in stored()]
    assert counts == [{"done": 1, "waiting": 6}, {"done": 1, "cancelled": 6}]


def test_an_endpoint_gets_only_what_it_chose_and_only_while_it_is_on(sandbox, receiver):
    add(receiver.url, [EventType.STAGE])
    add(receiver.url, enabled=False)
    onboard()
    assert [event["data"]["stage"] for event in stored()] == ["requested", "provisioned"]


def test_with_no_endpoint_a_change_costs_one_small_query_and_a_sheet_no_more_for_more_rows(sandbox):
    def ours(action):
        with CaptureQueriesContext(connection) as queries:
            action()
        return sum("webhooks_" in query["sql"] for query in queries)

    assert ours(onboard) <= 6
    assert ours(lambda: sheets.start(sheets.customers(100), trial=True)) <= 30
