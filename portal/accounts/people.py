"""Changes to who may do what. Each commits together with its audit event.

A `version` argument is the one that the page showed: a change made since then stops this one. Commands pass none.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from typing import Any

from allauth.mfa.models import Authenticator
from allauth.mfa.utils import is_mfa_enabled
from django.contrib.auth.models import Group, User
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils.translation import get_language
from django.utils.translation import gettext_lazy as _

from portal.accounts import groups, handover, invitations, sessions, usernames
from portal.accounts.locking import lock_access
from portal.accounts.models import Identity, Invitation
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.audit.models import Via
from portal.core.errors import ServiceError, require
from portal.core.messages import Message
from portal.jobs.queueing import enqueue

DETAILS = ("first_name", "last_name", "email", "is_active")
USERNAME_IN_USE = Message(
    "username_in_use", _("A person with this username already exists. Look for them under People, or choose another.")
)
GROUP_NAME_IN_USE = Message("group_name_in_use", _("Another group has this name. Choose a different one."))


def get_by_username(username: str) -> User:
    if user := usernames.find(username):
        return user
    raise ServiceError(
        "person_not_found", _("Nobody has the username “%(name)s”. Check it on the People page."), name=username
    )


def group_names(user: User) -> set[str]:
    return {group.name for group in user.groups.all()} | ({groups.ADMINISTRATOR} if user.is_superuser else set())


def member_names(group: Group) -> str:
    return ", ".join(sorted(group.user_set.values_list("username", flat=True)))


def person_version(user: User) -> str:
    return _digest([getattr(user, name) for name in DETAILS], sorted(group_names(user)))


def app_version(user: User) -> str:
    return _digest(list(Authenticator.objects.filter(user=user, type="totp").values_list("created_at")))


def identity_version(user: User) -> str:
    return _digest(list(Identity.objects.filter(user=user).values_list("pk")))


def group_version(group: Group) -> str:
    return _digest(group.name, sorted(groups.held_by(group)), member_names(group))


def _digest(*facts: object) -> str:
    return sha256(repr(facts).encode()).hexdigest()[:16]


def _require_unchanged(version: str | None, current: str) -> None:
    if version not in (None, current):
        raise ServiceError(
            "access_changed_meanwhile",
            _(
                "Nothing was saved, because this was changed after you opened the page. "
                "Check how it stands now, then try again."
            ),
        )


def _lock_access(actor: trail.Actor, permission: str = groups.MANAGE_PEOPLE) -> None:
    """Check the permission, wait for any other change to people or groups, and check that it left the permission."""
    actor.require(permission)
    lock_access()
    if actor.user and not User.objects.get(pk=actor.user.pk).has_perm(permission):
        raise ServiceError(
            "access_taken_away", _("Nothing was saved, because another administrator has just taken away your access.")
        )


def _require_someone_else(user: User, actor: trail.Actor) -> None:
    if user == actor.user:
        raise ServiceError("own_sign_in", _("Change your own password or app on your account page."))


@contextmanager
def _refusing_invalid() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise ServiceError(
            "access_invalid", _("Nothing was saved. %(errors)s"), errors=" ".join(error.messages)
        ) from None


def _difference(before: set[str], after: set[str]) -> dict[str, str]:
    changes = {"granted": after - before, "revoked": before - after}
    return {word: ", ".join(sorted(names)) for word, names in changes.items() if names}


@transaction.atomic
def save(
    user: User, memberships: list[Group], actor: trail.Actor, *, version: str | None = None, heir: User | None = None
) -> None:
    """Add a person, or change their details and groups. If this deactivates them, their work goes to `heir`."""
    _lock_access(actor)
    handover.access_changing.send(User)
    stored = User.objects.filter(pk=user.pk).first()
    with _refusing_invalid():
        user.clean_fields(exclude=["username", "password"] if stored else None)
    before, after = group_names(stored) if stored else set(), {group.name for group in memberships}
    edited = {name: getattr(user, name) for name in DETAILS if stored and getattr(user, name) != getattr(stored, name)}
    changes = _difference(before, after) | edited
    if stored and changes:
        _require_unchanged(version, person_version(stored))
    if not stored and usernames.spellings(user.username):
        raise ServiceError.because(USERNAME_IN_USE)
    require(Group.objects.filter(pk__in=[group.pk for group in memberships]).count() == len(memberships))
    # This is also what keeps the last administrator.
    if user == actor.user and not (user.is_active and groups.ADMINISTRATOR in after):
        raise ServiceError("own_access", _("You cannot take away your own access. Ask another administrator."))
    user.is_staff, user.is_superuser = True, user.is_superuser and groups.ADMINISTRATOR in after
    user.save(update_fields=[*DETAILS, "is_staff", "is_superuser"] if stored else None)
    user.groups.set(memberships)
    if changes or not stored:
        trail.record(actor, AuditAction.PERSON_CHANGED if stored else AuditAction.PERSON_ADDED, target=user, **changes)
    if not user.is_active:
        sessions.end_all(user)
        Invitation.objects.filter(user=user).delete()
    if not (user.is_active and groups.ADMINISTRATOR in after):
        # They have seen these links, and could sign in with them as someone else.
        Invitation.objects.filter(made_by=user).delete()
    if stored and stored.is_active and not user.is_active:
        require(not heir or User.objects.filter(pk=heir.pk, is_active=True).exists())
        for work in handover.registered:
            work.hand_over(user, heir, actor)


@transaction.atomic
def add(user: User, memberships: list[Group], actor: trail.Actor, *, by_mail: bool = False) -> str:
    """Add a person and invite them."""
    save(user, memberships, actor)
    return invite(user, actor, by_mail=by_mail)


@transaction.atomic
def invite(user: User, actor: trail.Actor, *, by_mail: bool = False) -> str:
    """Make a link in place of the person's last one, and return its token. How they sign in now still works."""
    _lock_access(actor)
    _require_someone_else(user, actor)
    if not User.objects.filter(pk=user.pk, is_active=True, is_staff=True).exists():
        raise ServiceError(
            "person_deactivated",
            _("%(name)s is deactivated. Tick “May sign in” on their page first."),
            name=user.username,
        )
    if by_mail and not user.email:
        raise ServiceError("invitation_no_address", _("To send the link by e-mail, give the person's address."))
    invitation, token = invitations.create(user, actor)
    if by_mail:
        enqueue(invitations.MAIL_INVITATION, invitation, actor, secret=token, language=get_language())
    return token


