"""Requesting a load. `changes.editing` starts the automatic one; neither is ever repeated on a guess."""

from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from onboarding.models import Load, Need, Tenant
from onboarding.services import rereading
from onboarding.services.locks import lock_idle_tenant, lock_tenant, lock_tenant_for_job, note_outcome
from portal import horusbi
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.core.errors import ServiceError, require
from portal.core.messages import Message
from portal.jobs import restore_guard
from portal.jobs.models import Job
from portal.jobs.queueing import enqueue
from portal.jobs.runner import JobRun
from portal.jobs.types import Queue
from portal.upstream import platform
from portal.upstream.jobs import PlatformJobType

OFFLINE = _(
    "The platform answered AGENT_OFFLINE: the tenant's agent is not running. Install or start it, then load again."
)
UNKNOWN = _("The answer was lost, so the load may or may not have started. Check in HorusETL before loading again.")


def doubts(tenant: Tenant) -> list[Message]:
    """What a person must have seen before loading by hand."""
    found = []
    if tenant.missing_required:
        found.append(Message(_("Required variables are empty: %(keys)s."), keys=", ".join(tenant.missing_required)))
    if tenant.variables_unconfirmed:
        found.append(Message(_("It is not confirmed that the variables reached the tenant.")))
    if Need.APPLY_FAILED in tenant.needs:
        found.append(Message(_("The last template may not have been applied.")))
    if Need.CHANGE_FAILED in tenant.needs:
        found.append(Message(_("A change of variables has failed, so the load may use wrong values.")))
    if tenant.agent and tenant.agent.awaits_installation and not tenant.adopted:
        found.append(Message(_("The agent is not marked as installed, so the load may end with AGENT_OFFLINE.")))
    if tenant.load in (Load.REQUESTED, Load.UNKNOWN):
        found.append(Message(_("A load was requested before, and may still be running.")))
    return found


def request_load(tenant: Tenant, actor: trail.Actor, *, confirmed: bool = False) -> None:
    with lock_idle_tenant(tenant) as tenant:
        require(tenant.in_use and (confirmed or not doubts(tenant)))
        if tenant.lacks_agent:
            raise ServiceError(_("This tenant has no agent to run a load. Apply a template first."))
        tenant.api()
        tenant.load = Load.QUEUED
        enqueue(LOAD, tenant, actor)


def leave_to_schedule(tenant: Tenant, actor: trail.Actor) -> None:
    with lock_idle_tenant(tenant) as tenant:
        require(tenant.in_use and tenant.load != Load.REQUESTED)
        tenant.load = Load.SCHEDULED
        trail.record(actor, AuditAction.TENANT_LOAD_LEFT, tenant=tenant)


def confirm_data(tenant: Tenant, actor: trail.Actor) -> None:
    with lock_idle_tenant(tenant) as tenant:
        require(Need.CONFIRM_DATA in tenant.needs)
        tenant.data_confirmed = True
        trail.record(actor, AuditAction.TENANT_DATA_CONFIRMED, tenant=tenant)


def _load(run: JobRun) -> None:
    if run.job.progress.get("sent"):
        return _conclude(run, Load.UNKNOWN, Message(UNKNOWN))
    tenant = Tenant.objects.get(pk=run.job.subject_id)
    api, theirs = tenant.api(), rereading.after_waiting(run.job, tenant)
    if theirs and theirs.failed:
        raise ServiceError(
            _("No load was requested: while this waited, a template failed on the tenant. Check it in HEC.")
        )
    with run.atomic() as job:
        job.progress["sent"] = True
    try:
        horusbi.run_load(api)
    except horusbi.NotSent:
        with run.atomic() as job:
            job.progress["sent"] = False
        raise
    except horusbi.UnknownOutcome:
        _conclude(run, Load.UNKNOWN, Message(UNKNOWN))
    except horusbi.Refusal as refusal:
        offline = refusal.cause is horusbi.Cause.AGENT_OFFLINE
        _conclude(run, *((Load.OFFLINE, Message(OFFLINE)) if offline else (Load.FAILED, platform.explain(refusal))))
    else:
        run.note(_("The platform accepted the load. HorusETL shows when it has run."))
        _conclude(run, Load.REQUESTED, None)


def _conclude(run: JobRun, load: Load, error: Message | None) -> None:
    with lock_tenant_for_job(run) as tenant:
        tenant.load, tenant.load_at = load, timezone.now()
        trail.record(run.actor, AuditAction.TENANT_LOAD_REQUESTED, tenant=tenant, outcome=load.value)
        run.end(error)


def _record_end(job: Job) -> None:
    """Keep the job's failure, and settle a load that the job left queued by giving up."""
    note_outcome(job)
    if Tenant.objects.filter(pk=job.subject_id, load=Load.QUEUED).exists():
        maybe_sent = job.progress.get("sent") or restore_guard.lapsed(job.arguments.get("agreed_in", ""))
        with lock_tenant(job.subject_id, by_worker=True) as tenant:
            tenant.load = Load.UNKNOWN if maybe_sent else Load.FAILED


LOAD = PlatformJobType("load", _("Request a load"), Queue.TENANTS, _load, _record_end, overwrites=True)
