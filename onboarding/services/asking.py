"""Values that only the customer knows: asking for them, taking them in, and moving on once all have been given.

A request keeps them in its variables, and is queued by the last one. A tenant that exists keeps them in
`asked_values`, apart from the copy of its variables, until a job has sent them.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from django.utils import timezone, translation
from django.utils.translation import gettext_lazy as _

from onboarding.models import Attention, State, TemplateVariable, Tenant, TenantJob, Variable
from onboarding.services import creation, lifecycle, loads, remote_variables, stages, tied_cnpj, validation, variables
from onboarding.services.follow_up import follow_up_job
from onboarding.services.locks import lock_idle_tenant, lock_tenant, lock_tenant_for_job, require_idle
from onboarding.services.permissions import CHANGE_VARIABLES, ONBOARD
from onboarding.services.validation import Problem, VariableInput
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.core.errors import ServiceError, require
from portal.core.messages import Message
from portal.jobs import restore_guard
from portal.jobs.queueing import enqueue
from portal.jobs.runner import JobRun, Wait
from portal.jobs.types import Queue
from portal.upstream import findings
from portal.upstream.jobs import PlatformJobType

BEHIND_ANOTHER_JOB = Message("values_behind_job", _("Waiting for another job on this tenant to end."))


@dataclass(frozen=True)
class Asked:
    key: str
    label: str
    help: str
    kind: str
    secret: bool
    # Otherwise the customer may answer that it stays empty.
    required: bool
    given: bool
    # What was given, unless it is a secret.
    value: str


def permission_for(tenant: Tenant) -> str:
    """The permission that it takes to ask for this tenant's values, or to give them."""
    return CHANGE_VARIABLES if tenant.on_platform else ONBOARD


def awaited(tenant: Tenant) -> list[Asked]:
    """All that is asked, given or not. It is empty once the last value has been given."""
    if not tenant.awaits_values:
        return []
    catalogue, rows = _catalogue(tenant), {row.key: row for row in tenant.variables.filter(agent="")}
    asked = tenant.asked_values or {key: vars(row) for key, row in rows.items() if row.ask_customer}
    result = []
    for key, item in asked.items():
        entry = catalogue.get(key) or TemplateVariable(required=True)
        result.append(
            Asked(
                key=key,
                label=entry.label or key,
                help=(rows[key].description if key in rows else "") or entry.description,
                kind=entry.kind,
                secret=item["secret"],
                # An empty secret would wipe the one that the platform holds.
                required=entry.required or (tenant.on_platform and item["secret"]),
                given=item["value"] is not None,
                value="" if item["secret"] else item["value"] or "",
            )
        )
    return result


def askable(tenant: Tenant) -> dict[str, bool]:
    """The keys that the portal knows for this tenant, and whether each is a secret."""
    known = dict(tenant.variables.filter(agent="").values_list("key", "secret"))
    if tenant.on_platform:
        flags = {key: entry.secret for key, entry in _catalogue(tenant).items()}
        others = dict.fromkeys(tenant.empty_variables or [], True) | flags
        known |= {key: known.get(key, secret) or flags.get(key, False) for key, secret in others.items()}
    return known


def keys_to_ask(tenant: Tenant, keys: Collection[str]) -> list[str]:
    """These keys, and the secrets that a change would wipe unless they are sent with them."""
    if not (keys and tenant.on_platform):
        return list(keys)
    hidden = tenant.variables.filter(secret=True, withheld=False)
    if findings.put_merges() and not tenant.variables_unconfirmed:
        hidden = hidden.filter(key__in=keys)
    slots = list(hidden.values_list("key", "agent"))
    if per_agent := sorted({key for key, agent in slots if agent}):
        raise ServiceError(
            "values_per_agent",
            _("The customer cannot give the per-agent secrets of %(keys)s. Change the variables yourself."),
            keys=", ".join(per_agent),
        )
    return list(dict.fromkeys([*keys, *(key for key, _agent in slots)]))


def ask(tenant: Tenant, keys: Collection[str], actor: trail.Actor) -> None:
    """Ask the customer for these values, anew if they had been given. What else is asked or given stays."""
    with lock_tenant(tenant.pk) as tenant:
        actor.require(permission_for(tenant))
        require(keys and (tenant.in_use or tenant.correctable))
        if tenant.in_use:
            _require_not_sending(tenant)
            validation.require_valid(validation.check_variables([VariableInput(key, "", True) for key in keys], ()))
            _add_keys(tenant, keys)
            for key in keys:
                tenant.asked_values[key]["value"] = None
            # The copy of the variables may be old, so the job looks for other secrets before the customer arrives.
            _queue_sending(tenant, actor)
        else:
            require_idle(tenant)
            require(tenant.variables.filter(key__in=keys).update(ask_customer=True, value=None, empty=True))
            tenant.edited_after_sending = tenant.may_exist
            tenant.conflicting_tenant, tenant.notified_sections, tenant.failures = None, [], {}
            lifecycle.set_state(tenant, State.ASKING)
        tenant.mail_language = tenant.mail_language or translation.get_language() or "en"
        trail.record(actor, AuditAction.TENANT_VALUES_ASKED, tenant=tenant, target=", ".join(keys))


