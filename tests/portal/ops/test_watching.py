"""Logs, the status page and `doctor`."""

import io
import json
import logging

import pytest
from django.core.management import CommandError, call_command
from django.utils import timezone

from onboarding.models import Agent
from portal.audit.trail import Actor
from portal.core.logs import JsonFormatter
from portal.core.redaction import redact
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


def test_doctor_reports_a_known_outage_and_still_asks_the_platform(db, sandbox):
    Outage.objects.create(rejects_token=False, holds_everything=True, detail="HTTP 503", next_probe_at=timezone.now())
    out = io.StringIO()

    with pytest.raises(CommandError):
        call_command("doctor", stdout=out)

    assert "FAIL outage: since" in out.getvalue() and "HTTP 503" in out.getvalue()
    assert "ok   GET /tenants" in out.getvalue()
