"""A tenant's variables as the platform lists them, and the portal's copy of that list."""

from dataclasses import dataclass

from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from onboarding.models import State, TemplateVariable, Tenant, Variable
from onboarding.services import lookup
from onboarding.services.validation import VariableInput
from portal import horusbi
from portal.core.errors import ServiceError

# (key, agent): the agent is blank for the variable's own value.
Slot = tuple[str, str]


def is_hidden(variable: horusbi.Variable) -> bool:
    """Whether the platform keeps the value from us. Unless it says otherwise, asterisks are taken for a mask."""
    return (
        variable.value is None or bool(variable.is_secret) or (variable.is_secret is None and "***" in variable.value)
    )


@dataclass(frozen=True)
class RemoteVariables:
    tenant: horusbi.Tenant
    # One flat entry for each value, per-agent ones included.
    slots: dict[Slot, horusbi.Variable]

    @property
    def hidden(self) -> set[Slot]:
        return {slot for slot, variable in self.slots.items() if is_hidden(variable)}

    def shows(self, slot: Slot) -> str | None:
        """The value in this slot: None if it is hidden, and "" if there is none."""
        variable = self.slots.get(slot)
        return "" if variable is None else None if is_hidden(variable) else variable.value


def fetch(tenant: Tenant, *, expected_name: str = "") -> RemoteVariables:
    """Read the tenant's record, refusing one that may be another customer's or is incomplete."""
    return read(tenant, lookup.find(tenant.platform_id, tenant.external_id), expected_name=expected_name)


def read(tenant: Tenant, remote: horusbi.Tenant | None, *, expected_name: str = "") -> RemoteVariables:
    """`fetch`, from a listing that is already at hand."""
    # Without an external_id on both sides, only the name can confirm the id.
    if remote is None or not (
        (remote.external_id and tenant.external_id) or remote.name == (expected_name or tenant.platform_name)
    ):
        raise ServiceError(
            "variables_tenant_unlisted",
            _("The platform does not list this tenant under its known id and external_id. Sync, and check it in HEC."),
        )
    entries, descriptions = [], {row.key: row.description for row in tenant.variables.all() if not row.agent}
    for variable in remote.variables or []:
        # A listing without descriptions must not erase ours, here or on the platform.
        if variable.description is None:
            variable.description = descriptions.get(variable.key)
        entries.append(((variable.key, ""), variable))
        for override in variable.agent_overrides or []:
            entries.append(((variable.key, override.agent_id), variable.model_copy(update={"value": override.value})))
    if remote.variables is None or len(dict(entries)) != len(entries):
        raise ServiceError(
            "variables_unlisted",
            _("The platform does not list this tenant's variables, so a change could wipe some. Use HEC."),
        )
    return RemoteVariables(remote, dict(entries))


def fetch_to_copy(tenant: Tenant) -> RemoteVariables:
    """`fetch`, with a second read if the first would take a value out of the portal's copy."""
    listed = fetch(tenant)
    return fetch(tenant) if hides_known_value(tenant, listed) else listed


def hides_known_value(tenant: Tenant, listed: RemoteVariables) -> bool:
    """It may be one odd answer. Once copied as a secret, a variable stays one, and is sent back as one."""
    shown = ((row.value, listed.shows((row.key, row.agent))) for row in tenant.variables.all() if not row.secret)
    return any(theirs is None or (ours and not theirs) for ours, theirs in shown)


def fetch_to_send_back(tenant: Tenant) -> RemoteVariables:
    """`fetch`, with a second read to confirm any surprise: once sent back, an odd answer would be the truth."""
    listed = fetch(tenant)
    if "external_id" in listed.tenant.unreadable:
        raise horusbi.UnknownOutcome("unexpected shape: Tenant external_id")
    renamed = (listed.tenant.name, listed.tenant.domain or "") != (tenant.platform_name, tenant.platform_domain)
    unreadable = any(variable.unreadable for variable in listed.slots.values())
    if (renamed or unreadable or differing(tenant, listed)) and _sent_back(fetch(tenant)) != _sent_back(listed):
        raise horusbi.UnknownOutcome("two listings disagree")
    return listed


def _sent_back(listed: RemoteVariables) -> object:
    return listed.tenant.name, listed.tenant.domain, listed.slots


def differing(tenant: Tenant, listed: RemoteVariables) -> set[Slot]:
    """The slots in which the platform is seen to hold something else than the portal's copy."""
    rows = {(row.key, row.agent): row for row in tenant.variables.all()}

    def differs(row: Variable | None, shown: str | None) -> bool:
        if row is None:
            return shown != ""
        if shown == "" and tenant.variables_unconfirmed:
            # The copy holds what we sent, which the platform may have lost.
            return False
        if row.secret:
            return bool(shown) if row.empty else shown == ""
        return bool(shown != row.value)

    return {slot for slot in rows.keys() | listed.slots.keys() if differs(rows.get(slot), listed.shows(slot))}


def catalogue_secrets(tenant: Tenant) -> set[str]:
    return set(TemplateVariable.objects.filter(template=tenant.template_id, secret=True).values_list("key", flat=True))


def update_copy(tenant: Tenant, listed: RemoteVariables, sent: dict[Slot, VariableInput]) -> None:
    """Replace the portal's copy with the listing. Call it on a locked tenant."""
    if tenant.state == State.CLOSED:
        # It was closed while the listing was being read.
        return
    before = {(row.key, row.agent): row for row in tenant.variables.all()}
    left_empty = {(key, "") for key in tenant.empty_variables or []}
    catalogued = catalogue_secrets(tenant) | {
        key for key, item in (tenant.asked_values or {}).items() if item["secret"]
    }
    rows = {}
    for slot, variable in listed.slots.items():
        row = rows[slot] = Variable(tenant=tenant, key=slot[0], agent=slot[1], description=variable.description or "")
        row.secret = is_hidden(variable)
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
        # What we sent stays: to be sent again if we still hold it, or asked for again if the platform has lost it.
        for slot, row in before.items():
            if not row.empty and (listed.shows(slot) == "" or (row.value and not rows[slot].value)):
                rows[slot], row.withheld = row, False
    tenant.variables.all().delete()
    Variable.objects.bulk_create(rows.values())
    tenant.variables_read_at = timezone.now()
