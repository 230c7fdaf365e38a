"""The ways in which a typed or pasted value can have two readings. The form asks which one was meant.

No question quotes the value, which may be a secret.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from onboarding.services.validation import without_invisible

QUOTES = "\"'“”„‘’«»"


@dataclass(frozen=True)
class Ambiguity:
    name: str
    question: StrOrPromise
    # The two answers: the value as it stands, or its other reading.
    keep: StrOrPromise
    change: StrOrPromise
    other_reading: Callable[[str], str]


def _without_comment(text: str) -> str:
    return re.split(r"[ \t]#", text, maxsplit=1)[0].rstrip(" \t")


def _without_quotes(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] in QUOTES and text[-1] in QUOTES else text


def _as_one_line(text: str) -> str:
    line = text.strip("\n")
    return text if "\n" in line else line


INVISIBLE = Ambiguity(
    "invisible",
    _("This value holds an invisible character, as copied text often does. Is it part of the value?"),
    _("Yes, keep it"),
    _("No, remove it"),
    without_invisible,
)
COMMENT = Ambiguity(
    "comment",
    _("The pasted line has a # after a space. Is the text from there on part of the value?"),
    _("Yes, keep it"),
    _("No, it is a comment"),
    _without_comment,
)
# `KEY= #text`, which is a comment from its first character if it is one at all.
ONLY_COMMENT = Ambiguity("only_comment", COMMENT.question, COMMENT.keep, COMMENT.change, lambda text: "")
QUOTED = Ambiguity(
    "quoted",
    _("The pasted value stands between quotation marks such as “ and ”. Are they part of the value?"),
    _("Yes, keep them"),
    _("No, remove them"),
    _without_quotes,
)
LINE_BREAK = Ambiguity(
    "line_break",
    _("This value is one line, with a line break before or after it. Is the line break part of the value?"),
    _("Yes, keep it"),
    _("No, remove it"),
    _as_one_line,
)
EMPTIED = Ambiguity(
    "emptied",
    _("You typed a value and also ticked “Send it empty”. Which do you mean?"),
    _("Send what I typed"),
    _("Send it empty"),
    lambda text: "",
)
BY_NAME = {ambiguity.name: ambiguity for ambiguity in (INVISIBLE, COMMENT, ONLY_COMMENT, QUOTED, LINE_BREAK, EMPTIED)}


def find(names: Iterable[str], text: str) -> Ambiguity | None:
    """The first of the named ambiguities that applies to the text."""
    return next((BY_NAME[name] for name in names if BY_NAME[name].other_reading(text) != text), None)
