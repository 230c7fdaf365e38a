"""What a session has proved and since when, and the audit events of signing in."""

import time
from typing import Any

from allauth.account import signals as account
from allauth.mfa import signals as mfa
from django.contrib.auth import SESSION_KEY, signals
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.dispatch import receiver
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from portal.access import usernames
from portal.audit import trail
from portal.audit.models import Via

SIGNED_IN = trail.action("session.signed_in", _("Signed in"))
SIGNED_OUT = trail.action("session.signed_out", _("Signed out"))
WRONG_PASSWORD = trail.action("session.wrong_password", _("Gave a wrong password"))
WRONG_CODE = trail.action("session.wrong_code", _("Gave a wrong code"))
RECOVERY_CODE_USED = trail.action("session.recovery_code_used", _("Used a recovery code"))
PASSWORD_CHANGED = trail.action("account.password_changed", _("Changed their password"))
TOTP_ADDED = trail.action("account.totp_added", _("Added an authenticator app"))
TOTP_REMOVED = trail.action("account.totp_removed", _("Removed their authenticator app"))
CODES_RENEWED = trail.action("account.codes_renewed", _("Made new recovery codes"))


def age(request: HttpRequest) -> float:
    return time.time() - float(request.session.get("signed_in_at", 0))


def passed_second_factor(request: HttpRequest) -> bool:
    return bool(request.session.get("second_factor_of") == request.user.pk)


def note_second_factor(request: HttpRequest, user_id: int | None) -> None:
    request.session["second_factor_of"] = user_id


def end_all(user: User) -> None:
    theirs = [row.pk for row in Session.objects.all() if row.get_decoded().get(SESSION_KEY) == str(user.pk)]
    Session.objects.filter(pk__in=theirs).delete()


def _record(request: HttpRequest, user: User | None, action: trail.Action) -> None:
    name = user.username if user else ""
    trail.record(trail.Actor(Via.BROWSER, user, name, request.META.get("REMOTE_ADDR", "")), action)


@receiver(signals.user_logged_in)
def start_the_clock(request: HttpRequest, **kwargs: Any) -> None:
    request.session["signed_in_at"] = time.time()


@receiver(signals.user_login_failed)
def note_wrong_password(request: HttpRequest, credentials: dict[str, str], **kwargs: Any) -> None:
    # An unknown name is not kept: it is often a password, typed in the wrong box.
    _record(request, usernames.find(credentials.get("username", "")), WRONG_PASSWORD)


@receiver(mfa.authenticator_used)
def note_code(request: HttpRequest, user: User, authenticator: Any, **kwargs: Any) -> None:
    note_second_factor(request, user.pk)
    if authenticator.type == "recovery_codes":
        _record(request, user, RECOVERY_CODE_USED)


@receiver([mfa.authenticator_added, mfa.authenticator_removed])
def note_app(signal: Any, request: HttpRequest, user: User, authenticator: Any, **kwargs: Any) -> None:
    if authenticator.type == "totp":
        added = signal is mfa.authenticator_added
        note_second_factor(request, user.pk if added else None)
        _record(request, user, TOTP_ADDED if added else TOTP_REMOVED)


PLAIN_EVENTS = {
    account.user_logged_in: SIGNED_IN,
    signals.user_logged_out: SIGNED_OUT,
    account.password_changed: PASSWORD_CHANGED,
    mfa.authentication_failed: WRONG_CODE,
    mfa.authenticator_reset: CODES_RENEWED,
}


@receiver(list(PLAIN_EVENTS))
def note(signal: Any, request: HttpRequest, user: User | None, **kwargs: Any) -> None:
    _record(request, user, PLAIN_EVENTS[signal])
