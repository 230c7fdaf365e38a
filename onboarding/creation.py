"""The job that creates a tenant exactly once. docs/reliability.md has its state diagram.

Every attempt sends the same external_id, so the platform either creates the tenant or shows us the one that it has.
"""

from datetime import datetime

from django.conf import settings
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from onboarding import answers
from onboarding.changes import editing, recording, set_state
from onboarding.models import State, Tenant
from portal import horusbi
from portal.core.phrases import Phrase, phrase
from portal.horusbi import Cause
from portal.jobs.kinds import Kind, Queue
from portal.jobs.models import Job
from portal.jobs.running import Run, Wait
from portal.upstream import platform

REFUSALS = {
    Cause.NAME: _("Another tenant on the platform, perhaps another company's, has this name. Add the customer's id."),
    Cause.AGENT: _("The platform does not know the shared agent's token. Replace it under Agents, or choose another."),
    Cause.VARIABLES: _("The platform could not read the variables. Check that each has a key and a value."),
    Cause.REPEATED_KEY: _("The platform found the same variable key twice. Keep one of them."),
    Cause.TEMPLATE: _("The template does not exist or is another client's. Check its templateId, or choose another."),
    Cause.BOTH_TEMPLATES: _("The platform received both a template and a product line. Choose only one."),
    Cause.PRODUCT_LINE: _(
        "The product line is another client's or has no current version. Publish one, or choose another."
    ),
}


def explain(refusal: horusbi.Refusal) -> Phrase:
    return phrase(REFUSALS[refusal.cause]) if refusal.cause in REFUSALS else platform.explain(refusal)


def attempt(run: Run) -> None:
    if not (answer := _send(run)):
        return
    theirs, outcome, earlier_call = answer
    with recording(run) as tenant:
        if not (outcome.created or is_ours(tenant, theirs, outcome.created, sent_before=earlier_call is not None)):
            return _existed_before(run, tenant, theirs, outcome)
        if outcome.created:
            tenant.edited_after_sending = False
        elif earlier_call:
            # That is the call whose apply may still be running.
            tenant.last_sent_at = earlier_call
        answers.take_tenant(tenant, theirs)
        answers.take_outcome(tenant, outcome)
        wait = _patience(tenant.repair_sent_at or tenant.last_sent_at)
        repairable = theirs.failed and not tenant.repair_sent_at
        if repairable:
            run.job.add_step(answers.apply_failed(tenant))
        elif theirs.failed:
            # While a repair is unanswered, "failed" may be left over from before it.
            if not (wait and run.job.progress.get("repairing")):
                return _stop(run, tenant, State.INCOMPLETE, answers.apply_failed(tenant), "apply")
        elif outcome.created or theirs.done:
            return _finish(run, tenant, outcome)
        elif not wait:
            return _finish(run, tenant, outcome, unknown_word=bool(theirs.status))
        else:
            run.job.progress["repairing"] = False

    if repairable:
        return _repair(run, tenant)
    run.progressed()
    raise Wait(phrase(_("The tenant exists, but its template may still be being applied. Waiting.")), wait)


def _send(run: Run) -> tuple[horusbi.Tenant, horusbi.Outcome, datetime | None] | None:
    """Record the attempt, then call. Returns the answer and the time of the call before it; None once refused."""
    with recording(run) as tenant:
        before = (tenant.first_sent_at, tenant.last_sent_at)
        tenant.state = State.CREATING
        if tenant.platform_id is None:
            tenant.last_sent_at = timezone.now()
        tenant.first_sent_at = tenant.first_sent_at or tenant.last_sent_at
        tenant.sent_names = sorted({*tenant.sent_names, tenant.name})
        if before[0]:
            run.note(_("Asked again with the same external_id, which cannot create a second tenant."))
        else:
            run.note(_("Sent the request to the platform."))
        variables = [
            horusbi.Variable(key=row.key, value=row.value, description=row.description, is_secret=row.secret)
            for row in tenant.variables.all()
        ]
        agent_token = tenant.shared_agent.token if tenant.shared_agent else None

    try:
        theirs, outcome = platform.client().create(
            name=tenant.name,
            external_id=str(tenant.external_id),
            domain=tenant.domain,
            template=tenant.template_ref,
            agent_token=agent_token,
            variables=variables,
        )
    except horusbi.NotSent:
        with recording(run) as tenant:
            tenant.first_sent_at, tenant.last_sent_at = before
        raise
    except horusbi.Refusal as refusal:
        with recording(run) as tenant:
            if refusal.created_nothing:
                tenant.first_sent_at, tenant.last_sent_at = before
            _refused(run, tenant, refusal)
        return None
    return theirs, outcome, before[1]


def is_ours(tenant: Tenant, theirs: horusbi.Tenant, created: bool | None, *, sent_before: bool) -> bool:
    if tenant.platform_id:
        return tenant.platform_id == theirs.id
    # With no `created` in the answer, a creation time can stand in for it.
    possible = sent_before or (created is None and theirs.created_at is not None)
    older = tenant.first_sent_at is None or theirs.older_than(tenant.first_sent_at)
    if not possible or older or theirs.name not in tenant.sent_names:
        return False
    return not Tenant.objects.filter(platform_id=theirs.id).exists()


