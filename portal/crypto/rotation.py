"""Re-encrypts everything with the first key.

Any listed key opens any value throughout, so the work can stop anywhere. A value is replaced only if it is still the
one that was read, so what the running portal writes meanwhile is kept.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from allauth.mfa.models import Authenticator
from cryptography.fernet import InvalidToken
from django.apps import apps
from django.db import transaction
from django.db.models import QuerySet, TextField, Value
from django.db.models.functions import Cast

from portal.crypto import keys
from portal.crypto.fields import EncryptedField
from portal.crypto.models import Installation

# Short transactions, so that pages and jobs are never held up.
CHUNK = 200


def columns() -> Iterator[tuple[str, QuerySet[Any]]]:
    """Each encrypted field's name, and its rows with the ciphertext as `stored`. The canary comes last."""
    for model in sorted(apps.get_models(), key=lambda model: model is Installation):
        for column in model._meta.local_fields:
            if isinstance(column, EncryptedField):
                rows = model._base_manager.filter(**{f"{column.name}__isnull": False})
                yield column.name, rows.annotate(stored=Cast(column.name, TextField())).order_by("pk")


def is_current(stored: str) -> bool:
    try:
        keys.cipher(keys.listed()[:1]).decrypt(stored)
    except InvalidToken:
        return False
    return True


def unfinished() -> bool:
    return not is_current(Installation.objects.values_list(Cast("canary", TextField()), flat=True).get())


@dataclass
class Sweep:
    """One pass over the database."""

    renewed: int = 0
    unreadable: list[str] = field(default_factory=list)

    def run(self) -> "Sweep":
        self._authenticators()
        for name, rows in columns():
            pairs = rows.values_list("pk", "stored")
            chunk = list(pairs[:CHUNK])
            while chunk:
                self._chunk(name, rows, chunk)
                chunk = list(pairs.filter(pk__gt=chunk[-1][0])[:CHUNK])
        return self

    def _renew(self, stored: str, where: str) -> str | None:
        if is_current(stored):
            return None
        try:
            fresh = keys.cipher(keys.listed()).rotate(stored).decode()
        except InvalidToken:
            self.unreadable.append(where)
            return None
        self.renewed += 1
        return fresh

    def _chunk(self, name: str, rows: QuerySet[Any], chunk: list[tuple[Any, str]]) -> None:
        label = rows.model._meta.label
        changes = [(pk, old, new) for pk, old in chunk if (new := self._renew(old, f"{label} {pk}"))]
        with transaction.atomic():
            for pk, old, new in changes:
                rows.filter(pk=pk, stored=old).update(**{name: Value(new, TextField())})

    def _authenticators(self) -> None:
        """Re-encrypt TOTP secrets and recovery seeds, which allauth keeps inside a JSON column of its own."""
        for pk in list(Authenticator.objects.values_list("pk", flat=True)):
            with transaction.atomic():
                for row in Authenticator.objects.select_for_update().filter(pk=pk):
                    name = "secret" if row.type == Authenticator.Type.TOTP else "seed"
                    if fresh := self._renew(row.data[name], f"the authenticator of {row.user}"):
                        row.data[name] = fresh
                        row.save(update_fields=["data"])
