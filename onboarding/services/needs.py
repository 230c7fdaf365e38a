"""Works out what a tenant needs from a person. Every page, list and mail reads the result from the tenant's row."""

from onboarding.models import Load, Need, State, TemplateVariable, Tenant
from onboarding.models.needs import FAILED_JOBS

BY_STATE: dict[str, Need] = {
    State.REJECTED: Need.REFUSED,
    State.CONFLICT: Need.CONFLICT,
    State.STALLED: Need.STALLED,
    State.INCOMPLETE: Need.INCOMPLETE,
}
BY_LOAD: dict[str, Need] = {
    Load.OFFLINE: Need.AGENT_OFFLINE,
    Load.FAILED: Need.LOAD_FAILED,
    Load.UNKNOWN: Need.LOAD_UNKNOWN,
}


def open_needs(tenant: Tenant) -> list[Need]:
    """Every open need, failures first. An empty list on a tenant in use means that nothing more is needed."""
    if tenant.under_way or tenant.state in (State.WAITING, State.DISCARDED):
        return []
    found = {BY_STATE.get(tenant.state), *(FAILED_JOBS.get(kind) for kind in tenant.failures)}
    applies = {Need.NEW_ID: bool(tenant.offered_ids), Need.NO_TOKEN: tenant.on_platform and not tenant.token}
    if tenant.in_use:
        found.add(BY_LOAD.get(tenant.load))
        applies[Need.VARIABLES_UNCONFIRMED] = tenant.variables_unconfirmed
    if tenant.state == State.PROVISIONED:
        applies |= _set_up_steps(tenant)
    return [need for need in Need if need in found or applies.get(need)]


def _set_up_steps(tenant: Tenant) -> dict[Need, bool]:
    agent = tenant.agent
    to_install = bool(agent and agent.awaits_installation)
    # Unconfirmed variables are sent again or checked first, which may well fill the empty ones.
    empties_matter = not (tenant.empties_accepted or tenant.variables_unconfirmed)
    required_empty = empties_matter and bool(tenant.missing_required)
    load_blocked = to_install or required_empty or tenant.variables_unconfirmed or tenant.lacks_agent
    return {
        Need.NO_AGENT: tenant.lacks_agent,
        Need.NO_AGENT_TOKEN: to_install and not (agent and agent.token_fingerprint),
        Need.VARIABLES_REQUIRED: required_empty,
        Need.INSTALL_AGENT: to_install,
        Need.VARIABLES_EMPTY: empties_matter and bool(tenant.optional_empty),
        Need.FIRST_LOAD: tenant.load == Load.NONE and bool(tenant.token) and not load_blocked,
        # The platform may accept a load and close it with AGENT_OFFLINE later, where the portal cannot see.
        Need.CONFIRM_DATA: tenant.load == Load.REQUESTED
        and bool(agent and agent.dedicated)
        and not tenant.data_confirmed,
    }


def missing_required(tenant: Tenant) -> list[str]:
    """The keys that the template requires and the tenant has no value for."""
    expected = TemplateVariable.objects.filter(template=tenant.template_id, required=True)
    # Deleting the catalogue entry must not release a held load.
    required = list(expected.values_list("key", flat=True)) if tenant.template_id else tenant.missing_required
    if not required:
        return []
    empty = dict(tenant.variables.filter(agent="").values_list("key", "empty"))
    reported = tenant.empty_variables
    return [key for key in required if empty.get(key, reported is None) or key in (reported or [])]
