"""Makes and revokes API keys, and says what each may do."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from django.contrib.auth.models import Group, Permission
from django.db import IntegrityError, connection, transaction
from django.db.models.signals import m2m_changed, post_delete
from django.dispatch import receiver
from django.utils import timezone
from django.utils.crypto import get_random_string
from django.utils.translation import gettext_lazy as _

from onboarding.services.permissions import ONBOARD, VIEW_TENANT
from onboarding.services.proposals import PROPOSE
from onboarding.services.validation import name_error
from portal.accounts import groups
from portal.api.models import ApiKey, KeyStatus
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.audit.models import Via
from portal.core.errors import ServiceError, require
from portal.core.prepared import prepared
from portal.core.text import tidy
from portal.crypto.keys import fingerprint
from portal.customer import links
from portal.customer.models import SetupLink
from portal.jobs import restore_guard

PREFIX = "hp_"
DEFAULT_DAYS, MAX_DAYS = 365, 730
MAX_NAME_LENGTH = 60


def make(name: str, group: Group, actor: trail.Actor, *, days: int = DEFAULT_DAYS, proposes: bool = False) -> str:
    """Store a new key's digest, and return the key, which cannot be had again."""
    actor.require(groups.MANAGE_API_KEYS)
    if name_error(name := tidy(name), MAX_NAME_LENGTH):
        raise ServiceError("api_key_name_invalid", _("A key's name has from 1 to 60 characters. Enter another."))
    if not 1 <= days <= MAX_DAYS:
        raise ServiceError("api_key_days_invalid", _("A key lasts from 1 to 730 days. Enter a number in between."))
    if proposes and ONBOARD not in groups.held_by(group):
        raise ServiceError(
            "api_key_cannot_propose", _("This group may not onboard tenants, so it cannot propose any. Choose another.")
        )
    secret = PREFIX + get_random_string(43)
    key = ApiKey(name=name, group=group, proposes=proposes, digest=fingerprint(secret), stamp=restore_guard.stamp())
    key.expires_at = key.made_at + timedelta(days=days)
    granted = ", ".join(sorted(permissions(key) & groups.LABELS.keys()))
    try:
        with transaction.atomic():
            key.save()
            expires = key.expires_at.isoformat(timespec="seconds")
            trail.record(actor, AuditAction.API_KEY_MADE, target=name, granted=granted, expires=expires)
    except IntegrityError:
        raise ServiceError(
            "api_key_name_taken", _("A key has or had this name, and the audit trail goes by it. Choose another.")
        ) from None
    return secret


@transaction.atomic
def revoke(key: ApiKey, actor: trail.Actor) -> None:
    """End a key, and with it the set-up links that were made on its authority."""
    actor.require(groups.MANAGE_API_KEYS)
    if ApiKey.objects.filter(pk=key.pk, revoked_at=None).update(revoked_at=timezone.now()):
        trail.record(actor, AuditAction.API_KEY_REVOKED, target=key.name)
        _end_links([key], actor)


@receiver(m2m_changed, sender=Group.permissions.through)
@receiver(post_delete, sender=Group)
def _after_changing_group(action: str = "deleted", **kwargs: Any) -> None:
    if action in ("post_remove", "post_clear", "deleted"):
        _end_links(ApiKey.objects.filter(revoked_at=None), trail.Actor.system(), only_excessive=True)


def _end_links(keys: Iterable[ApiKey], actor: trail.Actor, *, only_excessive: bool = False) -> None:
    """A link asks its maker's account whether it may still work. A key has none, so its links must be told."""
    makers = {key.actor_name: key for key in keys}
    for link in SetupLink.objects.unexpired().filter(maker=None, made_by__in=makers).order_by("tenant_id"):
        if not (only_excessive and permissions(makers[link.made_by]).issuperset(link.permissions)):
            links.revoke(link, actor)


@transaction.atomic
def reinstate(key: ApiKey, actor: trail.Actor) -> None:
    """Let a key that a restore suspended work again."""
    actor.require(groups.MANAGE_API_KEYS)
    key = ApiKey.objects.with_status().select_for_update().get(pk=key.pk)
    require(key.status == KeyStatus.SUSPENDED)
    key.stamp = restore_guard.stamp()
    key.save()
    trail.record(actor, AuditAction.API_KEY_REINSTATED, target=key.name)


COLUMNS = [field.attname for field in ApiKey._meta.fields]


@prepared
def _with_digest(digest: Any) -> Any:
    return ApiKey.objects.filter(digest=digest).values_list(*COLUMNS, restore_guard.database_id_column())


@prepared
def _granted_to(group: Any) -> Any:
    return Permission.objects.filter(group=group).order_by().values_list("content_type__app_label", "codename")


def find(secret: str) -> ApiKey | None:
    if not (rows := _with_digest(fingerprint(secret))):
        return None
    *values, database_id = rows[0]
    key = ApiKey.from_db(connection.alias, COLUMNS, values)
    key.restored = restore_guard.from_another_copy(key.stamp, database_id)
    return key


def permissions(key: ApiKey) -> frozenset[str]:
    """What its group may do now, but never what only administrators may: no key can raise anyone's privileges."""
    if key.group_id is None:
        return frozenset()
    held = {".".join(row) for row in _granted_to(key.group_id)} & groups.LABELS.keys()
    if key.proposes:
        return frozenset({VIEW_TENANT, PROPOSE} if ONBOARD in held else {VIEW_TENANT} & held)
    return frozenset(held)


def actor_of(key: ApiKey, address: str = "") -> trail.Actor:
    return trail.Actor(Via.API, name=key.actor_name, address=address, permissions=permissions(key))
