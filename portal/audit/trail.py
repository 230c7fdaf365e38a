"""Writes audit events. Call `record` inside the transaction that makes the change."""

import getpass
import socket
from dataclasses import dataclass
from typing import Any, Self

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Model
from django.dispatch import Signal
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from portal.audit.actions import AuditAction
from portal.audit.models import Event, Via
from portal.core.errors import ServiceError
from portal.core.redaction import redact

# Sent with the `events`, in the transaction that stores them.
recorded = Signal()


@dataclass(frozen=True)
class Actor:
    via: str
    user: User | None = None
    name: str = ""
    address: str = ""
    # All that an outsider may do: a customer through a set-up link, or a program through an API key.
    permissions: frozenset[str] = frozenset()
    # The id of the rollout that acts for this person. Its events name it, and its jobs run on the batches' queue.
    rollout: int | None = None

    @classmethod
    def of(cls, request: HttpRequest) -> Self:
        user = request.user if isinstance(request.user, User) else None
        return cls(Via.BROWSER, user, user.username if user else "", request.META.get("REMOTE_ADDR", ""))

    @classmethod
    def command(cls) -> Self:
        return cls(Via.COMMAND, name=getpass.getuser(), address=socket.gethostname())

    @classmethod
    def system(cls, on_behalf_of: User | None = None, rollout: int | None = None) -> Self:
        return cls(Via.SYSTEM, on_behalf_of, on_behalf_of.username if on_behalf_of else "", rollout=rollout)

    def may(self, *permissions: str) -> bool:
        """Whether this actor has all of these. Commands and the portal itself may do everything."""
        if self.via == Via.BROWSER:
            return bool(self.user and self.user.has_perms(permissions))
        return self.via in (Via.COMMAND, Via.SYSTEM) or self.permissions.issuperset(permissions)

    def require(self, *permissions: str) -> None:
        if not self.may(*permissions):
            raise ServiceError("permission_denied", _("Your account may not do this. Ask an administrator."))

    def remember(self) -> dict[str, Any]:
        """This actor as JSON, so that a worker can `recall` it and write the event in the same name."""
        stored = {"via": self.via, "user": self.user and self.user.pk, "name": self.name, "address": self.address}
        return stored | ({"rollout": self.rollout} if self.rollout else {})

    @classmethod
    def recall(cls, stored: dict[str, Any]) -> Self:
        # People are deactivated, never deleted, so the id is enough.
        user = User(pk=stored["user"], username=stored["name"]) if stored["user"] else None
        return cls(stored["via"], user, stored["name"], stored["address"], rollout=stored.get("rollout"))


def event(
    actor: Actor, action: AuditAction, *, tenant: Model | None = None, target: object = "", **detail: Any
) -> Event:
    """An unsaved event, for `record_many`."""
    if actor.rollout:
        detail["rollout"] = actor.rollout
    return Event(
        user_id=actor.user.pk if actor.user else None,
        who=actor.name,
        via=actor.via,
        address=actor.address,
        action=action.value,
        tenant_id=tenant.pk if tenant else None,
        tenant_name=str(tenant or ""),
        target=redact(str(target)),
        detail={name: redact(value) if isinstance(value, str) else value for name, value in detail.items()},
    )


def record(actor: Actor, action: AuditAction, **about: Any) -> None:
    record_many([event(actor, action, **about)])


def record_many(events: list[Event]) -> None:
    with transaction.atomic(savepoint=False):
        Event.objects.bulk_create(events)
        recorded.send(Event, events=events)