def _patience(since: datetime | None) -> float:
    """Seconds until the next look at an apply that may be running, or 0 once it must be over."""
    elapsed = (timezone.now() - since).total_seconds() if since else settings.HORUSBI_APPLY_TIMEOUT
    return 0 if elapsed >= settings.HORUSBI_APPLY_TIMEOUT else min(max(elapsed / 4, 1), 15)


def _stop(run: Run, tenant: Tenant, state: State, problem: Phrase, kind: str, message: str = "") -> None:
    set_state(tenant, state, problem, kind, message)
    run.end(problem)


def _refused(run: Run, tenant: Tenant, refusal: horusbi.Refusal) -> None:
    if isinstance(refusal, horusbi.Unauthorized):
        _stop(run, tenant, State.STALLED, explain(refusal), "unauthorized")
    elif refusal.cause in REFUSALS:
        state = State.STALLED if tenant.platform_id else State.REFUSED
        _stop(run, tenant, state, explain(refusal), refusal.cause, refusal.message)
    else:
        problem = phrase(_("The platform refused the request for a reason that it does not document."))
        _stop(run, tenant, State.STALLED if tenant.platform_id else State.REFUSED, problem, "other", refusal.message)


def _existed_before(run: Run, tenant: Tenant, theirs: horusbi.Tenant, outcome: horusbi.Outcome) -> None:
    if outcome.created is None and theirs.created_at is None and theirs.name in tenant.sent_names:
        text = _("The platform has “%(name)s” under this external_id, but did not say whether it has just created it.")
    else:
        text = _(
            "“%(name)s” already had this external_id. It was not touched: your template and variables were not applied."
        )
    tenant.found = theirs.model_copy(update={"agent": outcome.agent, "variables": None}).model_dump(mode="json")
    tenant.first_sent_at = tenant.last_sent_at = None
    _stop(run, tenant, State.CONFLICT, phrase(text, name=theirs.name), "conflict")


def _finish(run: Run, tenant: Tenant, outcome: horusbi.Outcome, *, unknown_word: bool = False) -> None:
    repaired = tenant.repair_sent_at is not None
    if unknown_word:
        text = _("The tenant exists, but its status is “%(status)s”, which the portal does not know. Check it in HEC.")
        _stop(run, tenant, State.STALLED, phrase(text, status=tenant.platform_status), "status")
    elif tenant.edited_after_sending and not (repaired and _is_as_asked(tenant)):
        text = _("An earlier attempt had already created this tenant, so your corrections are not confirmed.")
        _stop(run, tenant, State.INCOMPLETE, phrase(text), "edited")
    else:
        unconfirmed = repaired and answers.variables_in_doubt(tenant, outcome.empty_variables)
        answers.put_in_use(tenant, run.actor, unconfirmed=unconfirmed)
        run.note(_("The tenant is provisioned."))
        run.end()


def _is_as_asked(tenant: Tenant) -> bool:
    """A repair applies the corrected template, but cannot carry a corrected name, domain or agent."""
    dedicated = bool(tenant.agent and tenant.agent.dedicated)
    same_agent = dedicated if tenant.shared_agent is None else bool(tenant.platform_agent_id) and not dedicated
    return same_agent and tenant.platform_name == tenant.name and tenant.domain in ("", tenant.platform_domain)


def _repair(run: Run, tenant: Tenant) -> None:
    """Apply the template once more. If the answer is lost, the next replay shows how it went."""
    listed = None if tenant.token else platform.client().find(tenant.platform_id)
    with recording(run) as tenant:
        tenant.token = tenant.token or (listed.token if listed else None)
        if not tenant.token:
            return _stop(run, tenant, State.INCOMPLETE, answers.apply_failed(tenant), "apply")
        tenant.repair_sent_at, run.job.progress["repairing"] = timezone.now(), True
        run.note(_("Applying the template once more."))

    try:
        outcome = horusbi.apply_template(tenant.api(), tenant.template_ref)
    except horusbi.NotSent:
        with recording(run) as tenant:
            tenant.repair_sent_at = None
        raise
    except horusbi.UnknownOutcome as unknown:
        run.job.progress["repairing"] = not unknown.over
        raise
    except horusbi.Refusal as refusal:
        with recording(run) as tenant:
            _stop(run, tenant, State.INCOMPLETE, explain(refusal), "apply", refusal.message)
        return

    with recording(run) as tenant:
        answers.take_outcome(tenant, outcome)
        run.job.progress["repairing"] = False
        if outcome.failed:
            return _stop(run, tenant, State.INCOMPLETE, answers.apply_failed(tenant), "apply")
        if outcome.agent:
            return _finish(run, tenant, outcome)
    raise Wait(phrase(_("The template was applied. Asking which agent the tenant has.")), 0)


def stall_if_unfinished(job: Job) -> None:
    """A job that gave up or crashed must not leave its tenant looking busy."""
    if Tenant.objects.filter(pk=job.subject_id, state__in=[State.QUEUED, State.CREATING]).exists():
        with editing(job.subject_id, by_worker=True) as tenant:
            set_state(tenant, State.STALLED, job.error, "gave_up")


CREATE = Kind("create", _("Create the tenant"), Queue.TENANTS, attempt, stall_if_unfinished)
