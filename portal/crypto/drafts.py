"""Encrypted drafts, which let a form span several requests without sending a secret back."""

import secrets
import uuid
from typing import Any, cast

from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.http import HttpRequest, QueryDict
from django.utils.translation import gettext_lazy as _

from portal.core.errors import ServiceError
from portal.crypto.models import Draft


def start(request: HttpRequest, purpose: str, *, subject: str = "", **content: Any) -> Draft:
    return Draft.objects.create(
        owner=cast(User, request.user), purpose=purpose, subject=subject, content={"version": "", **content}
    )


def fetch(request: HttpRequest, purpose: str, draft_id: uuid.UUID | str, *, lock: bool = False) -> Draft:
    drafts = Draft.objects.live().filter(owner=request.user.pk, purpose=purpose)
    try:
        return (drafts.select_for_update() if lock else drafts).get(pk=draft_id)
    except (Draft.DoesNotExist, ValidationError):
        raise ServiceError(
            "draft_expired", _("This form has expired: drafts are kept for a day. Start it again.")
        ) from None


def update(draft: Draft, **content: Any) -> None:
    """Store the content, under a new version if it differs."""
    if draft.content | content != draft.content:
        draft.content |= {"version": secrets.token_hex(4), **content}
    draft.save()


def autosave(request: HttpRequest, draft: Draft) -> None:
    """Set a half-filled form aside, for `take_input` to return when the page is next opened.

    It is not taken in at once, because the open page still holds that text and may yet change it.
    """
    draft.content["autosaved"] = {
        name: values for name, values in request.POST.lists() if name not in ("action", "csrfmiddlewaretoken")
    }
    draft.save()


def take_input(request: HttpRequest, draft: Draft) -> QueryDict:
    """What was posted, or on opening the page what was last autosaved. If there is any, call `update` next."""
    autosaved = QueryDict(mutable=True)
    for name, values in draft.content.pop("autosaved", {}).items():
        autosaved.setlist(name, values)
    return request.POST if request.method == "POST" else autosaved
