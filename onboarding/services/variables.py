"""Reading and changing the variables of a tenant that exists.

PUT /tenants may replace the whole set, and secrets cannot be read back. So every variable is sent, unless the
platform check has found that the call merges.
"""

from collections.abc import Iterable

from django.db import transaction
from django.utils.translation import gettext_lazy as _

from onboarding.models import Tenant, TenantJob
from onboarding.services import lifecycle, loads, remote_variables, tied_cnpj, validation
from onboarding.services.follow_up import follow_up_job
from onboarding.services.locks import lock_idle_tenant, lock_tenant_for_job
from onboarding.services.permissions import CHANGE_VARIABLES
from onboarding.services.remote_variables import RemoteVariables, Slot, is_hidden
from onboarding.services.tenant_jobs import recorded_call
from onboarding.services.validation import Problem, VariableInput
from portal import horusbi
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.core.errors import ServiceError, require
from portal.core.messages import Message
from portal.crypto.keys import fingerprint
from portal.jobs.models import Job, JobQuerySet
from portal.jobs.queueing import enqueue
from portal.jobs.runner import JobRun
from portal.jobs.types import Queue
from portal.upstream import findings, platform
from portal.upstream.jobs import PlatformJobType

OUTDATED = Message(
    "variables_outdated",
    _("Nothing was sent: the variables were changed elsewhere in the meantime. Review your change again."),
)
NOT_REMOVABLE = Message("not_removable", _("Only a per-agent value can be removed here. Remove a variable in HEC."))


def request_read(tenant: Tenant, actor: trail.Actor) -> Job:
    """Queue a fresh read, or join the one that is under way."""
    actor.require(CHANGE_VARIABLES)
    with transaction.atomic():
        tenant = Tenant.objects.select_for_update().get(pk=tenant.pk)
        if reading := tenant.jobs().active().filter(kind=READ.name).first():
            return reading
        with lock_idle_tenant(tenant) as tenant:
            require(tenant.in_use)
            return enqueue(READ, tenant, actor)


def request_change(
    tenant: Tenant,
    values: list[VariableInput],
    removed: list[Slot],
    actor: trail.Actor,
    *,
    shown: str | None = None,
    allow_invisible: bool = False,
) -> None:
    """Queue a change. `shown` is the `version` that the person saw.

    `values` are the changed ones, and the secrets that are sent with them. Only per-agent values can be `removed`.
    """
    actor.require(CHANGE_VARIABLES)
    with lock_idle_tenant(tenant) as tenant:
        require(tenant.in_use)
        if shown is not None and shown != version(tenant):
            raise ServiceError.because(OUTDATED)
        if why := undone_by_customer(tenant, values):
            raise ServiceError.because(why)
        validation.require_valid(_check_change(tenant, values, removed, allow_invisible))
        keys = sorted({value.key for value in values} | dict(removed).keys())
        trail.record(actor, AuditAction.TENANT_VARIABLES_CHANGED, tenant=tenant, target=", ".join(keys))
        enqueue(CHANGE, tenant, actor, secret=[vars(value) for value in values], removed=removed, keys=keys)


def undone_by_customer(tenant: Tenant, values: Iterable[VariableInput]) -> Message | None:
    """Why these values would not last, if the customer has given others for them that are still to be sent."""
    given = {key for key, item in (tenant.asked_values or {}).items() if item["value"] is not None}
    if not (both := sorted(given & {value.key for value in values if not value.agent})):
        return None
    return Message(
        "values_waiting",
        _(
            "The customer has given %(keys)s, which would later replace this change. "
            "On the tenant's page, finish sending their values, or press “Stop asking”."
        ),
        keys=", ".join(both),
    )


def _check_change(
    tenant: Tenant, values: list[VariableInput], removed: list[Slot], allow_invisible: bool
) -> list[Problem]:
    """The problems of the changed keys, judged together with the variables that stay."""
    keys, own_keys = {None, *(value.key for value in values)}, {value.key for value in values if not value.agent}
    staying = [row for row in tenant.variables.filter(agent="") if row.key not in own_keys]
    after = [*values, *(VariableInput(row.key, "", row.secret) for row in staying)]
    found = validation.check_variables(after, (), agent_ids=agents(tenant), allow_invisible=allow_invisible)
    problems = [problem for problem in found if problem.key in keys]
    return problems + [Problem(NOT_REMOVABLE, "variables", key) for key, agent in removed if not agent]


def agents(tenant: Tenant) -> dict[str, str]:
    """The names of the tenant's agents by platform id: its own, and any other that it already has values for."""
    used = set(tenant.variables.exclude(agent="").values_list("agent", flat=True))
    foreign = Tenant.objects.filter(platform_agent_id__in=used, agent__dedicated=True).exclude(pk=tenant.pk)
    names = dict.fromkeys(sorted(used - set(foreign.values_list("platform_agent_id", flat=True))), "")
    return names | ({tenant.platform_agent_id: str(tenant.agent or "")} if tenant.platform_agent_id else {})


