"""The one thing that a tenant needs next: shown on its page, on the worklist and in the mail to its owner."""

from dataclasses import dataclass

from django.urls import reverse
from django.utils.translation import gettext as _

from onboarding import loads
from onboarding.models import Attention, Load, State, Tenant
from portal.core.phrases import say


@dataclass(frozen=True)
class Step:
    text: str
    label: str = ""
    url: str = ""
    permission: str = "onboarding.onboard_tenant"
    posts: bool = False


def next_step(tenant: Tenant) -> Step | None:
    def url(name: str) -> str:
        return reverse(f"onboarding:{name}", args=[tenant.pk])

    problem = say(tenant.problem)
    if tenant.state == State.REFUSED:
        return Step(problem, _("Correct and resend"), url("correct"))
    if tenant.state == State.CONFLICT:
        return Step(problem, _("Adopt the existing tenant"), url("adopt"))
    if tenant.state == State.STALLED:
        return Step(problem, _("Try again"), url("retry"), posts=True)
    if tenant.attention == Attention.RUNNING:
        working = _("The platform is creating the tenant and applying its template, which can take a minute or two.")
        texts = {State.QUEUED: _("Waiting for a worker."), State.CREATING: working}
        return Step(texts.get(State(tenant.state), _("Requesting the load.")))
    if tenant.attention in (Attention.INCOMPLETE, Attention.LOAD) and not tenant.token_fingerprint:
        text = _("The portal needs the Tenant Token to go on, and the platform did not send it. Copy it from HEC.")
        return Step(f"{problem} {text}".strip(), _("Enter the Tenant Token"), url("enter_tenant_token"))
    if tenant.attention == Attention.INCOMPLETE:
        no_agent = _(
            "The platform reported no agent. Without a default template none is applied, and no agent is made."
        )
        return Step(problem or no_agent, _("Apply a template"), url("apply"))
    if tenant.attention == Attention.VARIABLES:
        label = _("Resend the variables") if tenant.variables_unconfirmed else _("Fill in the variables")
        return Step(_about_variables(tenant), label, url("read_variables"), "onboarding.change_variables", posts=True)
    if tenant.attention == Attention.AGENT:
        text = _("The dedicated agent must be installed on the customer's network before any data can load.")
        return Step(text, _("Hand over the agent"), url("handover"), "onboarding.view_tenant")
    if tenant.attention == Attention.LOAD:
        texts_by_load = {
            Load.OFFLINE: str(loads.OFFLINE),
            Load.UNKNOWN: str(loads.UNKNOWN),
            Load.FAILED: _("The load could not be started; the tenant's timeline says why."),
        }
        empty = _("The tenant's tables stay empty until a load runs, now or at their first scheduled time.")
        return Step(texts_by_load.get(Load(tenant.load), empty), _("Run the first load"), url("load"), posts=True)
    return None


def _about_variables(tenant: Tenant) -> str:
    if tenant.variables_unconfirmed:
        return _("Nothing shows that the variables survived. The first load waits until you resend or confirm them.")
    if tenant.missing_required:
        text, keys = _("The first load waits for these required variables: %(keys)s."), tenant.missing_required
    else:
        text, keys = _("The template left these variables empty: %(keys)s."), tenant.empty_variables or []
    return text % {"keys": ", ".join(keys)}
