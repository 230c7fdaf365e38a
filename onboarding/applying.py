"""Applying a template to a tenant that exists. The call is not known to be safe to repeat, so it never is."""

import time

from django.conf import settings
from django.utils.translation import gettext_lazy as _

from onboarding import answers, creation, rereading, status_words
from onboarding.changes import deciding, note_outcome, recording, set_state, take_back_note
from onboarding.models import Agent, State, Template, Tenant
from onboarding.orders import Pick
from portal import horusbi
from portal.audit import trail
from portal.core.phrases import Refused, phrase, require
from portal.jobs.kinds import Kind, Queue
from portal.jobs.queueing import enqueue
from portal.jobs.running import Run, Wait
from portal.upstream import platform

APPLIED = trail.action("tenant.template_applied", _("Asked to apply a template"))


def request_apply(tenant: Tenant, pick: Pick, actor: trail.Actor) -> None:
    with deciding(tenant) as tenant:
        require(tenant.on_platform)
        tenant.api()
        trail.record(actor, APPLIED, tenant=tenant, target=pick.code)
        enqueue(APPLY, tenant, actor, ref=vars(pick.ref), entry=pick.entry.pk if pick.entry else None)


def _apply(run: Run) -> None:
    if run.job.progress.get("sent_at"):
        return _find_out(run)
    _check_still_wanted(run)
    with recording(run) as tenant:
        run.job.progress["sent_at"] = time.time()
        run.note(creation.SENT)
    try:
        outcome = horusbi.apply_template(tenant.api(), horusbi.TemplateRef(**run.job.arguments["ref"]))
    except horusbi.NotSent:
        with run.writing() as job:
            job.progress["sent_at"] = None
            take_back_note(run, creation.SENT)
        raise
    except horusbi.Refusal as refusal:
        raise Refused("%(why)s (“%(said)s”)", why=creation.explain(refusal), said=refusal.message) from None

    if outcome.unclear:
        raise horusbi.UnknownOutcome("unexpected shape: Outcome status")
    listed = None if outcome.failed or tenant.in_use else rereading.filled_keys(tenant, tenant.platform_id)
    with recording(run) as tenant:
        _take_template(run, tenant)
        answers.take_outcome(tenant, outcome)
        _conclude(run, tenant, outcome.failed, rereading.variables_in_doubt(tenant, outcome.empty_variables, listed))


def _check_still_wanted(run: Run) -> None:
    """While the job waited, someone may have repaired the tenant in HEC, or be applying another template."""
    tenant = Tenant.objects.get(pk=run.job.subject_id)
    theirs = rereading.after_waiting(run.job, tenant)
    if theirs and theirs.status and tenant.platform_status not in ("", theirs.status):
        raise Refused(
            _(
                "Nothing was sent: while this waited, the tenant's status changed from “%(before)s” to “%(now)s”. "
                "Check it in HEC, then apply the template again if it is still needed."
            ),
            before=tenant.platform_status,
            now=theirs.status,
        )


def _find_out(run: Run) -> None:
    """The answer was lost. Only a change of status can show how the call went."""
    tenant = Tenant.objects.get(pk=run.job.subject_id)
    theirs = platform.client().find(tenant.platform_id, tenant.external_id)
    overdue = time.time() - run.job.progress["sent_at"] > settings.HORUSBI_APPLY_TIMEOUT
    repaired = theirs and tenant.apply_failed and status_words.means_done(theirs)
    if not (repaired or overdue):
        raise Wait(phrase(_("The answer was lost. Watching the tenant's status instead of repeating the call.")), 5)
    if not (theirs and (repaired or theirs.failed)):
        raise Refused(_("The platform never said whether it applied the template. Check in HEC before applying again."))
    with recording(run) as tenant:
        _take_template(run, tenant)
        answers.take_tenant(tenant, theirs)
        _conclude(run, tenant, theirs.failed, rereading.variables_in_doubt(tenant))


def _take_template(run: Run, tenant: Tenant) -> None:
    tenant.template = Template.objects.filter(pk=run.job.arguments["entry"]).first()
    tenant.platform_template = run.job.arguments["ref"]["template_id"]
    tenant.platform_group = run.job.arguments["ref"]["group_id"]
    tenant.empty_variables, tenant.missing_required, tenant.empties_accepted = None, [], False


def _conclude(run: Run, tenant: Tenant, failed: bool, unconfirmed: bool) -> None:
    if failed:
        set_state(tenant, State.INCOMPLETE, answers.apply_failed(tenant), "apply")
        return run.end(tenant.problem)
    if tenant.lacks_agent:
        tenant.agent = Agent.objects.create(name=tenant.name, dedicated=True)
    answers.put_in_use(tenant, run.actor, unconfirmed=unconfirmed)
    run.note(_("The template was applied."))
    run.end()


APPLY = Kind("apply", _("Apply a template"), Queue.TENANTS, _apply, note_outcome, overwrites=True)
