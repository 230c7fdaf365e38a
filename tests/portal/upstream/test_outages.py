import io

import pytest
from django.core.management import CommandError, call_command

from filesrepo.mirror import refreshing
from onboarding.models import Load, State, Tenant
from onboarding.services import loads
from portal import horusbi
from portal.audit.trail import Actor
from portal.core.messages import render_message
from portal.jobs import queueing
from portal.jobs.models import Job
from portal.jobs.runner import run_job
from portal.jobs.types import JOB_TYPES, Queue, register
from portal.sandbox.control import ALWAYS
from portal.upstream import outages, platform
from portal.upstream.jobs import PlatformJobType, release_held
from portal.upstream.models import Outage
from tests.support.servers import free_port, wait_for
from tests.support.uploads import Sender, add_tenants, stored
from tests.support.work import drain, onboard, reload, request_tenant, step

pytestmark = pytest.mark.database
WEEKEND = 3 * 86400


def request_many(count):
    for number in range(count):
        request_tenant(f"Cliente {number}", f"c-{number}")


def states():
    return set(Tenant.objects.values_list("state", flat=True))


def probe_for(seconds, clock):
    """What the workers do while they wait."""
    for _ in range(seconds):
        clock.advance(1)
        if outages.claim_probe(outage := outages.current()) and not outages.probe_again(outage):
            return


@pytest.mark.parametrize(
    ("kind", "status"),
    [("html", 503), ("error_before", 500), ("drop_before", 0), ("html", 200), ("unauthorized", 0)],
)
def test_an_outage_is_waited_out_with_few_calls_even_over_a_weekend(db, sandbox, clock, kind, status):
    onboard()
    before = len(sandbox.calls())
    sandbox.outage(kind, status=status)
    request_many(30)

    drain()
    probe_for(7 * 60, clock)
    assert len(sandbox.calls()) - before <= 60
    assert [call.route for call in sandbox.calls()[before:] if not call.route.startswith("GET")] == ["POST /tenants"]
    clock.advance(WEEKEND), sandbox.advance_clock(WEEKEND)
    probe_for(100, clock)
    assert Job.objects.filter(held=True).count() == 30
    sandbox.clear_faults()
    probe_for(31, clock)
    assert outages.current() is None
    drain()

    assert (states(), len(sandbox.tenants())) == ({State.PROVISIONED}, 31)


def test_a_platform_that_cannot_be_reached_is_an_outage(db, sandbox, settings):
    settings.HORUSBI_API_URL = f"http://127.0.0.1:{free_port()}/v1"
    tenant = onboard()
    assert (outages.current().detail, tenant.may_exist) == ("no connection", False)

    settings.HORUSBI_API_URL = sandbox.url
    drain()

    assert reload(tenant).state == State.PROVISIONED


def test_a_rejected_client_token_holds_creates_and_lets_files_go_on(db, sandbox, settings, admin_client):
    first, right = onboard(), settings.HORUSBI_CLIENT_TOKEN
    settings.HORUSBI_CLIENT_TOKEN = "revoked-token"

    second, refresh = onboard("Outra", "2"), refreshing.request(first, Actor.system())
    drain()

    assert reload(refresh).state == Job.State.SUCCEEDED
    assert (second.under_way, second.may_exist) == (True, False)
    assert "has rejected the client token" in admin_client.get("/admin/").text
    settings.HORUSBI_CLIENT_TOKEN = right
    drain()
    assert reload(second).state == State.PROVISIONED


@pytest.mark.parametrize("kind", ["html", "unauthorized", "drop_before"])
def test_one_tenants_trouble_is_no_outage(db, sandbox, kind):
    tenant = onboard()
    sandbox.outage(kind, tenant_id=tenant.platform_id)

    job = refreshing.request(tenant, Actor.system())
    drain()

    assert (reload(job).state, Outage.objects.count()) == (Job.State.FAILED, 0)


