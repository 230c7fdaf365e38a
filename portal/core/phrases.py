"""Sentences that are stored now and read later, in the reader's language."""

from typing import TYPE_CHECKING, Any, TypedDict

from django.utils import translation
from django.utils.translation import gettext_lazy as _

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise


class Phrase(TypedDict):
    text: str
    values: dict[str, Any]


def phrase(text: "StrOrPromise", **values: Any) -> Phrase:
    """Keep a lazy translation's source text. A value is text, a number or another phrase."""
    with translation.override(None):
        return {"text": str(text), "values": values}


def say(stored: Phrase | None) -> str:
    if not stored:
        return ""
    values = {name: say(value) if isinstance(value, dict) else value for name, value in stored["values"].items()}  # type: ignore[arg-type]
    return translation.gettext(stored["text"]) % values


class Refused(Exception):
    """The portal will not do what was asked. The message names the cause and the next step."""

    def __init__(self, text: "StrOrPromise", **values: Any) -> None:
        self.phrase = phrase(text, **values)

    def __str__(self) -> str:
        return say(self.phrase)


def require(possible: object) -> None:
    """For a button pressed on a page that has gone out of date."""
    if not possible:
        raise Refused(_("That no longer applies. The page shows where things stand now."))
