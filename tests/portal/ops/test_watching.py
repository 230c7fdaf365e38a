"""Logs, the status page and `doctor`."""

import io
import json
import logging
from datetime import timedelta

import pytest
from django.core.management import CommandError, call_command
from django.utils import timezone

from onboarding.models import Agent
from portal.audit.trail import Actor
from portal.core.logs import JsonFormatter
from portal.core.redaction import redact
from portal.jobs.models import Job, Worker
from portal.jobs.queueing import enqueue
from portal.jobs.types import JOB_TYPES, JobType, Queue, register
from portal.upstream.models import Outage
from tests.support.work import drain


@pytest.mark.parametrize(
    "text",
    [
        "Authorization: Bearer hush",
        "GET /download/1?token=hush&x=1",
        "https://s3.test/a?X-Amz-Signature=hush",
        "otpauth://totp/ana?secret=hush",
        "redis://:hush@redis.test/0",
        "postgres://horus:a@hush@db.test/horus",
        '{"value": "it\'s hush"}',
        "{'agentToken': 'say \"hush\"'}",
        "Tenant(id=1, token='hush')",
    ],
)
def test_secrets_are_masked_by_their_shape(text):
    assert "hush" not in redact(text)


@pytest.mark.database
def test_a_crash_is_one_json_line_with_its_job_and_no_secret(db, caplog, settings):
    def crash(run):
        try:
            {}[Agent.objects.get().token]
        except KeyError as error:
            raise RuntimeError(f"{settings.HORUSBI_CLIENT_TOKEN} {settings.SECRET_KEY}") from error

    Agent.objects.create(name="Nuvem", token="a-token-with-no-label")
    caplog.handler.setFormatter(JsonFormatter())
    register(job_type := JobType("crash", "Crash", Queue.HOUSEKEEPING, crash))
    job = enqueue(job_type, None, Actor.system())
    with caplog.at_level(logging.ERROR):
        drain()
    del JOB_TYPES["crash"]

    [entry] = [entry for entry in map(json.loads, caplog.text.splitlines()) if "traceback" in entry]
    assert (entry["job"], entry["level"]) == (job.pk, "ERROR")
    assert "KeyError: '•••'" in entry["traceback"]
    assert "RuntimeError: ••• •••" in entry["traceback"]


@pytest.mark.database
def test_the_status_page_shows_workers_queue_age_outcomes_and_latency(admin_client):
    now = timezone.now()
    for name, seen, seconds in [("a", now, [0.1, 0.2]), ("b", now, [0.9]), ("dead", now - timedelta(hours=1), [60])]:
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
        {"route": "POST /tenants", "answered": 3, "failed": 0, "median": 200, "longest": 900}
    ]
    assert all(text in answer.text for text in ("5 min", "Falling behind", "No worker"))


def test_doctor_reports_a_known_outage_and_still_asks_the_platform(db, sandbox):
    Outage.objects.create(rejects_token=False, holds_everything=True, detail="HTTP 503", next_probe_at=timezone.now())
    out = io.StringIO()

    with pytest.raises(CommandError):
        call_command("doctor", stdout=out)

    assert "FAIL outage: since" in out.getvalue() and "HTTP 503" in out.getvalue()
    assert "ok   GET /tenants" in out.getvalue()
