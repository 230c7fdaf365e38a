"""Lets the apps above this one follow changes of access, and hand over the work of a person who is deactivated."""

from typing import Protocol

from django.contrib.auth.models import User
from django.dispatch import Signal

from portal.audit.trail import Actor


class Work(Protocol):
    def count(self, person: User) -> int:
        """How many open customers or batches the person owns."""

    def hand_over(self, person: User, heir: User | None, actor: Actor) -> None:
        """Called in the transaction that deactivates the person."""


# An app adds its own when it is ready.
registered: list[Work] = []
# Sent in the transaction that may change a person's access, before the change.
access_changing = Signal()
