"""`celery -A portal`, started as Celery's own manual says."""

import pytest
from django.conf import settings

from tests.support.servers import wait_for

pytestmark = pytest.mark.stack
REQUEST = "from tests.support.work import request_tenant; request_tenant('{0}', '{0}')"
PROVISIONED = "result = Tenant.objects.filter(state='provisioned').count()"
THREADS = "result = dict(Worker.objects.values_list('queue', 'threads'))"
EXPIRED_DRAFT = "Draft.objects.create(owner=User.objects.create(), expires_at='2020-01-01T00:00Z')"


@pytest.fixture
def installed(either_stack, sandbox):
    either_stack.env["HORUSBI_API_URL"] = sandbox.url
    return either_stack


def test_a_worker_serves_every_queue_retries_and_outlasts_an_outage(installed, sandbox):
    sandbox.outage()
    installed.evaluate(REQUEST.format("Loja"))
    worker = installed.spawn("celery", "worker")

    wait_for(lambda: installed.evaluate("result = Job.objects.get().held"), 60, "the job to be held")
    assert installed.evaluate(THREADS) == settings.WORKER_THREADS
    sandbox.clear_faults()
    wait_for(lambda: installed.evaluate(PROVISIONED) == 1, 60, "the tenant")

    sandbox.fault("POST /tenants", "error_before", status=429)
    installed.evaluate(REQUEST.format("Outra"))
    wait_for(lambda: installed.evaluate(PROVISIONED) == 2, 60, "the retry")
    steps = installed.evaluate(
        "result = [step['code'] for _, step in Job.objects.filter(subject_name='Outra').earliest('pk').steps()]"
    )
    assert ("job_retrying" in steps, len(sandbox.tenants())) == (True, 2)
    reported = "result = sum('POST /tenants' in worker.latencies for worker in Worker.objects.all())"
    wait_for(lambda: installed.evaluate(reported) == 1, 30, "the latencies")
    worker.terminate()
    assert (worker.wait(30), installed.evaluate(THREADS)) == (0, {})


def test_beat_feeds_a_worker_that_was_given_its_queues_pool_and_size(installed):
    installed.evaluate(EXPIRED_DRAFT)
    installed.spawn("celery", "worker", "-Q", "housekeeping,batches", "-P", "prefork", "-c", 8)
    installed.spawn("celery", "beat", "--scheduler", "tests.support.hasty_beat:Scheduler")

    wait_for(lambda: installed.evaluate("result = Draft.objects.count()") == 0, 60, "the clean-up")

    assert installed.evaluate(THREADS) == {"housekeeping": 6, "batches": 2}


def test_it_stops_with_one_line_on_a_database_that_is_not_set_up_or_an_unknown_queue(new_stack):
    for program in ("worker", "beat"):
        done = new_stack.manage("celery", program)
        assert (done.returncode, done.stderr.startswith("Error: The database is not set up")) == (1, True)

    new_stack.manage("migrate")
    done = new_stack.manage("celery", "worker", "-Q", "celery")
    assert (done.returncode, "there is no queue celery" in done.stderr) == (1, True)
