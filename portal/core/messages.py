"""Sentences that are stored now and read later, in the reader's language.

Each has a code. `scripts/translate` lists the codes with their wordings, so history shows a sentence as it is worded
and translated today.
"""

import functools
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from django.utils import translation
from django_stubs_ext import StrOrPromise

# Code -> its present wording, followed by its earlier ones.
WORDINGS = Path(__file__).parents[1] / "locale" / "message_codes.json"


class Message(dict[str, Any]):
    """A sentence for a JSON column. A value is text, a number or another message."""

    def __init__(self, code: str, text: StrOrPromise, /, **values: Any) -> None:
        with translation.override(None):
            super().__init__(code=code, text=str(text), values=values)


def render_message(stored: dict[str, Any] | None) -> str:
    if not stored:
        return ""
    values = {
        name: render_message(value) if isinstance(value, dict) else value for name, value in stored["values"].items()
    }
    # The first release stored no codes, so its messages are known by their text.
    wording = _present_wordings().get(stored.get("code") or stored["text"], stored["text"])
    # The new wording may ask for a value that was not stored.
    with suppress(KeyError):
        return translation.gettext(wording) % values
    return translation.gettext(stored["text"]) % values


@functools.cache
def _present_wordings() -> dict[str, str]:
    wordings = json.loads(WORDINGS.read_text(encoding="utf-8"))
    return {key: texts[0] for code, texts in wordings.items() for key in (code, *texts)}
