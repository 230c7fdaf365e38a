from datetime import timedelta

from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from playwright.sync_api import expect

from onboarding.models import Agent, State, Tenant
from onboarding.services import decisions, loads, stages, tokens
from onboarding.services.stages import Stage
from tests.support.work import drain, onboard, reload

URL = "/admin/reports/"


def make(*, dedicated=True, state=State.PROVISIONED, installed=None, days=(), **fields):
    """`installed` and `days` are in days after the request, which was 100 days ago."""
    began = timezone.now() - timedelta(days=100)
    agent = Agent.objects.create(dedicated=dedicated, installed_at=installed and began + timedelta(days=installed))
    dates = {f"{name}_at": began + timedelta(days=day) for name, day in dict(days).items()}
    return Tenant.objects.create(name="Loja", state=state, agent=agent, requested_at=began, **dates, **fields)


def days_by_stage(tenant):
    [timing] = stages.Timing.read(Tenant.objects.filter(pk=tenant.pk))
    assert timing.finished == stages.is_finished(tenant)
    return {stage: round(days, 6) for stage, days in timing.days_by_stage().items()}


def test_a_stage_is_timed_from_the_one_reached_before_it(db):
    tenant = make(installed=2, days={"provisioned": 1, "credentials": 5, "first_load": 6, "data_confirmed": 10})
    expected = {Stage.PROVISIONED: 1, Stage.AGENT: 1, Stage.CREDENTIALS: 3, Stage.LOAD: 1, Stage.DATA: 4}
    assert days_by_stage(tenant) == expected


def test_stages_that_do_not_apply_are_not_timed(db):
    shared = make(dedicated=False, installed=-300, days={"provisioned": 1, "first_load": 2})
    assert (days_by_stage(shared), stages.is_finished(shared)) == ({Stage.PROVISIONED: 1, Stage.LOAD: 1}, True)
    adopted = make(adopted=True, installed=3, days={"first_load": 90})
    assert (set(stages.dates(adopted).values()), stages.is_finished(adopted)) == ({None}, False)
    assert not stages.is_finished(make(installed=2, days={"provisioned": 1, "first_load": 3}))
    assert not stages.is_finished(make(days={"provisioned": 1, "left_to_schedule": 1}))
    assert stages.is_finished(make(installed=2, days={"provisioned": 1, "left_to_schedule": 1}))


def test_a_load_after_it_was_left_to_the_schedule_is_dated_but_not_timed(db, sandbox, operator, clock):
    tenant = onboard()
    sandbox.install_agent(int(tenant.platform_agent_id))
    tokens.mark_installed(tenant, operator)
    loads.leave_to_schedule(tenant, operator)
    lead_time = days_by_stage(reload(tenant))

    clock.advance(90 * 86400)
    loads.request_load(tenant, operator)
    drain()
    assert stages.is_finished(reload(tenant))
    loads.confirm_data(tenant, operator)

    assert days_by_stage(reload(tenant)) == lead_time
    assert stages.dates(reload(tenant))[Stage.LOAD]


def test_a_correction_does_not_restart_the_lead_time_but_a_discard_does(db, sandbox, operator, clock):
    corrected, discarded = onboard(template=99), onboard("Oficina Lua", "77", 99)
    decisions.discard(discarded, operator)
    clock.advance(5 * 86400)
    tenants = onboard(correcting=corrected), onboard("Oficina Lua", "77", correcting=discarded)
    assert [round(days_by_stage(each)[Stage.PROVISIONED]) for each in tenants] == [5, 0]


def test_medians_count_only_real_onboardings_and_queries_do_not_grow(admin_client, person):
    def report():
        with CaptureQueriesContext(connection) as queries:
            return admin_client.get(URL, {"year": "nonsense"}).context, len(queries)

    make(adopted=True, days={"first_load": 90})
    make(state=State.DISCARDED)
    make(state=State.CLOSED)
    assert "No onboardings in this period" in admin_client.get(URL).text
    sales, support = person("sales"), person("support")
    make(owner=support, days={"provisioned": 1})
    _one, before = report()
    for owner, day in ((sales, 2), (sales, 4), (sales, 60), (None, 8)):
        make(owner=owner, installed=1.5, days={"provisioned": 1, "first_load": 1.5, "data_confirmed": day})
    context, after = report()
    assert (context["requested"], context["whole"].days, after) == (5, 6, before)
    by_owner = [tuple(row["median"]) for row in context["by_owner"]["rows"]]
    assert by_owner == [("sales", 4, 3), ("support", None, 0), ("No owner", 8, 1)]
    assert [row["median"].text for row in context["by_stage"]["rows"]] == [
        "—",
        "1.0 days",
        "12 h",
        "under an hour",
        "4.5 days",
    ]
    assert [(each["total"], each["finished"]) for each in context["by_month"]["columns"] if each["total"]] == [(5, 4)]


def test_the_charts_are_drawn_to_scale_in_portuguese(visit, page, live_server):
    make(installed=1, days={"provisioned": 0.5, "first_load": 2.5, "data_confirmed": 5.5})
    page.context.add_cookies([{"name": "django_language", "value": "pt-br", "url": live_server.url}])
    visit(URL)
    expect(page.locator("#by-stage").get_by_role("img", name="Dados confirmados: 3,0 dias")).to_be_visible()
    *_earlier, load, data = (bar.bounding_box()["width"] for bar in page.locator("#by-stage rect").all())
    assert round(data / load, 1) == 2
