"""allauth's pages, with forms that match the rest of the portal."""

from collections.abc import Callable
from typing import Any

from allauth.account import views as account
from allauth.mfa.base import views as mfa
from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.cache import never_cache

from portal.accounts.forms import MaxLengthMixin
from portal.accounts.mfa_views import SetUpApp
from portal.audit import trail
from portal.audit.actions import AuditAction


class PortalFormMixin(MaxLengthMixin):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name, field in self.fields.items():
            field.widget.attrs.pop("placeholder", None)
            # The current password's help is a link to a reset by e-mail, which the portal does not have.
            field.help_text = field.help_text if name == "password1" else ""
            field.widget.attrs["autocapitalize"] = "none"
        if "code" in self.fields:
            # A wrong code is of no use the second time, so the box comes back empty.
            self.fields["code"].widget = forms.PasswordInput({"type": "text", "autocomplete": "one-time-code"})
        next(iter(self.fields.values())).widget.attrs["autofocus"] = True


def _with_portal_form(view: Any, **options: Any) -> Callable[..., HttpResponse]:
    form = type(view.form_class.__name__, (PortalFormMixin, view.form_class), {})
    return never_cache(view.as_view(form_class=form, **options))


class EnterCode(mfa.AuthenticateView):
    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        # A post with no code is the Cancel button. allauth would take it for a security key.
        cancelled = request.method == "POST" and "code" not in request.POST
        response = redirect("account_login") if cancelled else super().dispatch(request, *args, **kwargs)
        if response.get("Location") == reverse("account_login") and not request.user.is_authenticated:
            # Forget the half-made sign-in, or the first page would lead back here, even if the app has been reset.
            request.session.flush()
        return response


class ChangePassword(account.PasswordChangeView):
    def form_invalid(self, form: Any) -> Any:
        if form.has_error("oldpassword", "enter_current_password"):
            trail.record(trail.Actor.of(self.request), AuditAction.SESSION_WRONG_PASSWORD)
        return super().form_invalid(form)


sign_in = _with_portal_form(account.LoginView)
enter_code = _with_portal_form(EnterCode)
confirm_password = _with_portal_form(account.ReauthenticateView)
change_password = _with_portal_form(ChangePassword, success_url="/admin/account/")
set_up_app = _with_portal_form(SetUpApp)


def too_many(request: HttpRequest) -> HttpResponse:
    return render(request, "accounts/too_many.html", status=429)
