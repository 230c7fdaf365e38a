from django import forms
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.http import content_disposition_header
from django.utils.translation import gettext_lazy as _

from onboarding.platform_check import checking
from onboarding.platform_check.points import RELIED_ON
from portal.accounts.groups import CHECK_PLATFORM
from portal.audit.trail import Actor
from portal.core.errors import ServiceError
from portal.ui.forms import NameField
from portal.ui.views import confirm, staff_view


class TestTenantForm(forms.Form):
    external_id = NameField(label=_("The test tenant's external_id"), max_length=255)


@staff_view(CHECK_PLATFORM)
def show(request: HttpRequest) -> HttpResponse:
    job, findings = checking.latest(), checking.findings()
    context = {
        "title": _("Platform check"),
        "job": job,
        "leftovers": job and checking.describe_leftovers(job),
        "findings": findings,
        "relied_on": RELIED_ON,
        "found_at": next((finding.found_at for _statement, finding in findings if finding), None),
        "has_report": checking.report() is not None,
    }
    return render(request, "platform_check/findings.html", context)


@staff_view(CHECK_PLATFORM)
def start(request: HttpRequest) -> HttpResponse:
    """Asks for the test tenant's id, and then for a confirmation that shows its name."""
    form, tenant = TestTenantForm(request.POST or None), None
    if form.is_valid():
        try:
            tenant = checking.find_test_tenant(form.cleaned_data["external_id"])
            if request.POST.get("shown") == str(tenant.pk):
                checking.request_check(tenant, Actor.of(request))
                return redirect("platform_check:show")
        except ServiceError as reason:
            tenant = None
            form.add_error("external_id", str(reason))
    return confirm(
        request,
        _("Run the platform check"),
        back="platform_check:show",
        submit=_("Run the check") if tenant else _("Continue"),
        form=None if tenant else form,
        template="platform_check/start.html",
        tenant=tenant,
        steps=checking.WHAT_IT_DOES,
    )


@staff_view(CHECK_PLATFORM)
def download_report(request: HttpRequest) -> HttpResponse:
    if (text := checking.report()) is None:
        raise Http404
    headers = {"Content-Disposition": content_disposition_header(True, "platform-check.txt")}
    return HttpResponse(text, "text/plain; charset=utf-8", headers=headers)
