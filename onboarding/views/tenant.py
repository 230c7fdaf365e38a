"""The tenant page, and the actions on it."""

from functools import partial
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from onboarding.forms.template import ApplyForm
from onboarding.models import State, Tenant
from onboarding.services import applying, cnpj, decisions, loads, locks, mirror, proposals, sync, timeline, variables
from onboarding.services.needs import DISMISS, progress_text, steps
from onboarding.services.permissions import CHANGE_RECORD, CHANGE_VARIABLES, ONBOARD
from onboarding.services.record_changes import MAX_LENGTHS, format_day
from onboarding.services.tenant_filters import late
from onboarding.services.tenant_requests import TemplateChoice
from portal.audit.actions import AuditAction
from portal.audit.models import Event
from portal.audit.trail import Actor
from portal.core.messages import render_message
from portal.ui.views import Service, View, confirm, reporting_errors, staff_post_view, staff_view

ID_LABELS = {"id": "id", "external_id": "external_id", "agent": _("Agent id")}
CHANGE_LABELS = {"id": "id", "name": _("Name"), "domain": _("Domain"), "status": _("Status"), "listed": ""}


def show(request: HttpRequest, tenant: Tenant) -> HttpResponse:
    working = tenant.jobs().active().defer("secret").order_by("-pk").first()
    # Read after the jobs: if one ended in between, an older row would stay on a page that no longer updates.
    tenant.refresh_from_db()
    entries, closed = timeline.timeline(tenant), tenant.state == State.CLOSED
    others = Tenant.objects.exclude(pk=tenant.pk).exclude(state__in=[State.DISCARDED, State.CLOSED])
    context = {
        "title": tenant.name,
        "tenant": tenant,
        "steps": steps(tenant),
        "progress": progress_text(tenant),
        "template_choice": TemplateChoice.asked_for(tenant),
        "closed": closed,
        "may_edit": not closed and request.user.has_perm(CHANGE_RECORD),
        "cnpj": cnpj.formatted(tenant.cnpj),
        "same_cnpj": tenant.cnpj and others.filter(cnpj=tenant.cnpj).only("name")[:3],
        "due": format_day(tenant.due),
        "late": tenant.due and Tenant.objects.filter(late(), pk=tenant.pk).exists(),
        "notes": tenant.notes.select_related("author"),
        "max_note_length": MAX_LENGTHS["note"],
        "timeline": entries,
        "timeline_is_cut": len(entries) == timeline.MAX_ENTRIES,
        "nothing_differs": _nothing_differs(tenant),
        "working": working,
        "withdrawable": working and working.held and tenant.under_way and not tenant.platform_id,
        "conflicting": None if tenant.platform_id else tenant.conflicting_tenant,
        "variables": tenant.variables.all(),
        "remote_changes": [(CHANGE_LABELS[field], *pair) for field, pair in tenant.remote_changes.items()],
    }
    return render(request, "onboarding/tenant.html", context)


def _nothing_differs(tenant: Tenant) -> bool:
    """Whether the platform has not answered yet, or has made what was asked."""
    if tenant.state in (State.PROPOSED, State.ASKING, State.WAITING) or (tenant.under_way and not tenant.platform_id):
        return True
    pairs = [(tenant.name, tenant.platform_name), (tenant.domain, tenant.platform_domain)]
    same = tenant.adopted or all(asked == got for asked, got in pairs if asked and got)
    return tenant.in_use and same and not (tenant.lacks_agent or tenant.offered_ids)


def _perform(request: HttpRequest, tenant: Tenant, service: Service) -> HttpResponse:
    """Run a service, provided that the tenant is still as the page showed it, and go to the tenant's page."""
    shown = request.POST.get("shown") or request.GET.get("shown") or tenant.version
    with reporting_errors(request), locks.as_shown(tenant, shown):
        service(tenant, Actor.of(request))
    return redirect(tenant)


def _confirm(request: HttpRequest, tenant: Tenant, title: StrOrPromise, **context: Any) -> HttpResponse:
    context = {"submit": title, "version": tenant.version, **context}
    return confirm(request, title, back=tenant, template="onboarding/confirm.html", **context)


def button_view(service: Service, permission: str = ONBOARD) -> View:
    return staff_post_view(permission)(lambda request, pk: _perform(request, get_object_or_404(Tenant, pk=pk), service))


