"""Puts a tenant's needs into words and buttons, for its page, the worklist and the mail to its owner."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from django.urls import reverse
from django.utils.functional import lazy
from django.utils.translation import gettext_lazy as _

from onboarding.models import Attention, Need, State, Tenant, TenantJob
from onboarding.models.needs import FAILED_JOBS
from onboarding.services.permissions import CHANGE_VARIABLES, ONBOARD, VIEW_TENANT
from portal.core.messages import Message, render_message

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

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
    label: "StrOrPromise"
    url_name: str
    permission: str = ONBOARD
    posts: bool = False


APPLY = Action(_("Apply a template"), "apply")
LOAD_AGAIN = Action(_("Load again"), "load")
LEAVE_LOAD = Action(_("Leave it to the schedule"), "leave_load", posts=True)
FILL_IN = Action(_("Fill in the variables"), "read_variables", CHANGE_VARIABLES, posts=True)
LEAVE_EMPTY = Action(_("Leave them empty"), "accept_variables", CHANGE_VARIABLES, posts=True)
EDIT_AGAIN = Action(_("Change the variables"), "read_variables", CHANGE_VARIABLES, posts=True)
# What meets each need, and what else a person may do about it.
ACTIONS: dict[Need, tuple[Action, Action | None]] = {
    Need.REFUSED: (Action(_("Correct and resend"), "correct"), None),
    Need.CONFLICT: (Action(_("Adopt the existing tenant"), "adopt"), None),
    Need.STALLED: (Action(_("Try again"), "retry", posts=True), None),
    Need.NEW_ID: (Action(_("Review the new id"), "accept_new_id"), None),
    Need.DISCARD_FAILED: (
        Action(_("Discard the request"), "discard"),
        Action(_("Dismiss"), "dismiss_discard", posts=True),
    ),
    Need.APPLY_FAILED: (APPLY, Action(_("Dismiss"), "dismiss_apply", posts=True)),
    Need.CHANGE_FAILED: (EDIT_AGAIN, Action(_("Dismiss"), "dismiss_change_variables", CHANGE_VARIABLES, posts=True)),
    Need.READ_FAILED: (EDIT_AGAIN, Action(_("Dismiss"), "dismiss_read_variables", CHANGE_VARIABLES, posts=True)),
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
    Need.INSTALL_AGENT: (Action(_("Hand over the agent"), "handover", VIEW_TENANT), None),
    Need.VARIABLES_EMPTY: (FILL_IN, LEAVE_EMPTY),
    Need.FIRST_LOAD: (Action(_("Run the first load"), "load", posts=True), LEAVE_LOAD),
    Need.CONFIRM_DATA: (Action(_("The data arrived"), "confirm_data", posts=True), LOAD_AGAIN),
}
lazy_render = lazy(render_message, str)
TEXTS = {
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

    @property
    def label(self) -> str:
        return self.button.label


def steps(tenant: Tenant, section: Attention | None = None) -> list[Step]:
    """One step for each need, or for each in one section of the worklist. It makes no query."""
    found = []
    for need in tenant.needs:
        if section in (None, need.section):
            action, alternative = ACTIONS[need]
            if need == Need.VARIABLES_EMPTY and Need.VARIABLES_REQUIRED in tenant.needs:
                # Leaving these empty would leave the required ones empty too.
                alternative = None
            found.append(
                Step(
                    need,
                    _text(tenant, need),
                    _button(tenant, action),
                    _button(tenant, alternative) if alternative else None,
                )
            )
    return found


def next_step(tenant: Tenant) -> Step | None:
    return next(iter(steps(tenant)), None)


def progress_text(tenant: Tenant, *, held: bool = False) -> str:
    """What is going on with a tenant that is listed under Running now."""
    if held:
        return str(_("Waiting for the platform"))
    working = _("The platform is creating the tenant and applying its template, which can take a minute or two.")
    texts = {State.QUEUED: _("Waiting for a worker."), State.CREATING: working}
    return str(texts.get(State(tenant.state), _("Requesting the load.")))


def _button(tenant: Tenant, action: Action) -> Button:
    url = reverse(f"onboarding:{action.url_name}", args=[tenant.pk])
    return Button(
        str(action.label), f"{url}?shown={tenant.version}" if action.posts else url, action.permission, action.posts
    )


def _text(tenant: Tenant, need: Need) -> str:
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