@pytest.mark.parametrize("known_tenant", [False, True])
def test_one_broken_route_is_no_outage_even_if_the_probe_uses_it(db, sandbox, known_tenant):
    if known_tenant:
        onboard("Outra", "2")
    sandbox.fault("GET /tenants", "html", times=ALWAYS)
    sandbox.drop_next_answer("POST /tenants")

    assert (onboard().state, Outage.objects.count()) == (State.PROVISIONED, 0)


def test_a_request_that_brings_the_platform_down_each_time_is_bounded(db, sandbox):
    tenant = request_tenant()

    for _ in range(12):
        sandbox.fault("*", "html", times=3)
        step()
        outages.probe_again(outages.current())

    assert (reload(tenant).state, Outage.objects.count()) == (State.STALLED, 12)


def test_a_load_that_was_held_back_is_sent_afterwards(db, sandbox, shared_agent, operator):
    tenant = onboard(agent=shared_agent)
    sandbox.outage()
    onboard("Outra", "2")

    loads.request_load(tenant, operator)
    drain()
    sandbox.clear_faults()
    drain()

    assert (reload(tenant).load, sandbox.tenants()[0].loads) == (Load.REQUESTED, 1)


def test_probing_goes_on_after_the_clock_steps_back(db, sandbox, clock):
    sandbox.outage()
    onboard()
    sandbox.clear_faults()

    clock.advance(-3600)
    probe_for(1, clock)

    assert outages.current() is None


def test_probes_stay_few_after_the_clock_steps_back(db, sandbox, clock):
    sandbox.outage()
    onboard()

    clock.advance(-3600)
    probe_for(7 * 60, clock)

    assert len(sandbox.calls()) <= 60


def test_a_rate_limit_that_lets_nothing_through_is_waited_out(db, sandbox, clock):
    onboard()
    sandbox.outage("rate_limit")
    request_many(30)

    drain()
    probe_for(7 * 60, clock)
    assert (len(sandbox.calls()) <= 60, Job.objects.filter(held=True).count()) == (True, 30)
    sandbox.clear_faults()
    drain()

    assert states() == {State.PROVISIONED}


def test_a_platform_that_goes_down_while_it_rejects_the_client_token_holds_files_too(db, sandbox, settings, clock):
    tenant = onboard()
    settings.HORUSBI_CLIENT_TOKEN = "revoked-token"
    onboard("Outra", "2")
    sandbox.outage()

    job = refreshing.request(tenant, Actor.system())
    step()

    assert (reload(job).held, outages.current().detail) == (True, "HTTP 503")


def test_a_job_is_released_if_the_outage_changed_just_before_it_was_held(db, sandbox, settings):
    onboard()
    sandbox.outage()
    onboard("Outra", "2")

    def work(run):
        met = outages.current()
        sandbox.clear_faults()
        settings.HORUSBI_CLIENT_TOKEN = "revoked-token"
        outages.probe_again(met)
        raise platform.Unavailable(met)

    register(job_type := PlatformJobType("trial", "Trial", Queue.UPLOADS, work))
    job = queueing.enqueue(job_type, None, Actor.system())
    run_job(job.pk)
    del JOB_TYPES["trial"]
    release_held([Queue.UPLOADS], outages.current())

    assert not reload(job).held


def test_an_outage_ends_when_the_platform_returns_slow(db, sandbox):
    sandbox.outage()
    onboard()
    sandbox.clear_faults()
    sandbox.fault("*", "delay", seconds=outages.QUICK_TIMEOUT + 1, times=2)

    assert outages.probe_again(outages.current()) is None


def test_status_counts_a_refusal_as_an_answer_and_a_redirect_as_a_failure(db, sandbox):
    sandbox.fault("POST /tenants", "redirect")
    onboard(), onboard("Outra", "2", template=999)

    assert [seconds is None for _route, seconds in list(platform.recent_calls)[-2:]] == [True, False]


