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

from portal.accounts import usernames
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.audit.models import Via


def age(request: HttpRequest) -> float:
    return time.time() - float(request.session.get("signed_in_at", 0))


def passed_second_factor(request: HttpRequest) -> bool:
    return bool(request.session.get("second_factor_of") == request.user.pk)


def note_second_factor(request: HttpRequest, user_id: int | None) -> None:
    request.session["second_factor_of"] = user_id


def end_all(user: User) -> None:
    keys = [row.pk for row in Session.objects.all() if row.get_decoded().get(SESSION_KEY) == str(user.pk)]
    Session.objects.filter(pk__in=keys).delete()


def _record(request: HttpRequest, user: User | None, action: AuditAction) -> None:
    name = user.username if user else ""
    trail.record(trail.Actor(Via.BROWSER, user, name, request.META.get("REMOTE_ADDR", "")), action)


@receiver(signals.user_logged_in)
def note_sign_in_time(request: HttpRequest, **kwargs: Any) -> None:
    request.session["signed_in_at"] = time.time()


@receiver(signals.user_login_failed)
def note_wrong_password(request: HttpRequest, credentials: dict[str, str], **kwargs: Any) -> None:
    # An unknown name is not kept: it is often a password, typed in the wrong box.
    _record(request, usernames.find(credentials.get("username", "")), AuditAction.SESSION_WRONG_PASSWORD)


@receiver(mfa.authenticator_used)
def note_code(request: HttpRequest, user: User, authenticator: Any, **kwargs: Any) -> None:
    note_second_factor(request, user.pk)
    if authenticator.type == "recovery_codes":
        _record(request, user, AuditAction.SESSION_RECOVERY_CODE_USED)


@receiver([mfa.authenticator_added, mfa.authenticator_removed])
def note_app(signal: Any, request: HttpRequest, user: User, authenticator: Any, **kwargs: Any) -> None:
    if authenticator.type == "totp":
        added = signal is mfa.authenticator_added
        note_second_factor(request, user.pk if added else None)
        _record(request, user, AuditAction.ACCOUNT_TOTP_ADDED if added else AuditAction.ACCOUNT_TOTP_REMOVED)


PLAIN_EVENTS = {
    account.user_logged_in: AuditAction.SESSION_SIGNED_IN,
    signals.user_logged_out: AuditAction.SESSION_SIGNED_OUT,
    account.password_changed: AuditAction.ACCOUNT_PASSWORD_CHANGED,
    mfa.authentication_failed: AuditAction.SESSION_WRONG_CODE,
    mfa.authenticator_reset: AuditAction.ACCOUNT_CODES_RENEWED,
}


@receiver(list(PLAIN_EVENTS))
def note(signal: Any, request: HttpRequest, user: User | None, **kwargs: Any) -> None:
    _record(request, user, PLAIN_EVENTS[signal])
