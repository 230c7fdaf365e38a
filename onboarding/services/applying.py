"""Applying a template to a tenant that exists. The call is not known to be safe to repeat, so it never is."""

import time

from django.conf import settings
from django.utils.translation import gettext_lazy as _

from onboarding.models import Agent, State, Template, Tenant
from onboarding.services import creation, mirror, rereading, status_words
from onboarding.services.locks import lock_idle_tenant, lock_tenant_for_job, note_outcome, set_state, take_back_note
from onboarding.services.tenant_requests import TemplateChoice
from portal import horusbi
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.core.errors import ServiceError, require
from portal.core.messages import Message
from portal.jobs.queueing import enqueue
from portal.jobs.runner import JobRun, Wait
from portal.jobs.types import Queue
from portal.upstream import platform
from portal.upstream.jobs import PlatformJobType


def request_apply(tenant: Tenant, pick: TemplateChoice, actor: trail.Actor) -> None:
    with lock_idle_tenant(tenant) as tenant:
        require(tenant.on_platform)
        tenant.api()
        trail.record(actor, AuditAction.TENANT_TEMPLATE_APPLIED, tenant=tenant, target=pick.code)
        enqueue(APPLY, tenant, actor, ref=vars(pick.ref), entry=pick.entry.pk if pick.entry else None)


def _apply(run: JobRun) -> None:
    if run.job.progress.get("sent_at"):
        return _find_out(run)
    _check_still_wanted(run)
    with lock_tenant_for_job(run) as tenant:
        run.job.progress["sent_at"] = time.time()
        run.note(creation.SENT)
    try:
        outcome = horusbi.apply_template(tenant.api(), horusbi.TemplateRef(**run.job.arguments["ref"]))
    except horusbi.NotSent:
        with run.atomic() as job:
            job.progress["sent_at"] = None
            take_back_note(run, creation.SENT)
        raise
    except horusbi.Refusal as refusal:
        raise ServiceError("%(why)s (“%(said)s”)", why=creation.explain(refusal), said=refusal.message) from None

    if outcome.unclear:
        raise horusbi.UnknownOutcome("unexpected shape: Outcome status")
    listed = None if outcome.failed or tenant.in_use else rereading.filled_keys(tenant, tenant.platform_id)
    with lock_tenant_for_job(run) as tenant:
        _take_template(run, tenant)
        mirror.take_outcome(tenant, outcome)
        _conclude(run, tenant, outcome.failed, rereading.variables_in_doubt(tenant, outcome.empty_variables, listed))


def _check_still_wanted(run: JobRun) -> None:
    """While the job waited, someone may have repaired the tenant in HEC, or be applying another template."""
    tenant = Tenant.objects.get(pk=run.job.subject_id)
    theirs = rereading.after_waiting(run.job, tenant)
    if theirs and theirs.status and tenant.platform_status not in ("", theirs.status):
        raise ServiceError(
            _(
                "Nothing was sent: while this waited, the tenant's status changed from “%(before)s” to “%(now)s”. "
                "Check it in HEC, then apply the template again if it is still needed."
            ),
            before=tenant.platform_status,
            now=theirs.status,
        )


def _find_out(run: JobRun) -> None:
    """The answer was lost. Only a change of status can show how the call went."""
    tenant = Tenant.objects.get(pk=run.job.subject_id)
    theirs = platform.client().find(tenant.platform_id, tenant.external_id)
    overdue = time.time() - run.job.progress["sent_at"] > settings.HORUSBI_APPLY_TIMEOUT
    repaired = theirs and tenant.apply_failed and status_words.means_done(theirs)
    if not (repaired or overdue):
        raise Wait(Message(_("The answer was lost. Watching the tenant's status instead of repeating the call.")), 5)
    if not (theirs and (repaired or theirs.failed)):
        raise ServiceError(
            _("The platform never said whether it applied the template. Check in HEC before applying again.")
        )
    with lock_tenant_for_job(run) as tenant:
        _take_template(run, tenant)
        mirror.take_tenant(tenant, theirs)
        _conclude(run, tenant, theirs.failed, rereading.variables_in_doubt(tenant))


def _take_template(run: JobRun, tenant: Tenant) -> None:
    tenant.template = Template.objects.filter(pk=run.job.arguments["entry"]).first()
    tenant.platform_template = run.job.arguments["ref"]["template_id"]
    tenant.platform_group = run.job.arguments["ref"]["group_id"]
    tenant.empty_variables, tenant.missing_required, tenant.empties_accepted = None, [], False


def _conclude(run: JobRun, tenant: Tenant, failed: bool, unconfirmed: bool) -> None:
    if failed:
        set_state(tenant, State.INCOMPLETE, mirror.apply_failed(tenant), "apply")
        return run.end(tenant.problem)
    if tenant.lacks_agent:
        tenant.agent = Agent.objects.create(name=tenant.name, dedicated=True)
    mirror.put_in_use(tenant, run.actor, unconfirmed=unconfirmed)
    run.note(_("The template was applied."))
    run.end()


APPLY = PlatformJobType("apply", _("Apply a template"), Queue.TENANTS, _apply, note_outcome, overwrites=True)
