"""Requesting a load. `changes.editing` starts the automatic one; neither is ever repeated on a guess."""

from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from onboarding import rereading
from onboarding.changes import deciding, editing, note_outcome, recording
from onboarding.models import Load, Need, Tenant
from portal import horusbi
from portal.audit import trail
from portal.core.phrases import Phrase, Refused, phrase, require
from portal.jobs import consent
from portal.jobs.kinds import Kind, Queue
from portal.jobs.models import Job
from portal.jobs.queueing import enqueue
from portal.jobs.running import Run
from portal.upstream import platform

REQUESTED = trail.action("tenant.load_requested", _("Requested a load"))
LEFT = trail.action("tenant.load_left", _("Left the first load to the schedule"))
DATA_CONFIRMED = trail.action("tenant.data_confirmed", _("Confirmed that data arrived"))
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
    if Need.APPLY_FAILED in tenant.needs:
        found.append(phrase(_("The last template may not have been applied.")))
    if Need.CHANGE_FAILED in tenant.needs:
        found.append(phrase(_("A change of variables has failed, so the load may use wrong values.")))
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


def confirm_data(tenant: Tenant, actor: trail.Actor) -> None:
    with deciding(tenant) as tenant:
        require(Need.CONFIRM_DATA in tenant.needs)
        tenant.data_confirmed = True
        trail.record(actor, DATA_CONFIRMED, tenant=tenant)


def _load(run: Run) -> None:
    if run.job.progress.get("sent"):
        return _conclude(run, Load.UNKNOWN, phrase(UNKNOWN))
    tenant = Tenant.objects.get(pk=run.job.subject_id)
    api, theirs = tenant.api(), rereading.after_waiting(run.job, tenant)
    if theirs and theirs.failed:
        raise Refused(_("No load was requested: while this waited, a template failed on the tenant. Check it in HEC."))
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


def _record_end(job: Job) -> None:
    """Keep the job's failure, and settle a load that the job left queued by giving up."""
    note_outcome(job)
    if Tenant.objects.filter(pk=job.subject_id, load=Load.QUEUED).exists():
        maybe_sent = job.progress.get("sent") or consent.lapsed(job.arguments.get("agreed_in", ""))
        with editing(job.subject_id, by_worker=True) as tenant:
            tenant.load = Load.UNKNOWN if maybe_sent else Load.FAILED


LOAD = Kind("load", _("Request a load"), Queue.TENANTS, _load, _record_end, overwrites=True)
