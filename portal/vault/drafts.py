"""Encrypted drafts, which let a form span several requests without sending a secret back."""

import secrets
import uuid
from typing import Any, cast

from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from portal.core.phrases import Refused
from portal.vault.models import Draft


def start(request: HttpRequest, purpose: str, *, subject: str = "", **content: Any) -> Draft:
    return Draft.objects.create(
        owner=cast(User, request.user), purpose=purpose, subject=subject, content={"version": "", **content}
    )


def fetch(request: HttpRequest, purpose: str, draft_id: uuid.UUID | str, *, lock: bool = False) -> Draft:
    drafts = Draft.objects.live().filter(owner=request.user.pk, purpose=purpose)
    try:
        return (drafts.select_for_update() if lock else drafts).get(pk=draft_id)
    except (Draft.DoesNotExist, ValidationError):
        raise Refused(_("This form has expired: drafts are kept for a day. Start it again.")) from None


def update(draft: Draft, **content: Any) -> None:
    draft.content |= {"version": secrets.token_hex(4), **content}
    draft.save()
