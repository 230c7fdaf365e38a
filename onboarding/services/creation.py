"""The job that creates a tenant exactly once. docs/reliability.md has its state diagram.

Every attempt sends the same external_id, so the platform either creates the tenant or shows us the one that it has.
"""

from datetime import datetime

from django.conf import settings
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from onboarding.models import Load, State, Tenant
from onboarding.services import identity, mirror, rereading, status_words
from onboarding.services.locks import lock_tenant, lock_tenant_for_job, set_state, take_back_note
from onboarding.services.rereading import Filled
from portal import horusbi
from portal.core.messages import Message
from portal.horusbi import Cause
from portal.jobs import restore_guard
from portal.jobs.models import Job
from portal.jobs.runner import JobRun, Wait
from portal.jobs.types import Queue
from portal.upstream import platform
from portal.upstream.jobs import PlatformJobType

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
SENT = _("Sent the request to the platform.")
ASKED_AGAIN = _("Asked again with the same external_id, which cannot create a second tenant.")
REPAIRING = _("Applying the template once more.")
LOAD_BEFORE_RESTORE = _(
    "This request was open across a restore, an upgrade or a long stop, and had already created its tenant. "
    "The first load may have run already. Check in HorusETL before loading again."
)


def explain(refusal: horusbi.Refusal) -> Message:
    return Message(REFUSALS[refusal.cause]) if refusal.cause in REFUSALS else platform.explain(refusal)


def attempt(run: JobRun) -> None:
    if not (answer := _send(run)):
        return
    theirs, outcome, earlier_call = answer
    listed = _read_evidence(run, theirs, outcome)
    with lock_tenant_for_job(run) as tenant:
        if not _claim(run, tenant, theirs, outcome, earlier_call):
            return
        mirror.take_tenant(tenant, theirs)
        mirror.take_outcome(tenant, outcome)
        wait = _patience(tenant.repair_sent_at or tenant.last_sent_at)
        # Another copy of the database may have made the one repair.
        repairable = theirs.failed and not tenant.repair_sent_at and not _sent_elsewhere(tenant)
        if repairable:
            run.job.add_step(mirror.apply_failed(tenant))
        elif theirs.failed:
            # While a repair is unanswered, "failed" may be left over from before it.
            if not (wait and run.job.progress.get("repairing")):
                return _stop(run, tenant, State.INCOMPLETE, mirror.apply_failed(tenant), "apply")
        elif outcome.created and not outcome.unclear:
            status_words.note_created(theirs)
            return _finish(run, tenant, outcome, listed)
        elif status_words.means_done(theirs):
            return _finish(run, tenant, outcome, listed)
        elif wait:
            run.job.progress["repairing"] = False
        elif theirs.status or outcome.unclear:
            text = _(
                "The tenant exists, but its status is “%(status)s”, which the portal does not know. Check it in HEC."
            )
            return _stop(run, tenant, State.STALLED, Message(text, status=theirs.status or "?"), "status")
        else:
            return _finish(run, tenant, outcome, listed)

    if repairable:
        return _repair(run, tenant)
    run.progressed()
    raise Wait(Message(_("The tenant exists, but its template may still be being applied. Waiting.")), wait)


def _send(run: JobRun) -> tuple[horusbi.Tenant, horusbi.Outcome, datetime | None] | None:
    """Record the attempt, then call. Returns the answer and the time of the call before it; None once refused."""
    with lock_tenant_for_job(run) as tenant:
        before = (tenant.first_sent_at, tenant.last_sent_at)
        tenant.state = State.CREATING
        if tenant.platform_id is None:
            tenant.last_sent_at = timezone.now()
        tenant.first_sent_at = tenant.first_sent_at or tenant.last_sent_at
        tenant.sent_names = sorted({*tenant.sent_names, tenant.name})
        announcement = ASKED_AGAIN if before[0] else SENT
        run.note(announcement)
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
        with lock_tenant_for_job(run) as tenant:
            tenant.first_sent_at, tenant.last_sent_at = before
            tenant.state = State.CREATING if tenant.may_exist else State.QUEUED
            take_back_note(run, announcement)
        raise
    except horusbi.Refusal as refusal:
        with lock_tenant_for_job(run) as tenant:
            if refusal.created_nothing:
                tenant.first_sent_at, tenant.last_sent_at = before
            _refused(run, tenant, refusal)
        return None
    return theirs, outcome, before[1]


def _sent_elsewhere(tenant: Tenant) -> bool:
    """Whether the request comes from a restored database, and so may have been sent without our knowing."""
    return restore_guard.lapsed(tenant.request_stamp) is not None


