"""Requesting a load. `changes.editing` starts the automatic one; neither is ever repeated on a guess."""

from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from onboarding.changes import deciding, editing, recording
from onboarding.models import Load, Tenant
from portal import horusbi
from portal.audit import trail
from portal.core.phrases import Phrase, Refused, phrase, require
from portal.jobs.kinds import Kind, Queue
from portal.jobs.models import Job
from portal.jobs.queueing import enqueue
from portal.jobs.running import Run
from portal.upstream import platform

REQUESTED = trail.action("tenant.load_requested", _("Requested a load"))
LEFT = trail.action("tenant.load_left", _("Left the first load to the schedule"))
OFFLINE = _(
    "The platform answered AGENT_OFFLINE: the tenant's agent is not running. Install or start it, then load again."
)
UNKNOWN = _("The answer was lost, so the load may or may not have started. Check in HorusETL before loading again.")


def doubts(tenant: Tenant) -> list[Phrase]:
    """What a person must have seen before loading by hand."""
    found = []
    if tenant.missing_required:
        found.append(phrase(_("Required variables are empty: %(keys)s."), keys=", ".join(tenant.missing_required)))
    if tenant.variables_unconfirmed:
        found.append(phrase(_("It is not confirmed that the variables reached the tenant.")))
    if tenant.agent and tenant.agent.awaits_installation and not tenant.adopted:
        found.append(phrase(_("The agent is not marked as installed, so the load may end with AGENT_OFFLINE.")))
    if tenant.load in (Load.REQUESTED, Load.UNKNOWN):
        found.append(phrase(_("A load was requested before, and may still be running.")))
    return found


def request_load(tenant: Tenant, actor: trail.Actor, *, confirmed: bool = False) -> None:
    with deciding(tenant) as tenant:
        require(tenant.in_use and (confirmed or not doubts(tenant)))
        if tenant.lacks_agent:
            raise Refused(_("This tenant has no agent to run a load. Apply a template first."))
        tenant.api()
        tenant.load = Load.QUEUED
        enqueue(LOAD, tenant, actor)


def leave_to_schedule(tenant: Tenant, actor: trail.Actor) -> None:
    with deciding(tenant) as tenant:
        require(tenant.in_use and tenant.load != Load.REQUESTED)
        tenant.load = Load.SCHEDULED
        trail.record(actor, LEFT, tenant=tenant)


def _load(run: Run) -> None:
    if run.job.progress.get("sent"):
        return _conclude(run, Load.UNKNOWN, phrase(UNKNOWN))
    api = Tenant.objects.get(pk=run.job.subject_id).api()
    with run.writing() as job:
        job.progress["sent"] = True
    try:
        horusbi.run_load(api)
    except horusbi.NotSent:
        with run.writing() as job:
            job.progress["sent"] = False
        raise
    except horusbi.UnknownOutcome:
        _conclude(run, Load.UNKNOWN, phrase(UNKNOWN))
    except horusbi.Refusal as refusal:
        offline = refusal.cause is horusbi.Cause.AGENT_OFFLINE
        _conclude(run, *((Load.OFFLINE, phrase(OFFLINE)) if offline else (Load.FAILED, platform.explain(refusal))))
    else:
        run.note(_("The platform accepted the load. HorusETL shows when it has run."))
        _conclude(run, Load.REQUESTED, None)


def _conclude(run: Run, load: Load, error: Phrase | None) -> None:
    with recording(run) as tenant:
        tenant.load, tenant.load_at = load, timezone.now()
        trail.record(run.actor, REQUESTED, tenant=tenant, outcome=load.value)
        run.end(error)


def _never_left_queued(job: Job) -> None:
    if Tenant.objects.filter(pk=job.subject_id, load=Load.QUEUED).exists():
        with editing(job.subject_id, by_worker=True) as tenant:
            tenant.load = Load.UNKNOWN if job.progress.get("sent") else Load.FAILED


LOAD = Kind("load", _("Request a load"), Queue.TENANTS, _load, _never_left_queued, overwrites=True)