@transaction.atomic
def unbind(user: User, actor: trail.Actor, *, version: str | None = None) -> None:
    """Forget the person's company account, and end their sessions."""
    _lock_access(actor)
    _require_someone_else(user, actor)
    _require_unchanged(version, identity_version(user))
    require(Identity.objects.filter(user=user).delete()[0])
    sessions.end_all(user)
    trail.record(actor, AuditAction.PERSON_SSO_UNBOUND, target=user)


def new_password() -> str:
    return secrets.token_urlsafe(15)


@transaction.atomic
def add_administrator(username: str, password: str, actor: trail.Actor) -> None:
    """Add an administrator, whose generated password stands for an invitation."""
    user = User(username=User.normalize_username(username), is_superuser=True)
    user.set_password(password)
    save(user, [Group.objects.get(name=groups.ADMINISTRATOR)], actor)
    invitations.replace(user, "", actor)


@transaction.atomic
def set_password(user: User, password: str, actor: trail.Actor) -> None:
    """Set someone else's password. Django ends the sessions that were opened with the old one.

    One that a command has generated stands for an invitation: until that expires, it can set up an app once.
    """
    _lock_access(actor)
    _require_someone_else(user, actor)
    with _refusing_invalid():
        validate_password(password, user)
    user.set_password(password)
    user.save(update_fields=["password"])
    Invitation.objects.filter(user=user).delete()
    if actor.via == Via.COMMAND and not is_mfa_enabled(user):
        invitations.replace(user, "", actor)
    trail.record(actor, AuditAction.PERSON_PASSWORD_SET, target=user)


@transaction.atomic
def reset_totp(user: User, actor: trail.Actor, *, version: str | None = None) -> str:
    """Forget the person's app. Return the token of the invitation link in which they set up another."""
    _lock_access(actor)
    _require_someone_else(user, actor)
    authenticators = Authenticator.objects.filter(user=user)
    if not authenticators.exists():
        raise ServiceError(
            "no_authenticator",
            _("%(name)s has no authenticator app, so there is nothing to reset."),
            name=user.username,
        )
    _require_unchanged(version, app_version(user))
    authenticators.delete()
    sessions.end_all(user)
    trail.record(actor, AuditAction.PERSON_TOTP_RESET, target=user)
    return invite(user, actor)


def _editable(group: Group) -> Group:
    """The group as it is stored now. Refuse one that is gone or may not be changed."""
    if not (stored := groups.with_permissions().filter(pk=group.pk).first()):
        raise ServiceError("group_deleted", _("This group has been deleted."))
    if stored.name in groups.READY:
        raise ServiceError("group_read_only", _("The four ready groups cannot be changed. Add a group of your own."))
    return stored


@transaction.atomic
def save_group(
    group: Group, name: str, permissions: set[str], actor: trail.Actor, *, version: str | None = None
) -> None:
    """Add or change a group. It also gets the permissions that the chosen ones need."""
    _lock_access(actor, groups.MANAGE_GROUPS)
    handover.access_changing.send(Group)
    require(permissions <= groups.LABELS.keys())
    stored = _editable(group) if group.pk else None
    before = groups.held_by(stored) if stored else set()
    changes = _difference(before & groups.LABELS.keys(), groups.with_prerequisites(permissions) & groups.LABELS.keys())
    if stored:
        changes |= {"was": stored.name} if stored.name != name else {}
        if not changes:
            return
        _require_unchanged(version, group_version(stored))
    if groups.name_in_use(name, besides=group):
        raise ServiceError.because(GROUP_NAME_IN_USE)
    group.name = name
    with _refusing_invalid():
        group.clean_fields()
    group.save()
    groups.grant(group, permissions)
    trail.record(actor, AuditAction.GROUP_SAVED, target=name, **changes)


@transaction.atomic
def delete_group(group: Group, actor: trail.Actor, *, version: str | None = None) -> None:
    _lock_access(actor, groups.MANAGE_GROUPS)
    handover.access_changing.send(Group)
    group = _editable(group)
    _require_unchanged(version, group_version(group))
    trail.record(actor, AuditAction.GROUP_DELETED, target=group, members=member_names(group))
    group.delete()


def update_groups(apps: Any = None, **kwargs: Any) -> None:
    """After every `migrate`: reset the ready groups, and give the others whatever their permissions need."""
    if apps is not None and "group" not in apps.all_models["auth"]:
        return
    for name, (_label, _description, permissions) in groups.READY.items():
        groups.grant(Group.objects.get_or_create(name=name)[0], permissions)
    for group in groups.with_permissions().exclude(name__in=groups.READY):
        held = groups.held_by(group)
        with transaction.atomic():
            groups.grant(group, held)
            if missing := (groups.with_prerequisites(held) - held) & groups.LABELS.keys():
                trail.record(trail.Actor.system(), AuditAction.GROUP_SAVED, target=group, **_difference(set(), missing))
