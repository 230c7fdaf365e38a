from datetime import timedelta

import pytest
from django.utils import timezone

from portal.jobs.models import Job, Worker


@pytest.mark.database
def test_the_status_page_shows_workers_queue_age_outcomes_and_latency(admin_client):
    now = timezone.now()
    for name, seen, seconds in [("a", now, [0.1, 0.2]), ("b", now, [3.0]), ("dead", now - timedelta(hours=1), [60])]:
        Worker.objects.create(
            name=name, queue="tenants", threads=16, busy=0, seen_at=seen, latencies={"POST /tenants": seconds}
        )
    for number, (state, due) in enumerate([("queued", -300), ("queued", 300), ("running", 300)]):
        Job.objects.create(
            kind="a", queue="tenants", subject_id=number, state=state, due_at=now + timedelta(seconds=due)
        )
    for state, days in [("succeeded", 0), ("succeeded", 0), ("failed", 0), ("failed", 2)]:
        Job.objects.create(kind="a", queue="tenants", state=state, finished_at=now - timedelta(days=days))

    answer = admin_client.get("/admin/status/")

    tenants = answer.context["queues"][0]
    assert [tenants[name] for name in ("threads", "running", "waiting", "later")] == [32, 1, 1, 1]
    assert [worker.name for worker in answer.context["workers"]] == ["a", "b"]
    assert answer.context["outcomes"] == [("a", {"succeeded": 2, "failed": 1})]
    assert answer.context["latencies"] == [
        {"route": "POST /tenants", "answered": 3, "failed": 0, "median": 200, "longest": 3000}
    ]
    assert all(text in answer.text for text in ("5 min", "Falling behind", "No worker", "200 ms", "3.0 s"))