def confirming_view(service: Service, title: StrOrPromise, text: StrOrPromise, *, danger: bool = False) -> View:
    @staff_view(ONBOARD)
    def view(request: HttpRequest, pk: int) -> HttpResponse:
        tenant = get_object_or_404(Tenant, pk=pk)
        if request.method == "POST":
            return _perform(request, tenant, service)
        known = mirror.known_ids(tenant)
        new_ids = [(ID_LABELS[name], known[name], new) for name, new in tenant.offered_ids.items()]
        warnings = [render_message(tenant.problem)] if tenant.problem else []
        return _confirm(
            request,
            tenant,
            title,
            text=text,
            warnings=warnings,
            danger=danger,
            conflicting=tenant.conflicting_tenant,
            new_ids=new_ids,
        )

    return view


retry = button_view(decisions.retry)
leave_load = button_view(loads.leave_to_schedule)
confirm_data = button_view(loads.confirm_data)
acknowledge_remote_changes = button_view(sync.acknowledge_remote_changes)
accept_variables = button_view(variables.accept_as_they_are, CHANGE_VARIABLES)
dismiss = {
    job_type: button_view(partial(decisions.dismiss_failure, job_type=job_type), action.permission)
    for job_type, action in DISMISS.items()
}
accept_new_id = confirming_view(
    decisions.accept_new_ids,
    _("Accept the new id"),
    _(
        "Accept it only if HEC shows that it is this same customer. From then on, this customer's variables, "
        "secrets and files go there, and the portal forgets the tokens of the old id."
    ),
    danger=True,
)
adopt = confirming_view(
    decisions.adopt,
    _("Adopt the existing tenant"),
    _("The portal will mirror that tenant as it is, and forget the template and variables of this request."),
)
accept = confirming_view(
    decisions.accept,
    _("Accept it as it is"),
    _("Do this once you have seen in HEC that the tenant is complete. It will then count as provisioned."),
)
discard = confirming_view(
    decisions.discard,
    _("Discard the request"),
    _("Its secrets are erased. If a call may have got through, the portal first checks that no tenant was made."),
    danger=True,
)


@staff_view(ONBOARD)
def confirm_proposal(request: HttpRequest, pk: int) -> HttpResponse:
    tenant = get_object_or_404(Tenant, pk=pk)
    if request.method == "POST":
        return _perform(request, tenant, proposals.confirm)
    if tenant.state != State.PROPOSED:
        return redirect(tenant)
    proposed = Event.objects.filter(tenant_id=pk, action=AuditAction.TENANT_PROPOSED)
    context = {
        "title": _("Review the proposal"),
        "tenant": tenant,
        "proposer": proposed.values_list("who", flat=True).last(),
        "warnings": proposals.warnings(tenant),
        "template_choice": TemplateChoice.asked_for(tenant),
        "variables": tenant.variables.all(),
        "asks": tenant.variables.filter(ask_customer=True).exists(),
        "cnpj": cnpj.formatted(tenant.cnpj),
        "due": format_day(tenant.due),
    }
    return render(request, "onboarding/proposal.html", context)


@staff_view(ONBOARD)
def load(request: HttpRequest, pk: int) -> HttpResponse:
    tenant = get_object_or_404(Tenant, pk=pk)
    warnings, confirmed = list(map(render_message, loads.load_warnings(tenant))), "confirmed" in request.POST
    if request.method == "POST" and (confirmed or not warnings):
        return _perform(request, tenant, lambda *args: loads.request_load(*args, confirmed=confirmed))
    text = _("This asks the platform to run the tenant's schedules now.")
    return _confirm(request, tenant, _("Run a load"), submit=_("Run it now"), text=text, warnings=warnings)


@staff_view(ONBOARD)
def apply(request: HttpRequest, pk: int) -> HttpResponse:
    tenant = get_object_or_404(Tenant, pk=pk)
    form = ApplyForm(request.POST or None, tenant=tenant)
    if form.is_valid():
        template = form.cleaned_data["template"]
        return _perform(request, tenant, lambda tenant, actor: applying.request_apply(tenant, template, actor))
    warning = _(
        "The platform does not say what becomes of what the tenant already has, and this cannot be undone here."
    )
    return _confirm(request, tenant, _("Apply a template"), submit=_("Apply it"), form=form, warnings=[warning])


@staff_post_view(ONBOARD)
def sync_now(request: HttpRequest) -> HttpResponse:
    sync.request_sync(Actor.of(request))
    return redirect("admin:onboarding_tenant_changelist")
