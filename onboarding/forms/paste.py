"""Reads pasted variables: .env lines, a JSON object, or a JSON list. No error quotes the text."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from django.utils.translation import gettext_lazy as _

from onboarding.forms.ambiguous_values import COMMENT, INVISIBLE, ONLY_COMMENT, QUOTED, Ambiguity
from onboarding.services.validation import MAX_VALUE_LENGTH, MAX_VARIABLES
from portal.core.errors import ServiceError

# The most variables at their longest, with room for keys and descriptions.
MAX_LENGTH = MAX_VARIABLES * (MAX_VALUE_LENGTH + 1000)
BLANK_OR_COMMENT = re.compile(r"[\s\u200b\ufeff]+|#.*")
# Not python-dotenv's grammar, in which a backslash escapes: here it is part of a Windows user name or path.
ASSIGNMENT = re.compile(r"""(?:export[ \t]+)?'?(?P<key>[^=#\s']+)'?[ \t]*=(?P<gap>[ \t]*)(?P<value>["']|.*)""")
LINE_END = re.compile(r"(?:[ \t]++(?:#.*)?)?$", re.MULTILINE)
# A quote after a backslash closes the value only at the end of a line, as in "C:\data\".
CLOSING = {quote: re.compile(rf"(?<!\\){quote}|{quote}(?={LINE_END.pattern})", re.MULTILINE) for quote in "\"'"}


@dataclass
class Pasted:
    key: str
    # None is JSON's null, or no value at all.
    value: str | None = field(repr=False)
    description: str = ""
    # None: the text does not say.
    secret: bool | None = None
    # What to ask about, should it apply to the value.
    ambiguities: tuple[Ambiguity, ...] = (INVISIBLE,)


class Pairs(list[tuple[str, Any]]):
    """A JSON object that keeps its repeated keys."""


def parse(text: str) -> list[Pasted]:
    if len(text) > MAX_LENGTH:
        raise ServiceError(
            "paste_too_long", _("The pasted text is longer than %(limit)s characters. Paste less."), limit=MAX_LENGTH
        )
    text = text.removeprefix("\ufeff")
    return _from_json(text) if text.lstrip().startswith(("{", "[")) else _from_env(unix_newlines(text))


def unix_newlines(text: str) -> str:
    """Line breaks as a browser's text box holds them. A form sends each as CR LF, whatever was typed."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _from_env(text: str) -> list[Pasted]:
    found, position = [], 0
    while position < len(text):
        if skipped := BLANK_OR_COMMENT.match(text, position):
            position = skipped.end()
        elif entry := _read_entry(text, position):
            item, position = entry
            found.append(item)
        else:
            line = text.count("\n", 0, position) + 1
            raise ServiceError(
                "paste_bad_line", _("Line %(line)s is not KEY=value. Correct it and add again."), line=line
            )
    return found


def _read_entry(text: str, position: int) -> tuple[Pasted, int] | None:
    """The variable that starts here, and where it ends. A line with no "=" may be a stray secret, so it is no key."""
    if not (start := ASSIGNMENT.match(text, position)):
        return None
    key, value = start["key"], start["value"]
    if value in CLOSING:
        closing = CLOSING[value].search(text, start.end())
        if closing and (end := LINE_END.match(text, closing.end())):
            return Pasted(key, text[start.end() : closing.start()]), end.end()
        return None
    comment = ONLY_COMMENT if start["gap"] and value.startswith("#") else COMMENT
    return Pasted(key, value.rstrip(" \t"), ambiguities=(INVISIBLE, comment, QUOTED)), start.end()


def _from_json(text: str) -> list[Pasted]:
    try:
        # Numbers keep their digits as written.
        data = json.loads(text, object_pairs_hook=Pairs, parse_int=str, parse_float=str, parse_constant=str)
    except (json.JSONDecodeError, RecursionError) as error:
        place = {"line": getattr(error, "lineno", 1), "column": getattr(error, "colno", 1)}
        raise ServiceError(
            "paste_bad_json",
            _("The JSON breaks at line %(line)s, column %(column)s. Correct it and add again."),
            **place,
        ) from None
    if (
        isinstance(data, Pairs)
        and len(data) == 1
        and data[0][0] == "development_variables"
        and isinstance(data[0][1], list)
    ):
        data = data[0][1]
    if isinstance(data, Pairs):
        return [Pasted(key, _text(value, number)) for number, (key, value) in enumerate(data, 1)]
    return [_from_item(item, number) for number, item in enumerate(data, 1)]


def _from_item(pairs: Any, number: int) -> Pasted:
    item = dict(pairs) if isinstance(pairs, Pairs) else None
    if item is None or len(item) != len(pairs) or not isinstance(item.get("is_secret"), bool | None):
        raise ServiceError(
            "paste_bad_item",
            _("Item %(number)s must be an object with key and value. If it has is_secret, that is true or false."),
            number=number,
        )
    if item.get("agent_overrides"):
        raise ServiceError(
            "paste_overrides",
            _("Item %(number)s has agent_overrides. Remove them, and add them as rows once the tenant exists."),
            number=number,
        )
    key, value, description = (_text(item.get(name), number) for name in ("key", "value", "description"))
    return Pasted(key or "", value, description or "", item.get("is_secret"))


def _text(value: Any, number: int) -> str | None:
    if isinstance(value, list):
        raise ServiceError(
            "paste_nested", _("Item %(number)s holds a list or an object. Write it as text, in quotes."), number=number
        )
    return json.dumps(value) if isinstance(value, bool) else value
