from datetime import timedelta

import pytest
from django.db import IntegrityError, InterfaceError, InternalError, OperationalError
from django.utils import timezone

from portal.audit.models import Via
from portal.audit.trail import Actor
from portal.core.messages import Message, render_message
from portal.crypto.models import Installation
from portal.jobs import broker, presence, queueing, restore_guard, runner
from portal.jobs.models import Job, Worker
from portal.jobs.types import JOB_TYPES, JobType, Queue, register
from tests.support.work import drain, reload

pytestmark = [pytest.mark.django_db, pytest.mark.database]


@pytest.fixture
def enqueue():
    def make(work, subject=None, **options):
        register(job_type := JobType("trial", "Trial", Queue.HOUSEKEEPING, work, **options))
        return queueing.enqueue(job_type, subject, Actor.system())

    yield make
    del JOB_TYPES["trial"]


def expire_lease():
    Job.objects.update(due_at=timezone.now() - timedelta(seconds=1))


def test_asking_twice_makes_one_job_and_a_repeated_message_runs_it_once(enqueue):
    runs = []

    def work(run):
        runs.append(run.job.pk)
        runner.run_job(run.job.pk)

    first, second = enqueue(work), enqueue(work)
    runner.run_job(first.pk), runner.run_job(first.pk)

    assert (first, runs, reload(first).state) == (second, [first.pk], Job.State.SUCCEEDED)


def test_a_job_that_carries_on_a_keys_job_names_that_key(enqueue):
    queueing.cancel(enqueue(print))
    queueing.cancel(first := queueing.enqueue(JOB_TYPES["trial"], None, Actor(Via.API, name="crm")))

    assert queueing.enqueue(JOB_TYPES["trial"], None, first.actor).requester_name == "crm"


def test_a_worker_that_lost_its_lease_writes_nothing_more(enqueue):
    def work(run):
        if run.job.attempts == 1:
            expire_lease()
            runner.run_job(run.job.pk)
        with run.atomic():
            Installation.objects.create(platform=f"attempt {run.job.attempts}")

    job = enqueue(work)
    runner.run_job(job.pk)

    assert list(Installation.objects.values_list("platform", flat=True)) == ["attempt 2"]
    assert "another has taken over" in render_message(reload(job).timeline[0]["what"])


def test_a_cancelled_job_writes_nothing_more(enqueue):
    def work(run):
        queueing.cancel(run.job)
        with run.atomic():
            Installation.objects.create()

    job = enqueue(work)
    drain()

    assert (reload(job).state, Installation.objects.count()) == (Job.State.CANCELLED, 0)


def test_a_retry_does_not_run_early_and_retries_are_bounded(enqueue):
    def work(run):
        raise runner.Retry(Message("no_luck", "No luck."))

    job = enqueue(work, max_failures=3)
    runner.run_job(job.pk), runner.run_job(job.pk)
    assert reload(job).attempts == 1

    drain()

    assert render_message(reload(job).error) == "Gave up after 3 attempts. No luck."


@pytest.mark.parametrize(
    "pause", [runner.Retry(Message("not_now", "Not now.")), runner.Wait(Message("not_now", "Not now."), 5)]
)
def test_a_job_that_waits_says_why_in_its_stored_timeline(enqueue, pause):
    def work(run):
        run.job.progress["reached"] = 3
        raise pause

    job = enqueue(work)
    runner.run_job(job.pk)

    assert (reload(job).state, reload(job).progress) == (Job.State.QUEUED, {"reached": 3})
    assert render_message(reload(job).timeline[-1]["what"]).startswith("Not now.")


def test_a_crash_ends_the_job_without_quoting_the_error(enqueue):
    ended = []

    def work(run):
        raise ValueError("hunter2")

    job = enqueue(work, on_end=ended.append)
    drain()

    assert (reload(job).state, ended) == (Job.State.FAILED, [job])
    assert f"job {job.pk} in the logs" in render_message(reload(job).error) and "hunter2" not in str(
        reload(job).timeline
    )


def test_a_job_that_keeps_killing_workers_gives_up(enqueue):
    job = enqueue(pytest.fail, max_failures=2)
    Job.objects.update(state=Job.State.RUNNING, consecutive_failures=2)

    drain()

    assert "Workers kept stopping" in render_message(reload(job).error)


def test_a_job_of_an_unknown_kind_ends_and_says_why(enqueue):
    job = enqueue(pytest.fail)
    Job.objects.update(kind="from_another_version")

    runner.run_job(job.pk)

    assert "does not know this kind of job" in render_message(reload(job).error)