def test_every_page_status_and_the_waiting_item_say_so(db, sandbox, admin_client):
    sandbox.outage()
    tenant = onboard()
    job = Job.objects.get(held=True)

    for url in ("/admin/", "/admin/status/", "/admin/filesrepo/file/"):
        assert "The platform has not answered" in admin_client.get(url).text
    for item in (tenant, job):
        assert render_message(outages.current().reason) in admin_client.get(item.get_absolute_url()).text
    status = admin_client.get("/admin/status/").text
    assert "HTTP 503" in status and "No outage at present" not in status
    sandbox.clear_faults()
    drain()
    assert "has not answered" not in admin_client.get("/admin/").text


def test_a_command_does_not_sit_through_an_outage(db, sandbox):
    sandbox.outage()

    with pytest.raises(CommandError, match="not answering"):
        call_command("sync", stdout=io.StringIO())


@pytest.mark.stack
def test_real_workers_wait_together_and_carry_on_by_themselves(either_stack):
    stack = either_stack.up("--apply-seconds", 0)
    sandbox, sender = stack.sandbox, Sender(stack)
    [(tenant, platform_id)] = add_tenants(stack, "files")
    uploads = [sender.create(tenant, f"{number}.txt", 5) for number in range(30)]

    sandbox.outage()
    for url in uploads:
        sender.resume(url, b"hello")
    stack.evaluate("from tests.portal.upstream.test_outages import request_many; request_many(30)")
    wait_for(lambda: stack.evaluate("result = Job.objects.filter(held=True).count()") >= 60, 60, "the jobs to wait")
    failed = [call for call in sandbox.calls() if call.fault]
    sandbox.clear_faults()

    assert len(failed) <= 100
    for number in range(30):
        stored(sandbox, platform_id, f"{number}.txt")
    provisioned = "result = Tenant.objects.filter(external_id__startswith='c-', state='provisioned').count()"
    wait_for(lambda: stack.evaluate(provisioned) == 30, 60, "the tenants")


@pytest.mark.stack
def test_hanging_refreshes_do_not_hold_up_a_sheet(stack):
    stack.up("--apply-seconds", 0)
    hanging = add_tenants(stack, *(f"h-{number}" for number in range(30)))
    for _pk, platform_id in hanging:
        stack.sandbox.outage("hang", tenant_id=platform_id)
    stack.evaluate("""
        from filesrepo.mirror import refreshing
        from portal.audit.trail import Actor
        for tenant in Tenant.objects.filter(external_id__startswith="h-"):
            refreshing.request(tenant, Actor.system())
    """)
    wait_for(lambda: sum(call.fault == "hang" for call in stack.sandbox.calls()) >= 16, what="the refreshes to hang")
    (stack.folder / "one.csv").write_text("name,external_id,template,agent\nUm,1,default,dedicated\n")

    done = stack.manage("onboard", "one.csv", "--wait")

    assert done.returncode == 0, done.stderr
    assert not any(call.finished for call in stack.sandbox.calls() if call.fault == "hang")


@pytest.mark.django_db
@pytest.mark.parametrize(("running", "code"), [(True, "platform_unreachable"), (False, "sandbox_not_running")])
def test_the_sandbox_is_said_not_to_run_only_when_it_does_not(sandbox, settings, tmp_path, running, code):
    settings.HORUSBI_API_URL, settings.SANDBOX_DIR = None, tmp_path
    (tmp_path / "url").write_text(sandbox.url if running else f"http://127.0.0.1:{free_port()}/v1")
    sandbox.outage()
    outages.confirm()

    with pytest.raises(horusbi.NotSent) as error:
        platform.client().all()

    assert platform.explain(error.value)["code"] == code


def test_a_refusal_is_a_whole_sentence_that_another_can_follow():
    assert render_message(platform.explain(horusbi.Refusal("Erro interno", 400))).endswith("“Erro interno”.")
