"""Changes to who may do what. Each commits together with its audit event."""

import secrets

from allauth.mfa.models import Authenticator
from django.contrib.auth.models import Group, User
from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils.translation import gettext_lazy as _

from portal.access import groups, sessions
from portal.audit import trail
from portal.core.phrases import Refused

ADDED = trail.action("person.added", _("Added a person"))
CHANGED = trail.action("person.changed", _("Changed a person's groups or details"))
PASSWORD_SET = trail.action("person.password_set", _("Set a person's password"))
TOTP_RESET = trail.action("person.totp_reset", _("Reset a person's authenticator app"))
GROUP_SAVED = trail.action("group.saved", _("Changed a group's permissions"))
GROUP_DELETED = trail.action("group.deleted", _("Deleted a group"))
DETAILS = ("first_name", "last_name", "email", "is_active")


def named(username: str) -> User:
    if user := User.objects.filter(username=username).first():
        return user
    raise Refused(_("Nobody has the username “%(name)s”. Check it on the People page."), name=username)


def group_names(user: User) -> set[str]:
    return {group.name for group in user.groups.all()} | ({groups.ADMINISTRATOR} if user.is_superuser else set())


def _difference(before: set[str], after: set[str]) -> dict[str, str]:
    changes = {"granted": after - before, "revoked": before - after}
    return {word: ", ".join(sorted(names)) for word, names in changes.items() if names}


@transaction.atomic
def save(user: User, memberships: list[Group], actor: trail.Actor) -> None:
    stored = User.objects.select_for_update().filter(pk=user.pk).first()
    before, after = group_names(stored) if stored else set(), {group.name for group in memberships}
    # This is also what keeps the last administrator.
    if user == actor.user and not (user.is_active and groups.ADMINISTRATOR in after):
        raise Refused(_("You cannot take away your own access. Ask another administrator."))
    user.is_staff, user.is_superuser = True, user.is_superuser and groups.ADMINISTRATOR in after
    user.save(update_fields=[*DETAILS, "is_staff", "is_superuser"] if stored else None)
    user.groups.set(memberships)
    edited = {name: getattr(user, name) for name in DETAILS if stored and getattr(user, name) != getattr(stored, name)}
    if not stored or edited or before != after:
        trail.record(actor, CHANGED if stored else ADDED, target=user, **_difference(before, after), **edited)
    if not user.is_active:
        sessions.end_all(user)


def new_password() -> str:
    return secrets.token_urlsafe(15)


def add_administrator(username: str, password: str, actor: trail.Actor) -> None:
    user = User(username=username, is_superuser=True)
    user.set_password(password)
    try:
        user.full_clean()
    except ValidationError as error:
        raise Refused("%(why)s", why=" ".join(error.messages)) from None
    save(user, [Group.objects.get(name=groups.ADMINISTRATOR)], actor)


@transaction.atomic
def set_password(user: User, password: str, actor: trail.Actor) -> None:
    """Django ends the sessions that were opened with the old one."""
    user.set_password(password)
    user.save(update_fields=["password"])
    trail.record(actor, PASSWORD_SET, target=user)


@transaction.atomic
def reset_totp(user: User, actor: trail.Actor) -> None:
    if not Authenticator.objects.filter(user=user).delete()[0]:
        raise Refused(_("%(name)s has no authenticator app, so there is nothing to reset."), name=user.username)
    sessions.end_all(user)
    trail.record(actor, TOTP_RESET, target=user)


def _refuse_ready(group: Group) -> None:
    if group.name in groups.READY:
        raise Refused(_("The four ready groups cannot be changed. Add a group of your own."))


@transaction.atomic
def save_group(group: Group, name: str, permissions: set[str], actor: trail.Actor) -> None:
    _refuse_ready(group)
    before = groups.held_by(group) & groups.LABELS.keys() if group.pk else set()
    renamed = {"was": group.name} if group.pk and group.name != name else {}
    group.name = name
    group.save()
    groups.grant(group, permissions)
    trail.record(actor, GROUP_SAVED, target=name, **_difference(before, permissions), **renamed)


@transaction.atomic
def delete_group(group: Group, actor: trail.Actor) -> None:
    _refuse_ready(group)
    members = ", ".join(sorted(group.user_set.values_list("username", flat=True)))
    trail.record(actor, GROUP_DELETED, target=group, members=members)
    group.delete()