@pytest.mark.parametrize("work", [print, lambda run: 1 / 0])
def test_a_job_whose_clean_up_crashes_still_ends(enqueue, work):
    job = enqueue(work, on_end=lambda job: 1 / 0)

    runner.run_job(job.pk)

    assert (reload(job).state, "error of its own" in render_message(reload(job).error)) == (Job.State.FAILED, True)


@pytest.mark.parametrize("error", [OperationalError, InternalError, InterfaceError])
def test_a_lost_database_connection_leaves_the_job_to_resume(enqueue, error):
    def work(run):
        if run.job.attempts == 1:
            raise error

    job = enqueue(work)
    drain()

    assert (reload(job).state, reload(job).attempts) == (Job.State.SUCCEEDED, 2)


@pytest.mark.parametrize(
    ("before", "after", "workers", "runs"),
    [(0, 3500, False, True), (0, 3700, False, False), (0, 3 * 86400, True, True), (7200, 60, False, True)],
)
def test_consent_lapses_after_an_hour_with_no_worker(enqueue, clock, before, after, workers, runs):
    clock.advance(before, workers=False)
    job = enqueue(print, overwrites=True)
    clock.advance(after, workers=workers)

    drain()

    assert reload(job).error == (None if runs else restore_guard.UNATTENDED)


def test_asking_whether_consent_holds_does_not_count_as_a_worker(clock):
    stamp, answers = restore_guard.stamp(), []

    for _ in range(2):
        clock.advance(2000, workers=False)
        answers.append(restore_guard.lapsed(stamp))
    presence.note_worker()

    assert [*answers, restore_guard.lapsed(stamp)] == [None, restore_guard.UNATTENDED, restore_guard.UNATTENDED]


def test_consent_holds_after_a_clock_that_jumped_ahead_is_put_right(enqueue, clock):
    for seconds in (86400, -86400):
        clock.advance(seconds, workers=False)
        presence.note_worker()

    job = enqueue(print, overwrites=True)
    drain()

    assert reload(job).error is None


@pytest.mark.parametrize("state", ["queued", "running"])
def test_waiting_and_orphaned_jobs_do_not_sit_out_a_step_back_of_the_clock(enqueue, clock, settings, state):
    job = enqueue(print)
    Job.objects.update(state=state)

    clock.advance(-3600, workers=False)
    presence.note_worker()
    clock.advance(settings.JOB_LEASE_SECONDS)
    runner.run_job(job.pk)

    assert reload(job).state == Job.State.SUCCEEDED


def test_a_heartbeat_from_before_the_clock_stepped_back_is_no_sign_of_life(clock):
    beat(Queue.values)

    clock.advance(-3600)

    assert Worker.objects.unserved_queues() == list(Queue)


def test_republishing_is_limited_and_not_repeated_at_once(enqueue):
    for _ in range(5):
        enqueue(print, Installation.objects.create())
    Job.objects.update(published_at=None)

    with broker.app.connection_for_write() as link:
        before = link.default_channel.queue_declare("housekeeping").message_count
        sizes = []
        for _ in range(3):
            queueing.republish("housekeeping", limit=3)
            sizes.append(link.default_channel.queue_declare("housekeeping").message_count - before)

    assert sizes == [3, 5, 5]


def test_the_database_allows_one_active_job_per_kind_and_subject(enqueue):
    job = enqueue(print)
    job.pk = None

    with pytest.raises(IntegrityError):
        job.save()


def beat(queues, **fields):
    for queue in queues:
        Worker(name=queue, queue=queue, **{"threads": 1, "busy": 0, "seen_at": timezone.now(), **fields}).save()


def test_pages_and_healthz_name_the_queues_that_no_worker_serves(admin_client):
    beat(Queue.values)
    assert admin_client.get("/healthz").status_code == 200
    assert "No worker" not in admin_client.get("/admin/").text

    beat(["uploads"], seen_at=timezone.now() - timedelta(minutes=1))

    health = admin_client.get("/healthz")
    assert (health.status_code, health.json()["workers"]) == (503, "none for the queues uploads")
    assert "No worker is running</strong> for: Uploads" in admin_client.get("/admin/").text


@pytest.mark.parametrize(("busy", "status"), [(0, 503), (1, 200)])
def test_a_worker_that_idles_beside_waiting_work_is_unhealthy(client, enqueue, busy, status):
    beat(Queue.values, busy=busy)
    enqueue(print)
    Job.objects.update(due_at=timezone.now() - timedelta(minutes=2))

    assert client.get("/healthz").status_code == status