def version(tenant: Tenant) -> str:
    """A digest of the variables as the portal knows them. A new secret shows only as the job that sent it."""
    rows = sorted(tenant.variables.values_list("key", "agent", "secret", "description", "value"))
    return fingerprint(repr((rows, sent_changes(tenant).values_list("pk").last())))


def sent_changes(tenant: Tenant) -> JobQuerySet:
    """The changes that have ended and may have reached the platform, oldest first."""
    ended = tenant.jobs().filter(kind__in=[CHANGE.name, TenantJob.SEND_VALUES], finished_at__isnull=False)
    return ended.filter(progress__has_key="sent_over").order_by("pk")


def accept_as_they_are(tenant: Tenant, actor: trail.Actor) -> None:
    """Stop asking about variables that are unconfirmed or, if none are, about those left empty."""
    actor.require(CHANGE_VARIABLES)
    with lock_idle_tenant(tenant) as tenant:
        require(tenant.in_use)
        if not tenant.variables_unconfirmed:
            tenant.empties_accepted = True
        tenant.variables_unconfirmed = False
        trail.record(actor, AuditAction.TENANT_VARIABLES_CONFIRMED, tenant=tenant)
        lifecycle.erase_sent_secrets(tenant)
        loads.start_first_load_if_due(tenant)


def _read(run: JobRun) -> None:
    listed = remote_variables.fetch_to_copy(Tenant.objects.get(pk=run.job.subject_id))
    with lock_tenant_for_job(run) as tenant:
        remote_variables.update_copy(tenant, listed, {})
        run.note("variables_read", _("Read the variables from the platform."))
        run.end()


def _change(run: JobRun) -> None:
    send_change(run, [VariableInput(**item) for item in run.job.secret], run.job.arguments["removed"])


def send_change(run: JobRun, values: list[VariableInput], to_remove: list[Slot]) -> None:
    """Check, send and read back. Sending the same values twice is harmless, so after a lost answer this runs again."""
    tenant = Tenant.objects.get(pk=run.job.subject_id)
    given = {(value.key, value.agent): value for value in values}
    before = remote_variables.fetch_to_send_back(tenant)
    removed = {(key, agent) for key, agent in to_remove if agent} - before.hidden
    _stop_if_changed_remotely(run, tenant, before, given, removed)

    kept = {slot: variable for slot, variable in before.slots.items() if slot not in removed}
    merges = findings.put_merges()
    # A key's per-agent values travel with it.
    keys = {key for key, _agent in (*given, *removed, *([] if merges else kept))}
    resent = {slot: variable for slot, variable in kept.items() if slot[0] in keys}
    if wiped := {slot[0] for slot, variable in resent.items() if _would_wipe(variable, given.get(slot))}:
        raise _wipe_error(", ".join(sorted(wiped)), sent_before="sent_over" in run.job.progress)
    wanted = {
        slot: VariableInput(slot[0], str(v.value), False, v.description or "", slot[1]) for slot, v in resent.items()
    }
    wanted |= given
    _send(run, tenant, before, wanted)
    if merges:
        run.note("variables_sent_some", _("Sent only the variables that change."))
    else:
        run.note("variables_sent_all", _("Sent the complete set of variables."))
    _read_back(run, tenant, before, wanted, given, removed)


def _stop_if_changed_remotely(
    run: JobRun, tenant: Tenant, before: RemoteVariables, given: dict[Slot, VariableInput], removed: set[Slot]
) -> None:
    """Refuse to overwrite a value that the person did not see. While the job is open, our copy is what they saw."""

    def is_in_place(slot: Slot) -> bool:
        if slot in removed:
            return slot not in before.slots
        # A secret that has appeared can be ours only if an earlier attempt sent it.
        may_be_ours = not given[slot].secret or "sent_over" in run.job.progress
        return may_be_ours and _agree(given[slot], before.slots.get(slot))

    touched = remote_variables.differing(tenant, before) & (given.keys() | removed)
    if changed := {slot[0] for slot in touched if not is_in_place(slot)}:
        error = ServiceError(
            "variables_changed_remotely",
            _("The change was stopped, because someone changed %(keys)s on the platform meanwhile. Edit them again."),
            keys=", ".join(sorted(changed)),
        )
        with lock_tenant_for_job(run) as tenant:
            remote_variables.update_copy(tenant, before, {})
            # In one transaction, or the next attempt would take the new copy for what the person saw.
            run.end(error.message)
        raise error


def _would_wipe(listed: horusbi.Variable, given: VariableInput | None) -> bool:
    if given is None:
        return is_hidden(listed) or bool(listed.unreadable)
    return is_hidden(listed) and not given.value


