"""The job that creates a tenant exactly once. Each attempt sends the request, decides what the answer means, and acts.

Every attempt sends the same external_id, so the platform either creates the tenant or shows us the one that it has.
"""

from datetime import datetime
from typing import Any

from django.conf import settings
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from onboarding.models import Load, State, Tenant, TenantJob
from onboarding.models.tenant import UNDER_WAY
from onboarding.services import creation_rules, lifecycle, loads, lookup, mirror, verification
from onboarding.services.creation_rules import NOT_OURS, Decision, Facts, decide, decide_refusal
from onboarding.services.locks import lock_tenant, lock_tenant_for_job
from onboarding.services.tenant_jobs import SENT, note_applied, notify_owner, recorded_call
from onboarding.services.verification import FilledKeys
from portal import horusbi
from portal.core.messages import Message
from portal.jobs import restore_guard
from portal.jobs.models import Job
from portal.jobs.runner import JobRun, Wait
from portal.jobs.types import Queue
from portal.upstream import platform
from portal.upstream.jobs import PlatformJobType

OPEN_AT_REST = (State.PROPOSED, State.ASKING, State.WAITING, State.STALLED)
SENT_COLUMNS = ("key", "value", "description", "secret")
ASKED_AGAIN = Message(
    "create_asked_again", _("Asked again with the same external_id, which cannot create a second tenant.")
)
STILL_APPLYING = Message(
    "create_still_applying", _("The tenant exists, but its template may still be being applied. Waiting.")
)


def attempt(run: JobRun) -> None:
    if not (answer := _send(run)):
        return
    remote, outcome, earlier_call = answer
    filled = _verify_repeated_call(run, remote, outcome)
    with lock_tenant_for_job(run) as tenant:
        # Unless this call created the tenant, it is the earlier one whose apply may still be running.
        sent_at = tenant.last_sent_at if outcome.created else earlier_call or tenant.last_sent_at
        wait = _seconds_to_next_look(tenant.repair_sent_at or sent_at)
        facts = Facts(
            sent_before=earlier_call is not None,
            restored=not outcome.created and _is_restored(tenant),
            id_taken=_is_id_taken(tenant, remote),
            status_means_done=verification.status_means_done(remote),
            apply_may_be_running=wait > 0,
            repair_unanswered=bool(run.job.progress.get("repairing")),
            asked_twice=bool(run.job.progress.get("asked_twice")),
        )
        decision = decide(tenant, remote, outcome, facts)
        if decision in NOT_OURS:
            return _decline_answer(run, tenant, remote, outcome, decision)
        tenant.last_sent_at = sent_at
        _accept_answer(run, tenant, remote, outcome, decision, filled)

    if decision is Decision.REPAIR:
        _repair(run, tenant)
    elif decision is Decision.WAIT:
        run.progressed()
        raise Wait(STILL_APPLYING, wait)


def _send(run: JobRun) -> tuple[horusbi.Tenant, horusbi.Outcome, datetime | None] | None:
    """Make the create call. Return the answer and the time of the call before it, or None if it was refused."""
    # Nothing else changes these while the job is active.
    before = Tenant.objects.values_list("first_sent_at", "last_sent_at").get(pk=run.job.subject_id)
    request: dict[str, Any] = {}

    def mark(tenant: Tenant) -> None:
        lifecycle.set_state(tenant, State.CREATING)
        if tenant.platform_id is None:
            tenant.last_sent_at = timezone.now()
        tenant.first_sent_at = tenant.first_sent_at or tenant.last_sent_at
        tenant.sent_names = sorted({*tenant.sent_names, tenant.name})
        # Read under the lock, so that even a worker that then freezes sends this request and no later one.
        request.update(
            name=tenant.name,
            external_id=str(tenant.external_id),
            domain=tenant.domain,
            template=tenant.template_ref,
            agent_token=tenant.shared_agent.token if tenant.shared_agent else None,
            variables=[
                horusbi.Variable(key=key, value=value, description=description, is_secret=secret)
                for key, value, description, secret in tenant.variables.values_list(*SENT_COLUMNS)
            ],
        )

    def unmark(tenant: Tenant) -> None:
        tenant.first_sent_at, tenant.last_sent_at = before
        lifecycle.set_state(tenant, State.CREATING if tenant.may_exist else State.QUEUED)

    try:
        with recorded_call(run, ASKED_AGAIN if before[0] else SENT, mark=mark, unmark=unmark):
            remote, outcome = platform.client().create(**request)
    except horusbi.Refusal as refusal:
        with lock_tenant_for_job(run) as tenant:
            if refusal.created_nothing:
                tenant.first_sent_at, tenant.last_sent_at = before
            _stop(run, tenant, *decide_refusal(tenant, refusal))
        return None
    return remote, outcome, before[1]


