"""The staff's pages for set-up links and for the brand."""

from typing import Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext as _

from onboarding.batches.models import Batch
from onboarding.models import Tenant
from onboarding.services import asking
from portal.accounts.groups import CHANGE_BRAND
from portal.audit.trail import Actor
from portal.core.errors import ServiceError
from portal.customer import branding, credentials, entry, links
from portal.customer.checklist import labelled
from portal.customer.forms import BrandForm, LinkForm, RenewForm, TermsForm
from portal.customer.models import Brand, SetupLink
from portal.ui.views import confirm, reporting_errors, staff_view


def _actor(request: HttpRequest) -> Actor:
    """Admit whoever may allow any step. Which permissions a link takes depends on its steps: the services check."""
    actor = Actor.of(request)
    if not links.may_make(actor):
        raise PermissionDenied
    return actor


def _show_once(request: HttpRequest, invitation: links.Invitation, *, code_only: bool = False) -> HttpResponse:
    link = invitation.link
    context = {"title": _("Set-up link"), "invitation": invitation, "link": link, "can_mail": entry.can_mail_code(link)}
    return render(request, "customer/staff/made.html", context | {"code_only": code_only})


@staff_view()
def make(request: HttpRequest, pk: int) -> HttpResponse:
    actor, tenant = _actor(request), get_object_or_404(Tenant, pk=pk)
    form = LinkForm(request.POST or None, tenant, actor)
    if form.is_valid():
        try:
            contact = form.cleaned_data.get("contact")
            return _show_once(request, links.make(tenant, actor, form.steps(), contact=contact, **form.terms()))
        except ServiceError as error:
            form.add_error(None, str(error))
    shown: dict[str, Any] = {"submit": _("Make the link"), "form": form, "others": len(links.live(tenant))}
    asked = map(labelled, asking.awaited(tenant))
    shown["bare_keys"] = [each.key for each in asked if each.label == each.key and not each.help]
    shown["nameless"] = actor.may(CHANGE_BRAND) and not Brand.load().name
    return confirm(request, _("Make a set-up link"), back=tenant, template="customer/staff/make.html", **shown)


@staff_view()
def renew(request: HttpRequest, pk: int) -> HttpResponse:
    actor, link = _actor(request), get_object_or_404(SetupLink, pk=pk)
    form = RenewForm(request.POST if request.method == "POST" else None, initial={"by_mail": bool(link.mailed_at)})
    if form.is_valid():
        with reporting_errors(request):
            return _show_once(request, links.renew(link, actor, by_mail=form.cleaned_data["by_mail"]))
        return redirect(link)
    text = _("You get a new link and a new code. The old ones stop working, and what the customer has done is kept.")
    title = _("Renew the set-up link")
    return confirm(request, title, back=link, submit=title, text=text, form=form if entry.can_mail_code(link) else None)


@staff_view()
def remind(request: HttpRequest, pk: int) -> HttpResponse:
    actor, link = _actor(request), get_object_or_404(SetupLink, pk=pk)
    if request.method == "POST":
        done = _("A new link is being mailed. It replaces the old one, and the code stays the same.")
        with reporting_errors(request, done):
            links.remind(link, actor)
    return redirect(link)


@staff_view()
def add_code(request: HttpRequest, pk: int) -> HttpResponse:
    actor, link = _actor(request), get_object_or_404(SetupLink, pk=pk)
    if request.method == "POST":
        with reporting_errors(request):
            return _show_once(request, links.Invitation(link, "", links.add_code(link, actor)), code_only=True)
    return redirect(link)


@staff_view()
def revoke(request: HttpRequest, pk: int) -> HttpResponse:
    actor, link = _actor(request), get_object_or_404(SetupLink, pk=pk)
    if request.method == "POST":
        with reporting_errors(request, _("The set-up link is revoked.")):
            links.revoke(link, actor)
        return redirect(link)
    text = _("The link stops working at once, also where it is open, and unfinished uploads end.")
    title = _("Revoke the set-up link")
    return confirm(request, title, back=link, submit=title, text=text, danger=True)


@staff_view(*links.BATCH_PERMISSIONS)
def invite_batch(request: HttpRequest, pk: int) -> HttpResponse:
    batch, title = get_object_or_404(Batch, pk=pk), _("Invite the customers")
    form = TermsForm(request.POST or None, initial={"by_mail": True})
    if form.is_valid():
        invitations = links.invite_batch(batch, Actor.of(request), **form.terms())
        context = {"title": title, "batch": batch, "invitations": invitations, "left": links.uninvited(batch).count()}
        return render(request, "customer/staff/invited.html", context)
    text = _(
        "Each row that needs values or an agent from its customer, and has no link yet, gets a set-up link. "
        "Those that are not mailed are shown once, on the next page. Rows: %(count)s."
    ) % {"count": links.uninvited(batch).count()}
    return confirm(request, title, back=batch, submit=_("Make the links"), form=form, text=text)


@staff_view(CHANGE_BRAND)
def brand(request: HttpRequest) -> HttpResponse:
    stored = Brand.load()
    form = BrandForm(
        request.POST or None, request.FILES or None, initial={"name": stored.name, "colour": stored.colour}
    )
    if not stored.logo_type:
        del form.fields["remove_logo"]
    if form.is_valid():
        data = form.cleaned_data
        logo = data["logo"].read() if data["logo"] else b"" if data.get("remove_logo") else None
        try:
            branding.save(data["name"], data["colour"], logo, Actor.of(request))
            messages.success(request, _("The look of the set-up page is saved."))
            return redirect("customer:brand")
        except ServiceError as error:
            form.add_error(None, str(error))
    context = {"title": _("Set-up page"), "form": form, "brand": stored, "preview": credentials.PATH}
    return render(request, "customer/staff/brand.html", context)
