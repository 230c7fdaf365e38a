"""Writes audit events. Call `record` inside the transaction that makes the change."""

import getpass
import socket
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from django.contrib.auth.models import User
from django.db.models import Model
from django.http import HttpRequest

from portal.audit.models import Event, Via
from portal.vault.redaction import redact

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise


@dataclass(frozen=True)
class Actor:
    via: str
    user: User | None = None
    name: str = ""
    address: str = ""

    @classmethod
    def of(cls, request: HttpRequest) -> Self:
        user = request.user if isinstance(request.user, User) else None
        return cls(Via.BROWSER, user, user.username if user else "", request.META.get("REMOTE_ADDR", ""))

    @classmethod
    def command(cls) -> Self:
        return cls(Via.COMMAND, name=getpass.getuser(), address=socket.gethostname())

    @classmethod
    def system(cls, on_behalf_of: User | None = None) -> Self:
        return cls(Via.SYSTEM, on_behalf_of, on_behalf_of.username if on_behalf_of else "")

    def remember(self) -> dict[str, Any]:
        """To keep on a row until a worker has done the work, and can write the event in this name."""
        return vars(self) | {"user": self.user and self.user.pk}

    @classmethod
    def recall(cls, stored: dict[str, Any]) -> Self:
        # People are deactivated, never deleted, so the id is enough.
        user = User(pk=stored["user"], username=stored["name"]) if stored["user"] else None
        return cls(stored["via"], user, stored["name"], stored["address"])


@dataclass(frozen=True)
class Action:
    code: str
    label: "StrOrPromise"
    exposes: bool


ACTIONS: dict[str, Action] = {}


def action(code: str, label: "StrOrPromise", *, exposes: bool = False) -> Action:
    """Declare an action. `exposes` marks those by which a person saw or shared something."""
    ACTIONS[code] = Action(code, label, exposes)
    return ACTIONS[code]


def event(actor: Actor, action: Action, *, tenant: Model | None = None, target: object = "", **detail: Any) -> Event:
    """An unsaved event, for `bulk_create`."""
    return Event(
        user=actor.user,
        who=actor.name,
        via=actor.via,
        address=actor.address,
        action=action.code,
        tenant_id=tenant.pk if tenant else None,
        tenant_name=str(tenant or ""),
        target=redact(str(target)),
        detail={name: redact(value) if isinstance(value, str) else value for name, value in detail.items()},
    )


def record(actor: Actor, action: Action, **about: Any) -> None:
    event(actor, action, **about).save()
