"""Reads pasted variables: .env lines, a JSON object, or a JSON list. No error quotes the text."""

import io
import json
from dataclasses import dataclass, field
from typing import Any

from django.utils.translation import gettext_lazy as _
from dotenv.parser import parse_stream

from portal.core.phrases import Refused

LONGEST = 200_000


@dataclass
class Pasted:
    key: str
    # None is JSON's null, or no value at all.
    value: str | None = field(repr=False)
    description: str = ""
    # None: the text does not say.
    secret: bool | None = None


class Pairs(list[tuple[str, Any]]):
    """A JSON object that keeps its repeated keys."""


def parse(text: str) -> list[Pasted]:
    if len(text) > LONGEST:
        raise Refused(_("The pasted text is longer than %(limit)s characters. Paste less."), limit=LONGEST)
    text = text.removeprefix("\ufeff")
    return _from_json(text) if text.lstrip().startswith(("{", "[")) else _from_env(text)


def _from_env(text: str) -> list[Pasted]:
    found = []
    for binding in parse_stream(io.StringIO(text)):
        # A line with no "=" may be a stray secret, so it must not become a key.
        if binding.error or (binding.key and binding.value is None):
            blank = binding.original.string.removesuffix(binding.original.string.lstrip())
            line = binding.original.line + blank.count("\n")
            raise Refused(_("Line %(line)s is not KEY=value. Correct it and add again."), line=line)
        if binding.key:
            found.append(Pasted(binding.key, binding.value))
    return found


def _from_json(text: str) -> list[Pasted]:
    try:
        # Numbers keep their digits as written.
        data = json.loads(text, object_pairs_hook=Pairs, parse_int=str, parse_float=str, parse_constant=str)
    except (json.JSONDecodeError, RecursionError) as error:
        place = {"line": getattr(error, "lineno", 1), "column": getattr(error, "colno", 1)}
        raise Refused(
            _("The JSON breaks at line %(line)s, column %(column)s. Correct it and add again."), **place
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
        text = _("Item %(number)s must be an object with key and value. If it has is_secret, that is true or false.")
        raise Refused(text, number=number)
    if item.get("agent_overrides"):
        raise Refused(
            _("Item %(number)s has agent_overrides. Remove them, and add them as rows once the tenant exists."),
            number=number,
        )
    key, value, description = (_text(item.get(name), number) for name in ("key", "value", "description"))
    return Pasted(key or "", value, description or "", item.get("is_secret"))


def _text(value: Any, number: int) -> str | None:
    if isinstance(value, list):
        raise Refused(_("Item %(number)s holds a list or an object. Write it as text, in quotes."), number=number)
    return json.dumps(value) if isinstance(value, bool) else value
