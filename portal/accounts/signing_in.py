"""allauth's pages, with forms that match the rest of the portal."""

from collections.abc import Callable
from typing import Any

from allauth.account import views as account
from allauth.account.stages import LoginStageController
from allauth.mfa.base import views as mfa
from allauth.mfa.stages import AuthenticateStage
from allauth.mfa.utils import is_mfa_enabled
from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache

from portal.accounts.forms import Bounded
from portal.accounts.own_app import SetUpApp
from portal.audit import trail
from portal.audit.actions import AuditAction


class Tidied(Bounded):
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


def _with_tidy_form(view: Any, **options: Any) -> Callable[..., HttpResponse]:
    form = type(view.form_class.__name__, (Tidied, view.form_class), {})
    return never_cache(view.as_view(form_class=form, **options))


class EnterCode(mfa.AuthenticateView):
    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        # Such a post is the Cancel button. allauth would take it for a security key.
        if request.method == "POST" and "code" not in request.POST:
            if not request.user.is_authenticated:
                request.session.flush()
            return redirect("account_login")
        pending = LoginStageController.enter(request, AuthenticateStage.key)
        if pending and not is_mfa_enabled(pending.login.user):
            # The app was reset meanwhile. allauth would send them back and forth between the two pages.
            request.session.flush()
        return super().dispatch(request, *args, **kwargs)


class ChangePassword(account.PasswordChangeView):
    def form_invalid(self, form: Any) -> Any:
        if form.has_error("oldpassword", "enter_current_password"):
            trail.record(trail.Actor.of(self.request), AuditAction.SESSION_WRONG_PASSWORD)
        return super().form_invalid(form)


sign_in = _with_tidy_form(account.LoginView)
enter_code = _with_tidy_form(EnterCode)
confirm_password = _with_tidy_form(account.ReauthenticateView)
change_password = _with_tidy_form(ChangePassword, success_url="/admin/account/")
set_up_app = _with_tidy_form(SetUpApp)


def too_many(request: HttpRequest) -> HttpResponse:
    return render(request, "access/too_many.html", status=429)