def _verify_repeated_call(run: JobRun, remote: horusbi.Tenant, outcome: horusbi.Outcome) -> FilledKeys:
    """Read what a repeated call cannot show. Return the filled keys, where a failed apply may have lost some."""
    if outcome.created or remote.failed:
        return None
    if verification.is_status_unconfirmed(remote):
        verification.confirm_statuses(platform.client().all())
    tenant = Tenant.objects.get(pk=run.job.subject_id)
    if tenant.repair_sent_at:
        return verification.filled_keys(tenant, remote.id)
    return verification.filled_keys(tenant, remote.id, restored=True) if _is_restored(tenant) else None


def _seconds_to_next_look(since: datetime | None) -> float:
    """How long to wait for an apply that may be running, or 0 once it must be over."""
    elapsed = (timezone.now() - since).total_seconds() if since else settings.HORUSBI_APPLY_TIMEOUT
    return 0 if elapsed >= settings.HORUSBI_APPLY_TIMEOUT else min(max(elapsed / 4, 1), 15)


def _decline_answer(
    run: JobRun, tenant: Tenant, remote: horusbi.Tenant, outcome: horusbi.Outcome, decision: Decision
) -> None:
    match decision:
        case Decision.ID_TAKEN:
            raise horusbi.UnknownOutcome("the answer has another tenant's id")
        case Decision.ASK_AGAIN:
            run.job.progress["asked_twice"] = True
            raise horusbi.UnknownOutcome("unexpected shape: Tenant nome, criado_em or status")
        case Decision.ID_CHANGED:
            mirror.hold_new_ids_for_review(tenant, remote)
            problem = Message(
                "tenant_id_changed",
                _(
                    "The platform answered with id %(new)s for the tenant that it had given id %(known)s. "
                    "Check it in HEC."
                ),
                new=remote.id,
                known=tenant.platform_id,
            )
            _stop(run, tenant, State.STALLED, problem, "identity")
        case Decision.CONFLICT:
            tenant.conflicting_tenant = mirror.serialize(remote.model_copy(update={"agent": outcome.agent}))
            tenant.first_sent_at = tenant.last_sent_at = None
            problem = creation_rules.explain_conflict(tenant, remote, outcome.created)
            _stop(run, tenant, State.CONFLICT, problem, "conflict")


def _accept_answer(
    run: JobRun,
    tenant: Tenant,
    remote: horusbi.Tenant,
    outcome: horusbi.Outcome,
    decision: Decision,
    filled: FilledKeys,
) -> None:
    if outcome.created:
        # It is new, so nothing that was sent before, from here or elsewhere, had any effect.
        tenant.edited_after_sending, tenant.request_stamp = False, restore_guard.stamp()
    mirror.update_tenant(tenant, remote)
    mirror.update_from_outcome(tenant, outcome)
    match decision:
        case Decision.FINISH:
            if outcome.created:
                verification.remember_status(remote)
            _finish(run, tenant, outcome, filled)
        case Decision.WAIT if not remote.failed:
            run.job.progress["repairing"] = False
        case Decision.REPAIR:
            run.job.add_step(lifecycle.explain_failed_apply(tenant))
        case Decision.APPLY_FAILED:
            _stop(run, tenant, State.INCOMPLETE, lifecycle.explain_failed_apply(tenant), "apply")
        case Decision.UNKNOWN_STATUS:
            problem = Message(
                "tenant_status_unknown",
                _(
                    "The tenant exists, but its status is “%(status)s”, which the portal does not know. "
                    "Check it in HEC."
                ),
                status=remote.status or "?",
            )
            _stop(run, tenant, State.STALLED, problem, "status")


def _stop(run: JobRun, tenant: Tenant, state: State, problem: Message, cause: str, platform_message: str = "") -> None:
    lifecycle.set_state(tenant, state, problem, cause, platform_message)
    notify_owner(tenant, run.job)
    run.end(problem)


def _finish(run: JobRun, tenant: Tenant, outcome: horusbi.Outcome, filled: FilledKeys) -> None:
    repaired = tenant.repair_sent_at is not None
    if tenant.edited_after_sending and not (repaired and _is_as_asked(tenant)):
        problem = Message(
            "corrections_unconfirmed",
            _("An earlier attempt had already created this tenant, so your corrections are not confirmed."),
        )
        return _stop(run, tenant, State.INCOMPLETE, problem, "edited")
    unconfirmed = repaired and verification.variables_in_doubt(tenant, outcome.empty_variables, filled)
    if not outcome.created and _is_restored(tenant):
        unconfirmed = unconfirmed or verification.variables_lost(tenant, outcome.empty_variables, filled)
        # With a dedicated agent, it is a person who starts the load.
        if tenant.first_load and tenant.shared_agent:
            tenant.load, tenant.failures[TenantJob.LOAD] = Load.UNKNOWN, loads.LOAD_BEFORE_RESTORE
    lifecycle.put_in_use(tenant, run.actor, variables_unconfirmed=unconfirmed)
    lifecycle.erase_sent_secrets(tenant)
    if not tenant.lacks_agent:
        note_applied(tenant)
    run.note("tenant_provisioned", _("The tenant is provisioned."))
    loads.start_first_load_if_due(tenant, rollout=run.job.rollout)
    notify_owner(tenant, run.job)
    run.end()


