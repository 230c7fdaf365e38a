"""Changing a tenant's variables. PUT /tenants may replace the whole set, and secrets cannot be read back."""

from django.utils.translation import gettext_lazy as _

from onboarding.changes import deciding, recording
from onboarding.models import TemplateVariable, Tenant, Variable
from onboarding.orders import Value
from portal import horusbi
from portal.audit import trail
from portal.core.phrases import Refused, require
from portal.jobs.kinds import Kind, Queue
from portal.jobs.models import Job
from portal.jobs.queueing import enqueue
from portal.jobs.running import Run
from portal.upstream import platform

CHANGED = trail.action("tenant.variables_changed", _("Changed variables"))
CONFIRMED = trail.action("tenant.variables_confirmed", _("Accepted the variables as they are"))

# (key, agent): the agent is blank for the variable's own value.
Slot = tuple[str, str]


def request_read(tenant: Tenant, actor: trail.Actor) -> Job:
    with deciding(tenant) as tenant:
        require(tenant.in_use)
        return enqueue(READ, tenant, actor)


def request_change(tenant: Tenant, values: list[Value], removed: list[Slot], actor: trail.Actor) -> None:
    """`values` are the changed ones and every secret. Only per-agent values can be `removed`."""
    with deciding(tenant) as tenant:
        require(tenant.in_use)
        trail.record(
            actor, CHANGED, tenant=tenant, target=", ".join(sorted({v.key for v in values} | dict(removed).keys()))
        )
        enqueue(CHANGE, tenant, actor, secret=[vars(value) for value in values], removed=removed)


def accept_as_they_are(tenant: Tenant, actor: trail.Actor) -> None:
    with deciding(tenant) as tenant:
        require(tenant.in_use)
        if not tenant.variables_unconfirmed:
            tenant.empties_accepted = True
        tenant.variables_unconfirmed = False
        trail.record(actor, CONFIRMED, tenant=tenant)


def _fetch(run: Run) -> tuple[horusbi.Tenant, dict[Slot, horusbi.Variable]]:
    """The tenant as the platform has it now, with one flat entry per slot."""
    theirs = platform.client().find(Tenant.objects.get(pk=run.job.subject_id).platform_id)
    if theirs is None or theirs.variables is None:
        raise Refused(_("The platform does not list this tenant's variables, so a change could wipe some. Use HEC."))
    slots = {}
    for variable in theirs.variables:
        slots[variable.key, ""] = variable
        for override in variable.agent_overrides or []:
            slots[variable.key, override.agent_id] = variable.model_copy(update={"value": override.value})
    return theirs, slots


def _hidden(variable: horusbi.Variable) -> bool:
    return bool(variable.is_secret) or variable.value is None


def _mirror(tenant: Tenant, slots: dict[Slot, horusbi.Variable], sent: dict[Slot, Value]) -> None:
    before = {(row.key, row.agent): row for row in tenant.variables.all()}
    left_empty = {(key, "") for key in tenant.empty_variables or []}
    catalogued = set(
        TemplateVariable.objects.filter(template=tenant.template_id, secret=True).values_list("key", flat=True)
    )
    rows = {}
    for slot, variable in slots.items():
        row = rows[slot] = Variable(tenant=tenant, key=slot[0], agent=slot[1], description=variable.description or "")
        row.secret = _hidden(variable)
        known = before.get(slot)
        meant_secret = (
            known.secret if known and not known.empty else slot[0] in catalogued or bool(known and known.secret)
        )
        if not row.secret and variable.value and (sent[slot].secret if slot in sent else meant_secret):
            row.secret = row.withheld = True
        elif not row.secret:
            row.value, row.empty = variable.value, variable.value == ""
        elif slot in sent:
            row.empty = sent[slot].value == ""
        else:
            # A secret cannot be seen, so one that was empty still counts as empty.
            row.empty = slot in left_empty or (slot in before and before[slot].empty)
    # Empty text that was sent on purpose was not "left" empty.
    on_purpose = {slot for slot, row in before.items() if row.empty} - left_empty
    tenant.empty_variables = [s[0] for s, row in rows.items() if row.empty and not s[1] and s not in on_purpose]
    if tenant.variables_unconfirmed:
        # What we sent with the request is still ours to send again.
        rows |= {slot: row for slot, row in before.items() if row.value and (slot not in rows or not rows[slot].value)}
    tenant.variables.all().delete()
    Variable.objects.bulk_create(rows.values())


def _read(run: Run) -> None:
    _theirs, slots = _fetch(run)
    with recording(run) as tenant:
        _mirror(tenant, slots, {})
        run.note(_("Read the variables from the platform."))
        run.end()


def _change(run: Run) -> None:
    """Sending the same complete set twice is harmless, so after a lost answer this simply runs again."""
    theirs, slots = _fetch(run)
    given = {(item["key"], item["agent"]): Value(**item) for item in run.job.secret}
    for key, agent in run.job.arguments["removed"]:
        if agent and (key, agent) in slots and not _hidden(slots[key, agent]):
            del slots[key, agent]
    unreadable = [slot for slot, variable in slots.items() if _hidden(variable)]
    if missing := sorted({slot[0] for slot in unreadable if slot not in given or not given[slot].value}):
        raise Refused(
            _("Nothing was sent: it would have wiped %(keys)s, which the portal cannot read. Edit them again."),
            keys=", ".join(missing),
        )
    wanted = {
        slot: Value(slot[0], str(v.value), False, v.description or "", slot[1]) for slot, v in slots.items()
    } | given
    platform.client().put_variables(theirs, _nest(wanted, theirs))
    run.note(_("Sent the complete set of variables."))

    after, stored = _fetch(run)
    differing = {slot[0] for slot in wanted.keys() | stored.keys() if not _agree(wanted.get(slot), stored.get(slot))}
    if (after.name, after.domain) != (theirs.name, theirs.domain):
        differing.add("nome/dominio")
    with recording(run) as tenant:
        tenant.variables_unconfirmed &= bool(differing)
        _mirror(tenant, stored, given)
    if differing:
        raise Refused(
            _("Read back, these differ from what was sent: %(keys)s. Check them in HEC."),
            keys=", ".join(sorted(differing)),
        )
    run.note(_("Read them back, and they match. Secret values cannot be compared."))


def _nest(values: dict[Slot, Value], theirs: horusbi.Tenant) -> list[horusbi.Variable]:
    # Where the platform listed no overrides at all, sending an empty list could wipe some.
    listed = {variable.key for variable in theirs.variables or [] if variable.agent_overrides is not None}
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


def _agree(sent: Value | None, stored: horusbi.Variable | None) -> bool:
    if sent is None or stored is None:
        return False
    return bool(stored.is_secret) if sent.secret else stored.value == sent.value


READ = Kind("read_variables", _("Read the variables"), Queue.TENANTS, _read, max_setbacks=4)
CHANGE = Kind("change_variables", _("Change the variables"), Queue.TENANTS, _change, overwrites=True)
