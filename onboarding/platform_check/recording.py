"""Notes the shape of each answer: its field names and their types, and never a value."""

import re
from dataclasses import dataclass, field
from typing import Any, Self

from portal import horusbi
from portal.horusbi.api import Envelope

FIELD_NAME = re.compile(r"[a-z_][A-Za-z_]{0,39}")
# If one of these is an object, its keys are the customer's data and not field names.
KEYED_BY_DATA = ("development_variables", "agent_overrides", "variaveisVazias")
TYPES = {str: "text", bool: "boolean", int: "integer", float: "number", type(None): "null"}
FILE_ID = re.compile(r"(?<=/tenant/files/)(?!presign$|confirm$|upload$)[^/]+")


def shape_of(value: Any, path: str = "") -> set[str]:
    """Lines such as `data.rows[].id: text`."""
    if isinstance(value, list):
        return {line for item in value for line in shape_of(item, f"{path}[]")} or {f"{path}: empty list"}
    if isinstance(value, dict):
        lines: set[str] = set()
        for key, item in value.items():
            named = FIELD_NAME.fullmatch(key) and not path.endswith(KEYED_BY_DATA)
            lines |= shape_of(item, f"{path}.{key if named else '*'}".removeprefix("."))
        return lines or {f"{path}: empty object"}
    return {f"{path}: {TYPES[type(value)]}"}


@dataclass(frozen=True)
class RecordingApi(horusbi.Api):
    # Route -> the lines of all its answers.
    shapes: dict[str, set[str]] = field(default_factory=dict)

    @classmethod
    def around(cls, api: horusbi.Api, shapes: dict[str, set[str]]) -> Self:
        return cls(**vars(api), shapes=shapes)

    def call(self, method: str, path: str, **options: Any) -> Envelope:
        lines = self.shapes.setdefault(f"{method} {FILE_ID.sub(':id', path)}", set())
        try:
            envelope = super().call(method, path, **options)
        except horusbi.Refusal as refusal:
            lines.add(f"(refused with HTTP {refusal.status}, taken to mean: {refusal.cause})")
            raise
        except horusbi.UnknownOutcome:
            lines.add("(no readable answer)")
            raise
        lines |= shape_of(envelope)
        return envelope