def give_values(tenant: Tenant, values: Mapping[str, str], actor: trail.Actor) -> None:
    """Store some or all of the asked values, and move on if none is missing. "" says that one stays empty."""
    with lock_tenant(tenant.pk) as tenant:
        actor.require(permission_for(tenant))
        asked = {each.key: each for each in awaited(tenant)}
        require(asked and values.keys() <= asked.keys())
        validation.require_valid(check_values(asked.values(), values))
        if not values:
            return
        complete = all(each.given or key in values for key, each in asked.items())
        trail.record(actor, AuditAction.TENANT_VALUES_GIVEN, tenant=tenant, target=", ".join(values))
        # Values that come after the first load are upkeep, and no stage of the onboarding.
        if complete and not (tenant.credentials_at or tenant.first_load_at or stages.is_finished(tenant)):
            tenant.credentials_at = timezone.now()
        if tenant.on_platform:
            for key, value in values.items():
                tenant.asked_values[key]["value"] = value
            if complete:
                _queue_sending(tenant, actor)
        else:
            # Only a job that discards it can be running.
            require_idle(tenant)
            rows = list(tenant.variables.filter(key__in=values))
            for row in rows:
                row.value, row.empty = values[row.key], values[row.key] == ""
            Variable.objects.bulk_update(rows, ["value", "empty"])
            tied_cnpj.fill_record(tenant, [VariableInput(row.key, row.value, row.secret) for row in rows], actor)
            if complete:
                _queue_creation(tenant, actor)


def check_values(asked: Collection[Asked], values: Mapping[str, str]) -> list[Problem]:
    """The errors and warnings about the values, each with its key."""
    given = [VariableInput(each.key, values[each.key], each.secret) for each in asked if each.key in values]
    expected = [TemplateVariable(key=each.key, kind=each.kind) for each in asked]
    blank = [each.key for each in asked if each.required and values.get(each.key) == ""]
    missing = [Problem(validation.REQUIRED, "variables", key) for key in blank]
    return [*missing, *validation.check_variables(given, expected)]


def send_again(tenant: Tenant, actor: trail.Actor) -> None:
    actor.require(CHANGE_VARIABLES)
    with lock_idle_tenant(tenant) as tenant:
        require(tenant.asked_values)
        trail.record(actor, AuditAction.TENANT_RETRIED, tenant=tenant)
        _queue_sending(tenant, actor)


def stop_asking(tenant: Tenant, actor: trail.Actor) -> None:
    """Stop asking the customer of a tenant that exists, and erase what they have given."""
    actor.require(CHANGE_VARIABLES)
    with lock_tenant(tenant.pk) as tenant:
        require(tenant.asked_values)
        _require_not_sending(tenant)
        trail.record(actor, AuditAction.TENANT_ASKING_STOPPED, tenant=tenant, target=", ".join(tenant.asked_values))
        tenant.asked_values = None
        tenant.failures.pop(SEND.name, None)
        loads.start_first_load_if_due(tenant)


def _catalogue(tenant: Tenant) -> dict[str, TemplateVariable]:
    return {entry.key: entry for entry in TemplateVariable.objects.filter(template=tenant.template_id)}


def _add_keys(tenant: Tenant, keys: Collection[str]) -> None:
    """Add to `asked_values`. An unknown key is a secret, and what was asked as a secret stays one."""
    known, tenant.asked_values = askable(tenant), tenant.asked_values or {}
    for key in keys_to_ask(tenant, [*tenant.asked_values, *keys]):
        item = tenant.asked_values.setdefault(key, {"secret": False, "value": None})
        item["secret"] |= known.get(key, True)


def _require_not_sending(tenant: Tenant) -> None:
    if tenant.asked_values and not tenant.awaits_values:
        require_idle(tenant)


def _queue_creation(tenant: Tenant, actor: trail.Actor) -> None:
    # Another copy of the database may have created the tenant with other values. If this call creates it, it has not.
    tenant.edited_after_sending |= restore_guard.lapsed(tenant.request_stamp) is not None
    tenant.failures = {}
    lifecycle.set_state(tenant, State.QUEUED)
    enqueue(creation.CREATE, tenant, actor)


def _queue_sending(tenant: Tenant, actor: trail.Actor) -> None:
    tenant.failures.pop(SEND.name, None)
    # The owner is to hear of a failure again, and needs no mail to say that the customer was asked.
    tenant.notified_sections = sorted({*tenant.notified_sections, Attention.CUSTOMER} - {Attention.FAILED})
    enqueue(SEND, tenant, actor)


def _send(run: JobRun) -> None:
    """Read the variables afresh. Then send the given values, or go on waiting for those that are missing."""
    tenant = Tenant.objects.get(pk=run.job.subject_id)
    if tenant.jobs().active().exclude(pk=run.job.pk).exists():
        raise Wait(BEHIND_ANOTHER_JOB, 3)
    if "sent_over" not in run.job.progress:
        listed = remote_variables.fetch_to_copy(tenant)
        with lock_tenant_for_job(run) as tenant:
            if not tenant.asked_values:
                return run.end()
            remote_variables.update_copy(tenant, listed, {})
            _add_keys(tenant, ())
            if tenant.awaits_values:
                run.note("variables_read", _("Read the variables from the platform."))
                return run.end()
    if not tenant.in_use:
        raise ServiceError(
            "values_tenant_incomplete", _("Nothing was sent, because the tenant is incomplete. Finish it first.")
        )
    descriptions = {key: entry.description for key, entry in _catalogue(tenant).items()}
    descriptions |= dict(tenant.variables.filter(agent="").values_list("key", "description"))
    given = [VariableInput(key, description=descriptions.get(key, ""), **it) for key, it in tenant.asked_values.items()]
    # For a person who has the variable editor open meanwhile.
    run.job.progress["keys"] = list(tenant.asked_values)
    variables.send_change(run, given, [])
    with lock_tenant_for_job(run) as tenant:
        tenant.asked_values = None
        run.end()


SEND = PlatformJobType(
    TenantJob.SEND_VALUES, _("Send the customer's values"), Queue.TENANTS, _send, on_end=follow_up_job, overwrites=True
)
