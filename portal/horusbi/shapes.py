"""What the platform's tenant answers look like. Unknown fields are ignored; an absent one is None, never empty."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, Self

import pydantic
from pydantic import AfterValidator, AliasChoices, AliasPath, BeforeValidator, Field

from .errors import UnknownOutcome

# NUL and lone surrogates, which no database stores.
UNSTORABLE = re.compile("[\0\ud800-\udfff]")
TOKEN = re.compile(r"[!-~]{8,4096}")
TOKEN_MASK = re.compile(r"(?i)\*|\.{3}|x{4}|#{3}|redacted")
CLOCK_TOLERANCE_SECONDS = 30
DONE_WORDS = {"ready", "active", "ok", "completed", "success"}


def means_failed(status: str | None) -> bool:
    return (status or "").lower() == "failed"


def wire_id(text: str) -> int | str:
    return int(text) if text.isascii() and text.isdigit() else text


def is_whole_token(text: str) -> bool:
    """Whether the text can be a token, and is no scrap or masked copy of one."""
    return bool(TOKEN.fullmatch(text)) and not TOKEN_MASK.search(text)


class Shape(pydantic.BaseModel):
    """A record in an answer, read field by field.

    A field with no default is essential: without it there is no record. Any other field that cannot be read takes
    its default, and is named in `unreadable`.
    """

    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True, populate_by_name=True, hide_input_in_errors=True)

    # Our names of the fields, such as "name", or "agent.id" in a nested record.
    unreadable: tuple[str, ...] = Field(default=(), exclude=True)

    @classmethod
    def read(cls, data: Any) -> Self:
        try:
            return cls.model_validate(data, context=[])
        except pydantic.ValidationError as error:
            where = ".".join(map(str, error.errors()[0]["loc"]))
        raise UnknownOutcome(f"unexpected shape: {cls.__name__} {where}".strip())

    @classmethod
    def read_each(cls, rows: list[Any]) -> list[Self]:
        """The records that can be read. The rest are left out, so page by `len(rows)`."""
        records = []
        for row in rows:
            with suppress(UnknownOutcome):
                records.append(cls.read(row))
        return records

    @pydantic.field_validator("*", mode="wrap")
    @classmethod
    def _read_field(
        cls, value: Any, validate: pydantic.ValidatorFunctionWrapHandler, info: pydantic.ValidationInfo
    ) -> Any:
        # The context collects the names of unreadable fields. A record that we build ourselves has none.
        names = info.context
        if names is None:
            return validate(value)
        start = len(names)
        try:
            result = validate(_storable(value))
        except ValueError:
            field = cls.model_fields[str(info.field_name)]
            if field.is_required():
                raise
            names[start:] = [info.field_name]
            return field.get_default(call_default_factory=True)
        if len(names) > start:
            names[start:] = [f"{info.field_name}.{name}" for name in names[start:]]
        return result

    @pydantic.model_validator(mode="wrap")
    @classmethod
    def _note_unreadable(
        cls, data: Any, validate: pydantic.ModelWrapValidatorHandler[Self], info: pydantic.ValidationInfo
    ) -> Self:
        names = info.context
        start = len(names or ())
        record = validate(data)
        if names is not None and (len(names) > start or record.unreadable):
            record.unreadable = tuple(dict.fromkeys(names[start:]))
        return record


def _storable(value: Any) -> Any:
    if isinstance(value, str) and UNSTORABLE.search(value):
        raise ValueError("not storable")
    return value


def _no_fraction(value: Any) -> Any:
    if isinstance(value, float):
        raise ValueError("not an id")
    return value


def _whole_token(text: str) -> str:
    if not is_whole_token(text):
        raise ValueError("not a whole token")
    return text


def _as_text(value: Any) -> Any:
    return value if value is None or isinstance(value, str) else json.dumps(value)


def _keys(items: Any) -> Any:
    if not isinstance(items, list):
        return items
    return [_storable(item.get("key") if isinstance(item, dict) else item) for item in items]


def _variable_list(given: Any) -> Any:
    """Accept the object form, `{"KEY": value}`, as the create call does."""
    if not isinstance(given, dict):
        return given
    return [
        {**item, "key": key}
        if isinstance(item, dict) and item.keys() & {"value", "is_secret"}
        else {"key": key, "value": item}
        for key, item in given.items()
    ]


Id = Annotated[str, Field(min_length=1, max_length=64), BeforeValidator(_no_fraction)]
Label = Annotated[str, Field(min_length=1, max_length=255), BeforeValidator(_no_fraction)]
OptionalLabel = Annotated[Label | None, BeforeValidator(lambda value: None if value == "" else value)]
Token = Annotated[str, AfterValidator(_whole_token)]
Value = Annotated[str | None, BeforeValidator(_as_text), Field(repr=False)]


class Agent(Shape):
    id: Id | None = None
    name: Label | None = Field(default=None, alias="nome")
    dedicated: bool | None = Field(default=None, alias="dedicado")
    token: Token | None = Field(default=None, repr=False)


class Override(Shape):
    agent_id: Id
    value: Value = None


class Variable(Shape):
    key: str = Field(max_length=255)
    # None: the platform does not show it.
    value: Value = None
    description: str | None = None
    is_secret: bool | None = None
    agent_overrides: list[Override] | None = None

    @property
    def secrets(self) -> list[str | None]:
        return [self.value, *(each.value for each in self.agent_overrides or [])] if self.is_secret else []

    def wire(self) -> dict[str, Any]:
        item: dict[str, Any] = {"key": self.key, "value": self.value, "is_secret": bool(self.is_secret)}
        if self.description:
            item["description"] = self.description
        if self.agent_overrides is not None:
            item["agent_overrides"] = [
                {"agent_id": wire_id(each.agent_id), "value": each.value} for each in self.agent_overrides
            ]
        return item


def _settle_variables(variables: list[Variable]) -> list[Variable]:
    """Resolve doubts so that sending the list back cannot wipe a value or expose a secret."""
    for variable in variables:
        if not variable.key or "agent_overrides" in variable.unreadable:
            raise ValueError("incomplete")
        if "is_secret" in variable.unreadable:
            variable.is_secret = True
        # Only a secret is hidden, so null on a variable that is said not to be one means empty.
        holders: list[Variable | Override] = [variable, *(variable.agent_overrides or [])]
        for holder in holders:
            listed_as_null = "value" in holder.model_fields_set and "value" not in holder.unreadable
            if variable.is_secret is False and holder.value is None and listed_as_null:
                holder.value = ""
    return variables


# All or nothing: with one variable left out, a change could wipe it.
Variables = Annotated[list[Variable], BeforeValidator(_variable_list), AfterValidator(_settle_variables)]


class Tenant(Shape):
    id: Id
    # Blank if it could not be read.
    name: Label = Field(default="", alias="nome")
    external_id: OptionalLabel = None
    domain: str | None = Field(default=None, alias="dominio", max_length=253)
    token: Token | None = Field(default=None, repr=False)
    status: OptionalLabel = None
    step: OptionalLabel = Field(default=None, validation_alias=AliasPath("statusDetail", "step"))
    # By our clock, if the answer told the time by the platform's.
    created_at: pydantic.AwareDatetime | None = Field(
        default=None,
        gt=datetime(2000, 1, 1, tzinfo=UTC),
        validation_alias=AliasChoices("criado_em", "created_at", "createdAt"),
    )
    agent: Agent | None = None
    variables: Variables | None = Field(default=None, alias="development_variables")

    @property
    def failed(self) -> bool:
        return means_failed(self.status)

    @property
    def done(self) -> bool:
        return (self.status or "").lower() in DONE_WORDS

    def older_than(self, moment: datetime) -> bool:
        return self.created_at is not None and (moment - self.created_at).total_seconds() > CLOCK_TOLERANCE_SECONDS


def _beside_or_inside(name: str) -> Any:
    return Field(default=None, validation_alias=AliasChoices(name, AliasPath("data", name)))


class Outcome(Shape):
    """How a create or an apply went. It names no tenant: an apply's `data` may as well be the template."""

    # Or the envelope's own `status`, "success", would stand in for the tenant's.
    model_config = pydantic.ConfigDict(populate_by_name=False)

    status: OptionalLabel = Field(default=None, validation_alias=AliasPath("data", "status"))
    step: OptionalLabel = Field(default=None, validation_alias=AliasPath("data", "statusDetail", "step"))
    created: bool | None = _beside_or_inside("created")
    agent: Agent | None = _beside_or_inside("agent")
    empty_variables: Annotated[list[Label] | None, BeforeValidator(_keys)] = _beside_or_inside("variaveisVazias")

    @property
    def failed(self) -> bool:
        return means_failed(self.status)

    @property
    def unclear(self) -> bool:
        """Whether the answer may be hiding a failure: its status is unreadable, or it names a step and no status."""
        return "status" in self.unreadable or bool(self.step and not self.status)


@dataclass(frozen=True)
class TemplateRef:
    """A template, a product line, or with neither the client's default template."""

    template_id: str = ""
    group_id: str = ""

    def wire(self) -> dict[str, Any]:
        ids = {"templateId": self.template_id, "templateGroupId": self.group_id}
        return {name: wire_id(value) for name, value in ids.items() if value}