def allow_for_restore(tenant: Tenant) -> None:
    """Record an open request from a restored database as sent. Call it before discarding or correcting one."""
    if tenant.state in (State.WAITING, State.STALLED) and not tenant.platform_id and _sent_elsewhere(tenant):
        tenant.first_sent_at = min(tenant.first_sent_at or tenant.requested_at, tenant.requested_at)
        tenant.last_sent_at = tenant.last_sent_at or tenant.first_sent_at
        tenant.sent_names = sorted({*tenant.sent_names, tenant.name})


def _read_evidence(run: JobRun, theirs: horusbi.Tenant, outcome: horusbi.Outcome) -> Filled:
    """Read what a replay cannot show. Returns the keys that are filled, where a failed apply may have lost some."""
    if outcome.created or theirs.failed:
        return None
    if status_words.awaits_confirmation(theirs):
        status_words.confirm(platform.client().all())
    tenant = Tenant.objects.get(pk=run.job.subject_id)
    if tenant.repair_sent_at:
        return rereading.filled_keys(tenant, theirs.id)
    return rereading.filled_keys(tenant, theirs.id, restored=True) if _sent_elsewhere(tenant) else None


def _claim(
    run: JobRun, tenant: Tenant, theirs: horusbi.Tenant, outcome: horusbi.Outcome, earlier_call: datetime | None
) -> bool:
    """Decide whether the answer is about this request's own tenant. If it is not, stop the job."""
    if not identity.is_same_tenant(tenant, theirs):
        identity.offer_new_ids(tenant, theirs)
        text = _(
            "The platform answered with id %(new)s for the tenant that it had given id %(known)s. Check it in HEC."
        )
        _stop(run, tenant, State.STALLED, Message(text, new=theirs.id, known=tenant.platform_id), "identity")
        return False
    if outcome.created:
        if Tenant.objects.filter(platform_id=theirs.id).exclude(pk=tenant.pk).exists():
            raise horusbi.UnknownOutcome("the answer has another tenant's id")
        # It is new, so nothing that was sent before, from here or elsewhere, had any effect.
        tenant.edited_after_sending, tenant.request_stamp = False, restore_guard.stamp()
        return True
    garbled = {"name", "created_at"} & set(theirs.unreadable)
    if garbled and outcome.created is False and not (tenant.platform_id or run.job.progress.get("asked_twice")):
        run.job.progress["asked_twice"] = True
        raise horusbi.UnknownOutcome("unexpected shape: Tenant nome or criado_em")
    if not is_ours(tenant, theirs, outcome.created, sent_before=earlier_call is not None):
        _existed_before(run, tenant, theirs, outcome)
        return False
    # That is the call whose apply may still be running.
    tenant.last_sent_at = earlier_call or tenant.last_sent_at
    return True


def is_ours(tenant: Tenant, theirs: horusbi.Tenant, created: bool | None, *, sent_before: bool) -> bool:
    if tenant.platform_id:
        return tenant.platform_id == theirs.id
    earliest = tenant.first_sent_at
    if _sent_elsewhere(tenant):
        sent_before, earliest = True, min(earliest or tenant.requested_at, tenant.requested_at)
    # A creation time can stand in for `created`, or for a name that cannot be read.
    timed = theirs.created_at is not None
    possible = sent_before or (created is None and timed)
    named_alike = theirs.name in tenant.sent_names if theirs.name else timed
    if not (possible and named_alike) or earliest is None or theirs.older_than(earliest):
        return False
    return not Tenant.objects.filter(platform_id=theirs.id).exists()


def _patience(since: datetime | None) -> float:
    """Seconds until the next look at an apply that may be running, or 0 once it must be over."""
    elapsed = (timezone.now() - since).total_seconds() if since else settings.HORUSBI_APPLY_TIMEOUT
    return 0 if elapsed >= settings.HORUSBI_APPLY_TIMEOUT else min(max(elapsed / 4, 1), 15)


def _stop(run: JobRun, tenant: Tenant, state: State, problem: Message, kind: str, message: str = "") -> None:
    set_state(tenant, state, problem, kind, message)
    run.end(problem)


def _refused(run: JobRun, tenant: Tenant, refusal: horusbi.Refusal) -> None:
    if isinstance(refusal, horusbi.Unauthorized):
        _stop(run, tenant, State.STALLED, explain(refusal), "unauthorized")
    elif isinstance(refusal, horusbi.Redirected):
        _stop(run, tenant, State.STALLED, explain(refusal), "redirected")
    elif refusal.cause in REFUSALS:
        state = State.STALLED if tenant.platform_id else State.REJECTED
        _stop(run, tenant, state, explain(refusal), refusal.cause, refusal.message)
    else:
        problem = Message(_("The platform refused the request for a reason that it does not document."))
        _stop(run, tenant, State.STALLED if tenant.platform_id else State.REJECTED, problem, "other", refusal.message)


