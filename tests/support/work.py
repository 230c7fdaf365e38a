"""Shorthands for tests that run jobs in their own process, against a real sandbox."""

import time

from django.db import transaction
from django.utils import timezone

from onboarding.models import Template
from onboarding.services import creation, tenant_requests
from onboarding.services.tenant_requests import TemplateChoice, TenantRequest
from onboarding.services.validation import VariableInput
from portal.audit.trail import Actor
from portal.horusbi import TemplateRef
from portal.jobs import queueing
from portal.jobs.models import Job
from portal.jobs.runner import run_job
from portal.jobs.types import Queue
from portal.upstream import outages
from portal.upstream.jobs import release_held


def step():
    """Run one attempt of the next job without sitting out its back-off. Return it, or None if there is none.

    Jobs that wait for an outage do not count until it is over.
    """
    ready = Job.objects.active().filter(held=False).order_by("due_at", "pk")
    if outages.current() and not ready.exists():
        outages.probe_again(outages.current())
    release_held(Queue, outages.current())
    job = ready.first()
    if job:
        if job.attempts:
            time.sleep(min(max((job.due_at - timezone.now()).total_seconds(), 0), 0.03))
        Job.objects.filter(pk=job.pk).update(due_at=timezone.now())
        run_job(job.pk)
        job.refresh_from_db()
    return job


def drain(most=2000):
    for _ in range(most):
        if not step():
            return
    raise AssertionError("The jobs never ended")


def reload(row):
    return type(row).objects.get(pk=row.pk)


def order(name="Padaria Sol", external_id="1042", template=13, agent=None, variables=(), **more):
    """`template` is a catalogue entry, a platform id, a Pick, or None for the default. API_KEY is secret."""
    if isinstance(template, Template):
        template = TemplateChoice.of(template)
    elif not isinstance(template, TemplateChoice):
        template = TemplateChoice(TemplateRef(str(template or "")))
    values = [VariableInput(key, value, secret=key == "API_KEY") for key, value in dict(variables).items()]
    return TenantRequest(name, external_id, template, agent, variables=values, **more)


@transaction.atomic
def request_tenant(*args, actor=None, correcting=None, **kwargs):
    """Skips validation, so that a test can see what the platform makes of a request that the portal would refuse."""
    actor = actor or Actor.system()
    tenant = tenant_requests.store(order(*args, **kwargs), actor, correcting=correcting)
    queueing.enqueue(creation.CREATE, tenant, actor)
    return tenant


def onboard(*args, **kwargs):
    tenant = request_tenant(*args, **kwargs)
    drain()
    return reload(tenant)
