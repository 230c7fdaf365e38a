import random
from collections import Counter
from datetime import timedelta

import pytest
from django.utils import timezone

from portal.jobs import fairness
from portal.jobs.fairness import Pool, Ticket
from portal.jobs.models import Job
from portal.jobs.runner import run_job
from tests.onboarding.batches.sheets import customers, start


def admitted(pool, group, count, kind="upload"):
    return sum(pool.enter(Ticket(1000 * (group or 0) + number, group, kind)) for number in range(count))


def test_a_dozen_hanging_tenants_leave_a_thread_for_the_next():
    pool = Pool(48, by_type=False)

    shares = [admitted(pool, group, 30) for group in range(1, 12)]

    assert (shares[0], shares == sorted(shares, reverse=True), admitted(pool, 99, 1)) == (12, True, 1)


def test_one_type_leaves_threads_for_the_others():
    pool = Pool(24, by_type=True)

    refreshing = sum(admitted(pool, group, 1, "refresh") for group in range(1, 100))

    assert (refreshing, admitted(pool, None, 1, "prepare")) == (16, 1)


def test_a_queue_takes_no_more_threads_than_its_own():
    assert admitted(Pool(8, by_type=False), None, 30) == 8


@pytest.mark.parametrize(("limit", "threads"), [(500, [8, 48]), (14, [2, 12]), (1, [1, 1])])
def test_queues_keep_their_proportions_within_a_limit(monkeypatch, settings, limit, threads):
    settings.WORKER_THREADS = {"batches": 8, "uploads": 48}
    monkeypatch.setattr(fairness, "pools", {})

    assert fairness.divide_threads(["batches", "uploads"], limit=limit) == sum(threads)
    assert [pool.threads for pool in fairness.pools.values()] == threads


@pytest.mark.django_db
def test_jobs_that_would_be_turned_away_are_not_published_before_others():
    pool = Pool(48, by_type=False)
    admitted(pool, 1, 30)
    for group in (1, 2, None):
        Job.objects.create(kind="upload", group=group, subject_id=group or 0)

    assert set(Job.objects.exclude(pool.at_their_share()).values_list("group", flat=True)) == {2, None}


@pytest.mark.parametrize("seed", range(20))
def test_every_job_runs_once_and_never_on_more_threads_than_there_are(seed):
    draw, pool = random.Random(seed), Pool(12, by_type=seed % 2)
    arriving = [Ticket(number, draw.choice([1, 1, 1, 2, 3, None]), draw.choice("aab")) for number in range(200)]
    busy, ran = [], Counter()

    while arriving or busy:
        if arriving and len(busy) < 12 and (not busy or draw.random() < 0.7):
            busy += [ticket] if pool.enter(ticket := arriving.pop()) else []
        else:
            ran[(ticket := busy.pop(draw.randrange(len(busy)))).job_id] += 1
            busy += filter(None, [pool.leave(ticket)])
        assert sum(ticket.group == 1 for ticket in busy) <= 3

    assert ran == Counter(range(200))


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(("overdue", "run_by_one_message"), [(False, 5), (True, 1)])
def test_a_thread_goes_on_to_the_job_that_its_last_one_queued_unless_another_has_waited(
    monkeypatch, settings, sandbox, overdue, run_by_one_message
):
    settings.CREATE_CONCURRENCY = 2
    monkeypatch.setattr(fairness, "pools", {"batches": Pool(1, by_type=False)})
    start(customers(6))
    first, second = Job.objects.filter(queue="batches").order_by("pk")
    # Not due at all, so that a slow machine cannot make it overdue.
    Job.objects.filter(pk=second.pk).update(due_at=timezone.now() + timedelta(minutes=-1 if overdue else 10))

    for job_id in fairness.take_turns(first.pk):
        run_job(job_id)

    assert len(sandbox.tenants()) == run_by_one_message
    assert fairness.pools["batches"].free == 1