def _existed_before(run: JobRun, tenant: Tenant, theirs: horusbi.Tenant, outcome: horusbi.Outcome) -> None:
    if theirs.created_at is None and (
        not theirs.name or (outcome.created is None and theirs.name in tenant.sent_names)
    ):
        text = _("The platform has “%(name)s” under this external_id, but did not say whether it has just created it.")
    else:
        text = _(
            "“%(name)s” already had this external_id. It was not touched: your template and variables were not applied."
        )
    tenant.found = identity.to_store(theirs.model_copy(update={"agent": outcome.agent}))
    tenant.first_sent_at = tenant.last_sent_at = None
    _stop(run, tenant, State.CONFLICT, Message(text, name=theirs.name or theirs.id), "conflict")


def _finish(run: JobRun, tenant: Tenant, outcome: horusbi.Outcome, listed: Filled) -> None:
    repaired = tenant.repair_sent_at is not None
    if tenant.edited_after_sending and not (repaired and _is_as_asked(tenant)):
        text = _("An earlier attempt had already created this tenant, so your corrections are not confirmed.")
        return _stop(run, tenant, State.INCOMPLETE, Message(text), "edited")
    unconfirmed = repaired and rereading.variables_in_doubt(tenant, outcome.empty_variables, listed)
    if not outcome.created and _sent_elsewhere(tenant):
        unconfirmed = unconfirmed or rereading.variables_lost(tenant, outcome.empty_variables, listed)
        # With a dedicated agent, it is a person who starts the load.
        if tenant.first_load and tenant.shared_agent:
            tenant.load, tenant.failures["load"] = Load.UNKNOWN, Message(LOAD_BEFORE_RESTORE)
    mirror.put_in_use(tenant, run.actor, unconfirmed=unconfirmed)
    run.note(_("The tenant is provisioned."))
    run.end()


def _is_as_asked(tenant: Tenant) -> bool:
    """A repair applies the corrected template, but cannot carry a corrected name, domain or agent."""
    dedicated = bool(tenant.agent and tenant.agent.dedicated)
    same_agent = dedicated if tenant.shared_agent is None else bool(tenant.platform_agent_id) and not dedicated
    return same_agent and tenant.platform_name == tenant.name and tenant.domain in ("", tenant.platform_domain)


def _repair(run: JobRun, tenant: Tenant) -> None:
    """Apply the template once more. If the answer is lost, the next replay shows how it went."""
    listed = None if tenant.token else platform.client().find(tenant.platform_id, tenant.external_id)
    with lock_tenant_for_job(run) as tenant:
        mirror.add_oddities(tenant, identity.take_token(tenant, listed.token if listed else None))
        if not tenant.token:
            return _stop(run, tenant, State.INCOMPLETE, mirror.apply_failed(tenant), "apply")
        tenant.repair_sent_at, run.job.progress["repairing"] = timezone.now(), True
        run.note(REPAIRING)

    try:
        outcome = horusbi.apply_template(tenant.api(), tenant.template_ref)
    except horusbi.NotSent:
        with lock_tenant_for_job(run) as tenant:
            tenant.repair_sent_at = None
            take_back_note(run, REPAIRING)
        raise
    except horusbi.UnknownOutcome as unknown:
        run.job.progress["repairing"] = not unknown.over
        raise
    except horusbi.Refusal as refusal:
        with lock_tenant_for_job(run) as tenant:
            _stop(run, tenant, State.INCOMPLETE, explain(refusal), "apply", refusal.message)
        return

    filled = rereading.filled_keys(tenant, tenant.platform_id) if outcome.agent and not outcome.failed else None
    with lock_tenant_for_job(run) as tenant:
        mirror.take_outcome(tenant, outcome)
        run.job.progress["repairing"] = False
        if outcome.failed:
            return _stop(run, tenant, State.INCOMPLETE, mirror.apply_failed(tenant), "apply")
        if outcome.agent and not outcome.unclear:
            return _finish(run, tenant, outcome, filled)
    raise Wait(Message(_("The template was applied. Asking which agent the tenant has.")), 0)


def stall_if_unfinished(job: Job) -> None:
    """A job that gave up or crashed must not leave its tenant looking busy."""
    if Tenant.objects.filter(pk=job.subject_id, state__in=[State.QUEUED, State.CREATING]).exists():
        with lock_tenant(job.subject_id, by_worker=True) as tenant:
            set_state(tenant, State.STALLED, job.error or Message(_("Its creation was stopped.")), "gave_up")


CREATE = PlatformJobType("create", _("Create the tenant"), Queue.TENANTS, attempt, stall_if_unfinished)
