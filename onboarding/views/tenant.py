"""The tenant page, and the actions on it."""

from typing import TYPE_CHECKING

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext_lazy as _

from onboarding import applying, decisions, loads, sync, variables
from onboarding.forms.small import ApplyForm
from onboarding.models import State, Tenant
from onboarding.next_step import next_step
from onboarding.orders import Pick
from portal.audit.trail import Actor
from portal.core.phrases import say
from portal.ui.pages import View, Workflow, ask, at_once, button, page, perform

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

ONBOARD = "onboarding.onboard_tenant"
# Kinds of job whose failure the tenant's own state tells of, until someone settles it.
IN_STATE = ("create", "batch_create", "load")


def show(request: HttpRequest, tenant: Tenant) -> HttpResponse:
    jobs = list(tenant.jobs().defer("secret").select_related("requester").order_by("-pk")[:10])
    # Read after the jobs: if one ended in between, an older row would stay on a page that no longer updates.
    tenant.refresh_from_db()
    untold_failure = jobs and jobs[0].kind not in IN_STATE and jobs[0].error not in (None, tenant.problem)
    context = {
        "title": tenant.name,
        "tenant": tenant,
        "step": next_step(tenant),
        "pick": Pick.asked_for(tenant),
        "jobs": jobs,
        "working": next((job for job in jobs if job.active), None),
        "failure": jobs[0] if untold_failure else None,
        "found": tenant.found if tenant.state == State.CONFLICT else None,
        "variables": tenant.variables.all(),
        "drift": [(sync.DRIFT_LABELS[field], *pair) for field, pair in tenant.drift.items()],
    }
    return render(request, "onboarding/tenant.html", context)


def after_asking(workflow: Workflow, title: "StrOrPromise", text: "StrOrPromise", *, danger: bool = False) -> View:
    @page(ONBOARD)
    def view(request: HttpRequest, pk: int) -> HttpResponse:
        tenant = get_object_or_404(Tenant, pk=pk)
        if request.method == "POST":
            return perform(request, tenant, workflow)
        warnings = [say(tenant.problem)] if tenant.problem else []
        return ask(request, title, back=tenant, submit=title, text=text, warnings=warnings, danger=danger)

    return view


retry = at_once(Tenant, decisions.retry, ONBOARD)
leave_load = at_once(Tenant, loads.leave_to_schedule, ONBOARD)
acknowledge_drift = at_once(Tenant, sync.acknowledge_drift, ONBOARD)
accept_variables = at_once(Tenant, variables.accept_as_they_are, "onboarding.change_variables")
adopt = after_asking(
    decisions.adopt,
    _("Adopt the existing tenant"),
    _("The portal will mirror that tenant as it is, and forget the template and variables of this request."),
)
accept = after_asking(
    decisions.accept,
    _("Accept it as it is"),
    _("Do this once you have seen in HEC that the tenant is complete. It will then count as provisioned."),
)
discard = after_asking(
    decisions.discard,
    _("Discard the request"),
    _("Its secrets are erased. If a call may have got through, the portal first checks that no tenant was made."),
    danger=True,
)


@page(ONBOARD)
def load(request: HttpRequest, pk: int) -> HttpResponse:
    tenant = get_object_or_404(Tenant, pk=pk)
    doubts, confirmed = loads.doubts(tenant), "confirmed" in request.POST
    if request.method == "POST" and (confirmed or not doubts):
        return perform(request, tenant, lambda *args: loads.request_load(*args, confirmed=confirmed))
    text = _("This asks the platform to run the tenant's schedules now.")
    return ask(
        request, _("Run a load"), back=tenant, submit=_("Run it now"), text=text, warnings=list(map(say, doubts))
    )


@page(ONBOARD)
def apply(request: HttpRequest, pk: int) -> HttpResponse:
    tenant = get_object_or_404(Tenant, pk=pk)
    form = ApplyForm(request.POST or None, tenant=tenant)
    if form.is_valid():
        return perform(
            request, tenant, lambda t, actor: applying.request_apply(t, form.cleaned_data["template"], actor)
        )
    warning = _(
        "The platform does not say what becomes of what the tenant already has, and this cannot be undone here."
    )
    return ask(request, _("Apply a template"), back=tenant, submit=_("Apply it"), form=form, warnings=[warning])


@button(ONBOARD)
def sync_now(request: HttpRequest) -> HttpResponse:
    sync.request_sync(Actor.of(request))
    return redirect("admin:onboarding_tenant_changelist")
