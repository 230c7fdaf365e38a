"""The onboarding form and its review step. Both work on a draft, so that no secret is ever sent back."""

from uuid import UUID

from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext as _

from onboarding.forms.row import Row
from onboarding.forms.rows import MAX_BODY_SIZE, Rows
from onboarding.forms.tenant_request import OrderForm
from onboarding.models import TemplateVariable, Tenant
from onboarding.services import tenant_requests
from onboarding.services.validation import Problem
from portal.audit.trail import Actor
from portal.core.errors import ServiceError
from portal.core.messages import render_message
from portal.crypto import drafts
from portal.crypto.models import Draft
from portal.horusbi import Cause
from portal.ui.views import max_body_size, reporting_errors, staff_view

PURPOSE = "order"
FIELD_AT_FAULT = {
    Cause.NAME: "name",
    Cause.AGENT: "agent",
    Cause.TEMPLATE: "template",
    Cause.BOTH_TEMPLATES: "template",
    Cause.PRODUCT_LINE: "template",
    "conflict": "external_id",
}


@staff_view("onboarding.onboard_tenant")
def start(request: HttpRequest, pk: int | None = None) -> HttpResponse:
    rows, typed, subject = Rows(), {}, ""
    if pk:
        tenant = get_object_or_404(Tenant, pk=pk)
        if not tenant.correctable:
            return redirect(tenant)
        rows.rows = [Row.of(variable, fixed=False) for variable in tenant.variables.all()]
        typed, subject = OrderForm.typed_for(tenant), tenant.draft_subject
    draft = drafts.start(
        request,
        PURPOSE,
        subject=subject,
        typed=typed,
        rows=rows.stored(),
        correcting=pk,
        generated_id=tenant_requests.new_external_id(),
    )
    return redirect("onboarding:edit", draft.pk)


@max_body_size(MAX_BODY_SIZE)
@staff_view("onboarding.onboard_tenant")
def edit(request: HttpRequest, draft_id: UUID) -> HttpResponse:
    with reporting_errors(request), transaction.atomic():
        draft = drafts.fetch(request, PURPOSE, draft_id, lock=True)
        return _already_placed(draft) or _edit(request, draft)
    return redirect("onboarding:start")


def _edit(request: HttpRequest, draft: Draft) -> HttpResponse:
    if request.POST.get("action") == "autosave":
        drafts.autosave(request, draft)
        return HttpResponse(status=204)
    correcting = Tenant.objects.filter(pk=draft.content["correcting"]).first()
    rows, typed = Rows(draft.content["rows"]), draft.content["typed"]
    form = OrderForm(initial=dict(typed), correcting=correcting)

    def expected() -> list[TemplateVariable]:
        pick = form.template_field.picks.get(typed.get("template", ""))
        return list(pick.entry.variables.all()) if pick and pick.entry else []

    if data := drafts.take_input(request, draft):
        previous, before = typed.get("template"), expected()
        typed = {name: data.get(name, "")[:1000] for name in form.fields}
        rows.take(data, expected())
        if typed["template"] != previous:
            rows.follow(before, expected())
        drafts.update(draft, typed=typed, rows=rows.stored())
        form = OrderForm(initial=dict(typed), correcting=correcting)

    failed = False
    if request.POST.get("action") == "submit":
        form, _order, _warnings = _check(draft, rows, correcting)
        if not (failed := bool(form.errors or not rows.valid)):
            return redirect("onboarding:review", draft.pk)
    elif request.method == "GET" and correcting and not draft.content["version"]:
        form = OrderForm(typed, correcting=correcting)
        if field := FIELD_AT_FAULT.get(correcting.problem_kind):
            form.add_error(field, render_message(correcting.problem))
    rows.mark_required(expected())
    title = _("Correct the request") if correcting else _("Onboard a tenant")
    context = {"title": title, "form": form, "rows": rows, "correcting": correcting, "failed": failed}
    return render(request, "onboarding/request_form.html", context)


def _check(
    draft: Draft, rows: Rows, correcting: Tenant | None
) -> tuple[OrderForm, tenant_requests.TenantRequest, list[Problem]]:
    """Errors go onto the form and the rows; warnings are returned."""
    form = OrderForm(draft.content["typed"], correcting=correcting)
    form.is_valid()
    order = form.order(rows.values(), draft.content["generated_id"])
    problems = tenant_requests.Validator([order]).check(order, correcting=correcting.pk if correcting else None)
    for problem in problems:
        if problem.blocking and problem.field in form.fields and problem.field not in form.errors:
            form.add_error(problem.field, render_message(problem.message))
    rows.validate(problems)
    return form, order, [problem for problem in problems if not problem.blocking]


@staff_view("onboarding.onboard_tenant")
def review(request: HttpRequest, draft_id: UUID) -> HttpResponse:
    # The lock makes the second of two clicks wait for the first, and then find the request placed.
    with reporting_errors(request), transaction.atomic():
        draft = drafts.fetch(request, PURPOSE, draft_id, lock=True)
        return _already_placed(draft) or _review(request, draft)
    return redirect("onboarding:edit", draft_id)


def _review(request: HttpRequest, draft: Draft) -> HttpResponse:
    correcting = Tenant.objects.filter(pk=draft.content["correcting"]).first()
    rows = Rows(draft.content["rows"])
    form, order, warnings = _check(draft, rows, correcting)
    if form.errors or not rows.valid:
        raise ServiceError("form_outdated", _("The form is no longer valid. Press Review to see why."))
    if request.method == "POST" and request.POST.get("version") == draft.content["version"]:
        tenant = tenant_requests.place(order, Actor.of(request), correcting=correcting)
        draft.content, draft.subject = {"placed": tenant.pk}, ""
        draft.save()
        return redirect(tenant)
    if request.method == "POST":
        messages.warning(request, _("The form was changed in another tab. Review it again."))
    sent = {value.key for value in order.variables}
    left_out = [row.key for row in rows.rows if row.key and row.key not in sent]
    context = {"title": _("Review the request"), "order": order, "warnings": warnings, "left_out": left_out}
    return render(
        request, "onboarding/review.html", context | {"draft_id": draft.pk, "version": draft.content["version"]}
    )


def _already_placed(draft: Draft) -> HttpResponse | None:
    return redirect(Tenant(pk=draft.content["placed"])) if "placed" in draft.content else None
