"""What a session has proved and since when, and the audit events of signing in."""

import time
from contextlib import suppress
from typing import Any

from allauth.account import signals as account
from allauth.mfa import signals as mfa
from django.conf import settings
from django.contrib import auth
from django.contrib.auth import SESSION_KEY, signals
from django.contrib.auth.models import User
from django.contrib.sessions.backends.base import UpdateError
from django.contrib.sessions.models import Session
from django.dispatch import receiver
from django.http import HttpRequest

from portal.accounts import invitations, usernames
from portal.accounts.models import Preference
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.audit.models import Via

# How a session was opened, if not by a password.
SSO, INVITATION = "sso", "invitation"
# The session key for the digest of the invitation link that the browser last opened.
OPENED_LINK = "opened_link"
ACTIVITY_STEP_SECONDS = 60


def begin(request: HttpRequest, user: User, method: str) -> None:
    """Sign in without allauth's password and code steps. Nothing of the browser's earlier session is kept."""
    request.session.flush()
    auth.login(request, user)
    request.session.set_expiry(0)
    request.session.update({"method": method, "issuer": settings.SSO_ISSUER})
    trail.record(actor(request, user), AuditAction.SESSION_SIGNED_IN, signed_in_by=method)


def by_sso(request: HttpRequest) -> bool:
    return bool(request.session.get("method") == SSO)


def is_still_allowed(request: Any) -> bool:
    """Whether the settings would still let this session be opened the way it was."""
    if by_sso(request):
        return bool(request.session.get("issuer") == settings.SSO_ISSUER)
    return usernames.may_use_password(request.user)


def idle_for(request: HttpRequest) -> float:
    return time.time() - float(request.session.get("active_at", time.time()))


def note_activity(request: HttpRequest) -> None:
    """Restart the idle time, with at most one write a minute."""
    if "active_at" not in request.session or idle_for(request) >= ACTIVITY_STEP_SECONDS:
        request.session["active_at"] = time.time()
        # Saved now: at the end of a long upload, this copy would overwrite what other tabs have stored since.
        with suppress(UpdateError):
            request.session.save()
        request.session.modified = False


def age(request: HttpRequest) -> float:
    return time.time() - float(request.session.get("signed_in_at", 0))


def passed_second_factor(request: HttpRequest) -> bool:
    return bool(request.session.get("second_factor_of") == request.user.pk)


def note_second_factor(request: HttpRequest, user_id: int | None) -> None:
    request.session["second_factor_of"] = user_id


def may_set_up_app(request: Any) -> bool:
    """A password alone is not enough, unless it stands for an invitation: see `people.set_password`."""
    if (
        not settings.REQUIRE_TOTP
        or by_sso(request)
        or passed_second_factor(request)
        or "removed_app" in request.session
    ):
        return True
    return invitations.pending().filter(user=request.user, digest__in=["", opened_link(request)]).exists()


def opened_link(request: HttpRequest) -> str:
    return str(request.session.get(OPENED_LINK, ""))


def end_all(user: User) -> None:
    keys = [row.pk for row in Session.objects.all() if row.get_decoded().get(SESSION_KEY) == str(user.pk)]
    Session.objects.filter(pk__in=keys).delete()


def actor(request: HttpRequest, user: User | None) -> trail.Actor:
    """The actor for someone who may not be signed in yet."""
    return trail.Actor(Via.BROWSER, user, user.username if user else "", request.META.get("REMOTE_ADDR", ""))


def _record(request: HttpRequest, user: User | None, action: AuditAction) -> None:
    trail.record(actor(request, user), action)


@receiver(signals.user_logged_in)
def note_sign_in_time(request: HttpRequest, **kwargs: Any) -> None:
    request.session["signed_in_at"] = request.session["active_at"] = time.time()


@receiver(signals.user_logged_in)
def note_language(request: HttpRequest, user: User, **kwargs: Any) -> None:
    if language := getattr(request, "LANGUAGE_CODE", None):
        Preference.objects.update_or_create({"language": language}, user=user)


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
        if not added:
            request.session["removed_app"] = True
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
