"""Who asked, kept on a row until a worker has done it and can write the audit event in their name."""

from typing import Any

from django.contrib.auth.models import User

from portal.audit.trail import Actor


def remember(actor: Actor) -> dict[str, Any]:
    return {"via": actor.via, "user": actor.user and actor.user.pk, "name": actor.name, "address": actor.address}


def recall(stored: dict[str, Any]) -> Actor:
    # No query: the event of their sign-in keeps the account from being deleted.
    user = User(pk=stored["user"], username=stored["name"]) if stored["user"] else None
    return Actor(stored["via"], user, stored["name"], stored["address"])
