"""A person's own authenticator app and recovery codes: allauth's pages, made safe for a second click or tab."""

import time
from typing import Any

from allauth.mfa.recovery_codes import views as codes
from allauth.mfa.recovery_codes.internal.flows import view_recovery_codes
from allauth.mfa.totp import views as totp
from allauth.mfa.totp.internal.auth import SECRET_SESSION_KEY
from allauth.mfa.utils import is_mfa_enabled
from django.contrib.auth.models import User
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from portal.accounts import sessions

NEW_CODES = "/admin/account/codes/?new"
REPEAT_SECONDS = 60


def _lock_person(request: HttpRequest) -> None:
    User.objects.select_for_update(no_key=True).filter(username=request.user.get_username()).get()


class SetUpApp(totp.ActivateTOTPView):
    @transaction.atomic
    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        _lock_person(request)
        if is_mfa_enabled(request.user):
            # allauth would offer to remove the app that has just been added.
            return redirect(NEW_CODES if request.method == "POST" else "mfa_index")
        return super().dispatch(request, *args, **kwargs)

    def get_form(self, form_class: Any = None) -> Any:
        """allauth makes a new key at each load of the page, though the last one may have been scanned."""
        shown = self.request.session.get(SECRET_SESSION_KEY)
        form = super().get_form(form_class)
        form.secret = self.request.session[SECRET_SESSION_KEY] = shown or form.secret
        return form

    def form_valid(self, form: Any) -> Any:
        super().form_valid(form)
        # Saved together with the app: a request that found the app and no proof of it would end the session.
        sessions.note_second_factor(self.request, self.request.user.pk)
        self.request.session.save()
        return redirect(NEW_CODES)


@transaction.atomic
def remove_app(request: HttpRequest) -> HttpResponse:
    _lock_person(request)
    return totp.deactivate_totp(request) if is_mfa_enabled(request.user) else redirect("mfa_index")


renew_recovery_codes = codes.GenerateRecoveryCodesView.as_view(success_url=NEW_CODES)


def show_recovery_codes(request: HttpRequest) -> HttpResponse:
    """Show the codes once, and again for a minute at the address to which making them leads.

    A double click asks for that address twice, and the browser displays only the second answer.
    """
    stored, first_view = view_recovery_codes(request)
    if not stored:
        return redirect("mfa_index")
    repeated = "new" in request.GET and time.time() - stored.instance.data["viewed_at"] < REPEAT_SECONDS
    unused = stored.get_unused_codes() if first_view or repeated else []
    return render(request, "mfa/recovery_codes/index.html", {"codes": unused})