def _is_as_asked(tenant: Tenant) -> bool:
    """Whether the name, domain and agent are the corrected ones. A repair can carry only the template."""
    dedicated = bool(tenant.agent and tenant.agent.dedicated)
    same_agent = dedicated if tenant.shared_agent is None else bool(tenant.platform_agent_id) and not dedicated
    return same_agent and tenant.platform_name == tenant.name and tenant.domain in ("", tenant.platform_domain)


def _repair(run: JobRun, tenant: Tenant) -> None:
    """Apply the template once more. If the answer is lost, the next attempt shows how it went."""
    if not tenant.token:
        listed = lookup.find(tenant.platform_id, tenant.external_id)
        with lock_tenant_for_job(run) as tenant:
            mirror.store_token(tenant, listed.token if listed else None)
            if not tenant.token:
                return _stop(run, tenant, State.INCOMPLETE, lifecycle.explain_failed_apply(tenant), "apply")

    def mark(tenant: Tenant) -> None:
        tenant.repair_sent_at = timezone.now()

    def unmark(tenant: Tenant) -> None:
        tenant.repair_sent_at = None

    announcement = Message("create_repairing", _("Applying the template once more."))
    try:
        with recorded_call(run, announcement, mark=mark, unmark=unmark, repairing=True) as tenant:
            outcome = horusbi.apply_template(tenant.api(), tenant.template_ref)
    except horusbi.UnknownOutcome as unknown:
        run.job.progress["repairing"] = not unknown.over
        raise
    except horusbi.Refusal as refusal:
        with lock_tenant_for_job(run) as tenant:
            problem = creation_rules.explain_refusal(refusal)
            return _stop(run, tenant, State.INCOMPLETE, problem, "apply", refusal.message)

    filled = verification.filled_keys(tenant, tenant.platform_id) if outcome.agent and not outcome.failed else None
    with lock_tenant_for_job(run) as tenant:
        mirror.update_from_outcome(tenant, outcome)
        run.job.progress["repairing"] = False
        if outcome.failed:
            return _stop(run, tenant, State.INCOMPLETE, lifecycle.explain_failed_apply(tenant), "apply")
        if outcome.agent and outcome.status:
            return _finish(run, tenant, outcome, filled)
    raise Wait(Message("create_asking_agent", _("The template was applied. Asking which agent the tenant has.")), 0)


def stall_if_unfinished(job: Job) -> None:
    """Stall the tenant of a job that gave up or crashed, so that it does not go on looking busy."""
    if Tenant.objects.filter(pk=job.subject_id, state__in=UNDER_WAY).exists():
        with lock_tenant(job.subject_id) as tenant:
            problem = job.error or Message("create_stopped", _("Its creation was stopped."))
            lifecycle.set_state(tenant, State.STALLED, problem, "gave_up")
            notify_owner(tenant, job)


def find_own_tenant(tenant: Tenant, listing: list[horusbi.Tenant]) -> horusbi.Tenant | None:
    """The listed tenant that an earlier call of this request created, if there is one."""
    for remote in listing:
        if remote.external_id in (tenant.external_id, None):
            facts = Facts(sent_before=True, restored=_is_restored(tenant), id_taken=_is_id_taken(tenant, remote))
            if creation_rules.is_ours(tenant, remote, False, facts):
                return remote
    return None


def assume_sent_if_restored(tenant: Tenant) -> None:
    """Record an open request from a restored database as sent. Call it before discarding or correcting one."""
    if tenant.state in OPEN_AT_REST and not tenant.platform_id and _is_restored(tenant):
        tenant.first_sent_at = creation_rules.earliest_sending(tenant)
        tenant.last_sent_at = tenant.last_sent_at or tenant.first_sent_at
        tenant.sent_names = sorted({*tenant.sent_names, tenant.name})


def _is_restored(tenant: Tenant) -> bool:
    return restore_guard.lapsed(tenant.request_stamp) is not None


def _is_id_taken(tenant: Tenant, remote: horusbi.Tenant) -> bool:
    return Tenant.objects.filter(platform_id=remote.id).exclude(pk=tenant.pk).exists()


CREATE = PlatformJobType(TenantJob.CREATE, _("Create the tenant"), Queue.TENANTS, attempt, stall_if_unfinished)
