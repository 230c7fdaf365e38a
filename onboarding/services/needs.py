"""Works out what a tenant needs from a person, and puts that into words and buttons for pages and mail."""

from dataclasses import dataclass

from django.utils.functional import lazy
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from onboarding.models import Attention, Load, Need, State, TemplateVariable, Tenant, TenantJob
from onboarding.models.needs import FAILED_JOBS
from onboarding.services.permissions import CHANGE_VARIABLES, ONBOARD, VIEW_TENANT
from portal.core.messages import Message, render_message
from portal.core.web import page_url

BY_STATE: dict[str, Need] = {
    State.PROPOSED: Need.PROPOSED,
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
AGENT_OFFLINE = Message(
    "load_agent_offline",
    _("The platform answered AGENT_OFFLINE: the tenant's agent is not running. Install or start it, then load again."),
)
LOAD_UNKNOWN = Message(
    "load_unknown",
    _("The answer was lost, so the load may or may not have started. Check in HorusETL before loading again."),
)


@dataclass(frozen=True)
class Action:
    label: StrOrPromise
    url_name: str
    permission: str = ONBOARD
    posts: bool = False


APPLY = Action(_("Apply a template"), "apply")
LOAD_AGAIN = Action(_("Load again"), "load")
LEAVE_LOAD = Action(_("Leave it to the schedule"), "leave_load", posts=True)
FILL_IN = Action(_("Fill in the variables"), "read_variables", CHANGE_VARIABLES, posts=True)
LEAVE_EMPTY = Action(_("Leave them empty"), "accept_variables", CHANGE_VARIABLES, posts=True)
EDIT_AGAIN = Action(_("Change the variables"), "read_variables", CHANGE_VARIABLES, posts=True)
STOP_ASKING = Action(_("Stop asking"), "stop_asking", CHANGE_VARIABLES)
DISMISS: dict[str, Action] = {
    TenantJob.DISCARD: Action(_("Dismiss"), "dismiss_discard", posts=True),
    TenantJob.APPLY: Action(_("Dismiss"), "dismiss_apply", posts=True),
    TenantJob.CHANGE_VARIABLES: Action(_("Dismiss"), "dismiss_change_variables", CHANGE_VARIABLES, posts=True),
    TenantJob.READ_VARIABLES: Action(_("Dismiss"), "dismiss_read_variables", CHANGE_VARIABLES, posts=True),
}
# What meets each need, and what else a person may do about it.
ACTIONS: dict[Need, tuple[Action, Action | None]] = {
    Need.PROPOSED: (Action(_("Review the proposal"), "confirm_proposal"), None),
    Need.REFUSED: (Action(_("Correct and resend"), "correct"), Action(_("Ask the customer again"), "ask_again")),
    Need.CONFLICT: (Action(_("Adopt the existing tenant"), "adopt"), None),
    Need.STALLED: (Action(_("Try again"), "retry", posts=True), None),
    Need.NEW_ID: (Action(_("Review the new id"), "accept_new_id"), None),
    Need.DISCARD_FAILED: (Action(_("Discard the request"), "discard"), DISMISS[TenantJob.DISCARD]),
    Need.APPLY_FAILED: (APPLY, DISMISS[TenantJob.APPLY]),
    Need.CHANGE_FAILED: (EDIT_AGAIN, DISMISS[TenantJob.CHANGE_VARIABLES]),
    Need.SEND_FAILED: (Action(_("Try again"), "send_values", CHANGE_VARIABLES, posts=True), STOP_ASKING),
    Need.READ_FAILED: (EDIT_AGAIN, DISMISS[TenantJob.READ_VARIABLES]),
    Need.AGENT_OFFLINE: (LOAD_AGAIN, LEAVE_LOAD),
    Need.LOAD_FAILED: (LOAD_AGAIN, LEAVE_LOAD),
    Need.LOAD_UNKNOWN: (LOAD_AGAIN, LEAVE_LOAD),
    Need.INCOMPLETE: (APPLY, None),
    Need.NO_AGENT: (APPLY, None),
    Need.NO_TOKEN: (Action(_("Enter the Tenant Token"), "enter_tenant_token"), None),
    Need.NO_AGENT_TOKEN: (Action(_("Enter the agent's token"), "enter_agent_token"), None),
    Need.VARIABLES_UNCONFIRMED: (
        Action(_("Resend the variables"), "read_variables", CHANGE_VARIABLES, posts=True),
        Action(_("I checked them in HEC"), "accept_variables", CHANGE_VARIABLES, posts=True),
    ),
    Need.VARIABLES_REQUIRED: (FILL_IN, LEAVE_EMPTY),
    Need.CUSTOMER_VALUES: (Action(_("Fill in the values"), "give_values"), STOP_ASKING),
    Need.INSTALL_AGENT: (Action(_("Hand over the agent"), "handover", VIEW_TENANT), None),
    Need.VARIABLES_EMPTY: (FILL_IN, LEAVE_EMPTY),
    Need.FIRST_LOAD: (Action(_("Run the first load"), "load", posts=True), LEAVE_LOAD),
    Need.CONFIRM_DATA: (Action(_("The data arrived"), "confirm_data", posts=True), LOAD_AGAIN),
}
lazy_render = lazy(render_message, str)
TEXTS = {
    Need.PROPOSED: _("Another system proposed this tenant. Nothing is sent until a person confirms it."),
    Need.NEW_ID: _(
        "The platform now gives another id for this tenant or its agent. Nothing changes until you accept it."
    ),
    Need.AGENT_OFFLINE: lazy_render(AGENT_OFFLINE),
    Need.LOAD_FAILED: _("The load could not be started; the tenant's timeline says why."),
    Need.LOAD_UNKNOWN: lazy_render(LOAD_UNKNOWN),
    Need.NO_AGENT: _(
        "The platform reported no agent. Without a default template none is applied, and no agent is made."
    ),
    Need.NO_TOKEN: _("The portal needs the Tenant Token to go on, and the platform did not send it. Copy it from HEC."),
    Need.NO_AGENT_TOKEN: _("The platform did not send the agent's token. You can find it in HorusETL › Agentes."),
    Need.VARIABLES_UNCONFIRMED: _(
        "Nothing shows that the variables survived. The first load waits until you resend or confirm them."
    ),
    Need.CUSTOMER_VALUES: _("Nothing is sent to the platform until the customer has given every value that was asked."),
    Need.INSTALL_AGENT: _("The dedicated agent must be installed on the customer's network before any data can load."),
    Need.FIRST_LOAD: _("The tenant's tables stay empty until a load runs, now or at their first scheduled time."),
    Need.CONFIRM_DATA: _(
        "The platform accepted the load, but it can still end with AGENT_OFFLINE. Check in HorusETL that data arrived."
    ),
}


@dataclass(frozen=True)
class Button:
    label: str
    url: str
    permission: str
    posts: bool


@dataclass(frozen=True)
class Step:
    need: Need
    text: str
    button: Button
    alternative: Button | None


def open_needs(tenant: Tenant) -> list[Need]:
    """Every open need, failures first. An empty list on a tenant in use means that nothing more is needed."""
    if tenant.under_way or tenant.state in (State.WAITING, State.DISCARDED, State.CLOSED):
        return []
    certain = {BY_STATE.get(tenant.state), *(FAILED_JOBS.get(job_type) for job_type in tenant.failures)}
    applies = {Need.NEW_ID: bool(tenant.offered_ids), Need.NO_TOKEN: tenant.on_platform and not tenant.token}
    applies[Need.CUSTOMER_VALUES] = tenant.awaits_values
    if tenant.in_use:
        certain.add(BY_LOAD.get(tenant.load))
        applies[Need.VARIABLES_UNCONFIRMED] = tenant.variables_unconfirmed
    if tenant.state == State.PROVISIONED:
        applies |= _set_up_steps(tenant)
    return [need for need in Need if need in certain or applies.get(need)]


def _set_up_steps(tenant: Tenant) -> dict[Need, bool]:
    agent = tenant.agent
    to_install = bool(agent and agent.awaits_installation)
    # Unconfirmed variables are sent again or checked first, which may well fill the empty ones.
    empties_matter = not (tenant.empties_accepted or tenant.variables_unconfirmed)
    required_empty = empties_matter and bool(tenant.missing_required)
    load_blocked = to_install or required_empty or tenant.variables_unconfirmed or tenant.lacks_agent
    asked = (tenant.asked_values or {}).keys()
    return {
        Need.NO_AGENT: tenant.lacks_agent,
        Need.NO_AGENT_TOKEN: to_install and not (agent and agent.token_fingerprint),
        Need.VARIABLES_REQUIRED: required_empty and bool(tenant.missing_required - asked),
        Need.INSTALL_AGENT: to_install,
        Need.VARIABLES_EMPTY: empties_matter and bool(tenant.optional_empty - asked),
        Need.FIRST_LOAD: tenant.load == Load.NONE and bool(tenant.token) and not load_blocked,
        # The platform may accept a load and close it with AGENT_OFFLINE later, where the portal cannot see.
        Need.CONFIRM_DATA: tenant.load == Load.REQUESTED
        and bool(agent and agent.dedicated)
        and not tenant.data_confirmed_at,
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
    if tenant.adopted and not tenant.variables_read_at:
        # Until its variables have been read, nothing says that one is empty.
        reported = reported or []
    return [key for key in required if empty.get(key, reported is None) or key in (reported or [])]


def steps(tenant: Tenant, section: Attention | None = None) -> list[Step]:
    """One step for each need, or for each in one section of the worklist. It makes no query."""
    return [_step(tenant, need) for need in tenant.needs if section in (None, need.section)]


def _step(tenant: Tenant, need: Need) -> Step:
    action, alternative = ACTIONS[need]
    if need == Need.VARIABLES_EMPTY and Need.VARIABLES_REQUIRED in tenant.needs:
        # Leaving these empty would leave the required ones empty too.
        alternative = None
    if (need == Need.REFUSED and not tenant.credentials_at) or (need.on_customer and tenant.state == State.ASKING):
        # The customer gave nothing to ask for again, or it is a request, which is edited or discarded instead.
        alternative = None
    other = _button(tenant, alternative) if alternative else None
    return Step(need, step_text(tenant, need), _button(tenant, action), other)


def progress_text(tenant: Tenant, *, held: bool = False) -> str:
    """What is going on with a tenant that is listed under Running now."""
    if held:
        return str(_("Waiting for the platform"))
    working = _("The platform is creating the tenant and applying its template, which can take a minute or two.")
    texts = {State.QUEUED: _("Waiting for a worker."), State.CREATING: working}
    return str(texts.get(State(tenant.state), _("Requesting the load.")))


def _button(tenant: Tenant, action: Action) -> Button:
    url = page_url(f"onboarding:{action.url_name}", tenant.pk)
    return Button(
        str(action.label), f"{url}?shown={tenant.version}" if action.posts else url, action.permission, action.posts
    )


def step_text(tenant: Tenant, need: Need) -> str:
    if need == Need.VARIABLES_REQUIRED:
        return _("The first load waits for these required variables: %(keys)s.") % {
            "keys": ", ".join(tenant.missing_required)
        }
    if need == Need.VARIABLES_EMPTY:
        return _("The template left these variables empty: %(keys)s.") % {"keys": ", ".join(tenant.optional_empty)}
    if need.section == Attention.FAILED:
        job_type = next((name for name, failed in FAILED_JOBS.items() if failed == need), TenantJob.LOAD)
        failure = tenant.failures.get(job_type, {})
        text = render_message(failure) or str(TEXTS[need])
        keys = ", ".join(failure.get("keys", []))
        return f"{text} " + _("Still to be put right: %(keys)s.") % {"keys": keys} if keys else text
    return str(TEXTS.get(need) or render_message(tenant.problem))