def _wipe_error(keys: str, *, sent_before: bool) -> ServiceError:
    if sent_before:
        return ServiceError(
            "variables_not_repeated",
            _(
                "The change may have been made, but that is not confirmed, and sending it again could wipe %(keys)s. "
                "Check the variables in HEC."
            ),
            keys=keys,
        )
    return ServiceError(
        "variables_would_wipe",
        _("Nothing was sent: it would have wiped %(keys)s, which the portal cannot read. Edit them again."),
        keys=keys,
    )


def _send(run: JobRun, tenant: Tenant, before: RemoteVariables, values: dict[Slot, VariableInput]) -> None:
    # What was there before the first call, so that a later attempt can tell what that call lost.
    sent_over = run.job.progress.get("sent_over", list(before.slots))
    marked_secret = set(tenant.variables.filter(secret=True).values_list("key", flat=True))
    secret_keys = marked_secret | remote_variables.catalogue_secrets(tenant)
    with recorded_call(run, undone_by=(horusbi.NotSent, horusbi.Refusal), sent_over=sent_over):
        platform.client().put_variables(
            before.tenant,
            _nest(values, before.tenant),
            external_id=tenant.external_id,
            secrets=[variable.value for (key, _agent), variable in before.slots.items() if key in secret_keys],
        )


def _read_back(
    run: JobRun,
    tenant: Tenant,
    before: RemoteVariables,
    sent: dict[Slot, VariableInput],
    given: dict[Slot, VariableInput],
    removed: set[Slot],
) -> None:
    """Check that what was sent is there, and that everything else is as it was."""
    others = {(key, agent) for key, agent in run.job.progress["sent_over"]} - sent.keys() - removed
    # One odd answer must not call a good change a failure, so a difference is believed only when it is read again.
    for _reading in range(2):
        after = remote_variables.fetch(tenant, expected_name=before.tenant.name)
        wrong = {slot for slot, value in sent.items() if not _agree(value, after.slots.get(slot))}
        wrong |= {slot for slot in others if slot not in after.slots or after.shows(slot) != before.shows(slot)}
        wrong |= removed & after.slots.keys()
        if not (differing := {key for key, _agent in wrong} | _changed_fields(before.tenant, after.tenant)):
            break
    if others - after.slots.keys():
        findings.forget(findings.PUT_MERGES)
    error = ServiceError(
        "variables_differ",
        _("Read back, these differ from what was sent: %(keys)s. Check them in HEC."),
        keys=", ".join(sorted(differing)),
    )
    with lock_tenant_for_job(run) as tenant:
        filled = set(tenant.variables.filter(empty=False).values_list("key", "agent")) - sent.keys() - removed
        tenant.variables_unconfirmed &= bool(differing) or any(after.shows(slot) == "" for slot in filled)
        remote_variables.update_copy(tenant, after, given)
        tied_cnpj.fill_record(tenant, [given[slot] for slot in given.keys() - wrong], run.actor)
        lifecycle.erase_sent_secrets(tenant)
        if differing:
            run.job.progress["differing"] = sorted(differing)
            run.end(error.message)
    if differing:
        raise error
    run.note("variables_match", _("Read them back, and they match. Secret values cannot be compared."))


def _changed_fields(before: horusbi.Tenant, after: horusbi.Tenant) -> set[str]:
    labels = {"name": "nome", "domain": "dominio", "external_id": "external_id"}
    return {label for field, label in labels.items() if getattr(before, field) not in (None, getattr(after, field))}


def _nest(values: dict[Slot, VariableInput], remote: horusbi.Tenant) -> list[horusbi.Variable]:
    # Where the platform listed no overrides at all, sending an empty list could wipe some.
    listed = {variable.key for variable in remote.variables or [] if variable.agent_overrides is not None}
    return [
        horusbi.Variable(
            key=key,
            value=own.value,
            description=own.description,
            is_secret=any(value.secret for value in values.values() if value.key == key),
            agent_overrides=[
                horusbi.Override(agent_id=v.agent, value=v.value) for v in values.values() if v.key == key and v.agent
            ]
            or ([] if key in listed else None),
        )
        for (key, agent), own in values.items()
        if not agent
    ]


def _agree(sent: VariableInput, stored: horusbi.Variable | None) -> bool:
    return stored is not None and (is_hidden(stored) if sent.secret else stored.value == sent.value)


READ = PlatformJobType(
    TenantJob.READ_VARIABLES, _("Read the variables"), Queue.TENANTS, _read, on_end=follow_up_job, max_failures=4
)
CHANGE = PlatformJobType(
    TenantJob.CHANGE_VARIABLES, _("Change the variables"), Queue.TENANTS, _change, on_end=follow_up_job, overwrites=True
)
