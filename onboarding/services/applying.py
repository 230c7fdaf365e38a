"""Applying a template to a tenant that exists. The call is not known to be safe to repeat, so it never is."""

import time
from contextlib import suppress

from django.conf import settings
from django.utils.translation import gettext_lazy as _

from onboarding.models import Agent, Template, Tenant, TenantJob
from onboarding.services import creation_rules, lifecycle, lookup, mirror, verification
from onboarding.services.follow_up import follow_up_job
from onboarding.services.locks import lock_idle_tenant, lock_tenant_for_job
from onboarding.services.permissions import ONBOARD
from onboarding.services.tenant_jobs import SENT, note_applied, recorded_call
from onboarding.services.tenant_requests import TemplateChoice
from portal import horusbi
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.core.errors import ServiceError, require
from portal.core.messages import Message
from portal.jobs.queueing import enqueue
from portal.jobs.runner import JobRun, Wait
from portal.jobs.types import Queue
from portal.upstream.jobs import PlatformJobType


def request_apply(tenant: Tenant, template: TemplateChoice, actor: trail.Actor) -> None:
    actor.require(ONBOARD)
    with lock_idle_tenant(tenant) as tenant:
        require(tenant.on_platform)
        tenant.api()
        trail.record(actor, AuditAction.TENANT_TEMPLATE_APPLIED, tenant=tenant, target=template.for_the_record)
        enqueue(APPLY, tenant, actor, ref=vars(template.ref), entry=template.entry.pk if template.entry else None)


def _apply(run: JobRun) -> None:
    if run.job.progress.get("sent_at"):
        return _recover_lost_answer(run)
    _check_still_wanted(run)
    try:
        with recorded_call(run, SENT, sent_at=time.time()) as tenant:
            outcome = horusbi.apply_template(tenant.api(), horusbi.TemplateRef(**run.job.arguments["ref"]))
    except horusbi.Refusal as refusal:
        raise ServiceError(
            "apply_refused",
            _("%(why)s (“%(said)s”)"),
            why=creation_rules.explain_refusal(refusal),
            said=refusal.message,
        ) from None

    if outcome.unclear:
        raise horusbi.UnknownOutcome("unexpected shape: Outcome status")
    _fill_in(tenant, outcome, effects=bool(run.job.rollout))
    filled = None if outcome.failed or tenant.in_use else verification.filled_keys(tenant, tenant.platform_id)
    with lock_tenant_for_job(run) as tenant:
        agent_id = tenant.agent_id
        token = outcome.agent and outcome.agent.dedicated and outcome.agent.token
        other_token = bool(token and tenant.agent and tenant.agent.token not in (None, token))
        _store_template(run, tenant, outcome.empty_variables or [])
        mirror.update_from_outcome(tenant, outcome)
        # A rollout judges the call by this.
        run.job.progress["new_agent"] = other_token or agent_id not in (None, tenant.agent_id)
        _conclude(run, tenant, outcome.failed, verification.variables_in_doubt(tenant, outcome.empty_variables, filled))


def _fill_in(tenant: Tenant, outcome: horusbi.Outcome, *, effects: bool) -> None:
    """Take from the listing what the answer leaves out: a failure and, with `effects`, the agent and empty variables.

    If that read fails, the next sync shows them.
    """
    lacks_effects = effects and not outcome.failed and not (outcome.agent and outcome.empty_variables is not None)
    if outcome.status and not lacks_effects:
        return
    with suppress(horusbi.PlatformError):
        remote = lookup.find(tenant.platform_id, tenant.external_id)
        if remote and remote.failed and not outcome.status:
            outcome.status, outcome.step = remote.status, remote.step
        elif remote and lacks_effects:
            outcome.agent = outcome.agent or remote.agent
            if outcome.empty_variables is None and remote.variables is not None:
                outcome.empty_variables = _listed_empty(remote)


def _listed_empty(remote: horusbi.Tenant) -> list[str]:
    return [variable.key for variable in remote.variables or [] if variable.value == ""]


def _check_still_wanted(run: JobRun) -> None:
    """Stop if the status changed while the job waited, as when someone has repaired the tenant in HEC."""
    tenant = Tenant.objects.get(pk=run.job.subject_id)
    remote = verification.reread_if_delayed(run.job, tenant)
    if remote and remote.status and tenant.platform_status not in ("", remote.status):
        raise ServiceError(
            "apply_overtaken",
            _(
                "Nothing was sent: while this waited, the tenant's status changed from “%(before)s” to “%(now)s”. "
                "Check it in HEC, then apply the template again if it is still needed."
            ),
            before=tenant.platform_status,
            now=remote.status,
        )


def _recover_lost_answer(run: JobRun) -> None:
    """Watch the tenant's status, since only a change of it can show how the call went."""
    tenant = Tenant.objects.get(pk=run.job.subject_id)
    remote = lookup.find(tenant.platform_id, tenant.external_id)
    overdue = time.time() - run.job.progress["sent_at"] > settings.HORUSBI_APPLY_TIMEOUT
    repaired = remote and tenant.apply_failed and verification.status_means_done(remote)
    if not (repaired or overdue):
        raise Wait(
            Message(
                "apply_answer_lost",
                _("The answer was lost. Watching the tenant's status instead of repeating the call."),
            ),
            5,
        )
    if not (remote and (repaired or remote.failed)):
        raise ServiceError(
            "apply_outcome_unknown",
            _("The platform never said whether it applied the template. Check in HEC before applying again."),
        )
    with lock_tenant_for_job(run) as tenant:
        _store_template(run, tenant, _listed_empty(remote))
        mirror.update_tenant(tenant, remote)
        _conclude(run, tenant, remote.failed, verification.variables_in_doubt(tenant))


def _store_template(run: JobRun, tenant: Tenant, empty: list[str]) -> None:
    """Record the template, and for a rollout to judge, which of the variables that it left `empty` were not before."""
    stored = tenant.variables.filter(agent="", empty=True).values_list("key", flat=True)
    run.job.progress["newly_empty"] = sorted(set(empty) - {*(tenant.empty_variables or []), *stored})
    tenant.template = Template.objects.filter(pk=run.job.arguments["entry"]).first()
    tenant.platform_template = run.job.arguments["ref"]["template_id"]
    tenant.platform_group = run.job.arguments["ref"]["group_id"]
    tenant.empty_variables, tenant.missing_required, tenant.empties_accepted = None, [], False


def _conclude(run: JobRun, tenant: Tenant, failed: bool, unconfirmed: bool) -> None:
    if failed:
        lifecycle.mark_apply_failed(tenant)
        return run.end(tenant.problem)
    if tenant.lacks_agent:
        tenant.agent = Agent.objects.create(name=tenant.name, dedicated=True)
    lifecycle.put_in_use(tenant, run.actor, variables_unconfirmed=unconfirmed)
    note_applied(tenant)
    run.note("template_applied", _("The template was applied."))
    run.end()


APPLY = PlatformJobType(TenantJob.APPLY, _("Apply a template"), Queue.TENANTS, _apply, follow_up_job, overwrites=True)
