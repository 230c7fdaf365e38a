"""What the platform's tenant answers look like. Unknown fields are ignored; an absent one is None, never empty."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Self

import pydantic
from pydantic import AliasChoices, AliasPath, BeforeValidator, Field

from .errors import UnknownOutcome

DONE_WORDS = {"ready", "active", "ok", "completed", "success"}


def means_failed(status: str | None) -> bool:
    return (status or "").lower() == "failed"


def wire_id(text: str) -> int | str:
    return int(text) if text.isascii() and text.isdigit() else text


class Shape(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True, populate_by_name=True, hide_input_in_errors=True)

    @classmethod
    def read(cls, data: Any) -> Self:
        try:
            return cls.model_validate(data)
        except pydantic.ValidationError as error:
            where = ".".join(map(str, error.errors()[0]["loc"]))
        raise UnknownOutcome(f"unexpected shape: {cls.__name__} {where}".strip())


def _or_none(value: Any, validate: pydantic.ValidatorFunctionWrapHandler) -> Any:
    try:
        return validate(value)
    except pydantic.ValidationError:
        return None


def _as_text(value: Any) -> Any:
    return value if value is None or isinstance(value, str) else json.dumps(value)


Optional = pydantic.WrapValidator(_or_none)
Value = Annotated[str | None, BeforeValidator(_as_text), Field(repr=False)]


class Agent(Shape):
    id: str | None = None
    name: str | None = Field(default=None, alias="nome")
    dedicated: bool | None = Field(default=None, alias="dedicado")
    token: str | None = Field(default=None, repr=False)


class Override(Shape):
    agent_id: str
    value: Value = None


class Variable(Shape):
    key: str
    value: Value = None
    description: str | None = None
    is_secret: bool | None = False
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


class Tenant(Shape):
    id: str
    name: str = Field(alias="nome")
    external_id: str | None = None
    domain: str | None = Field(default=None, alias="dominio")
    token: str | None = Field(default=None, repr=False)
    status: Annotated[str | None, BeforeValidator(_as_text)] = None
    step: Annotated[str | None, Optional] = Field(default=None, validation_alias=AliasPath("statusDetail", "step"))
    created_at: Annotated[pydantic.AwareDatetime | None, Optional] = Field(
        default=None, validation_alias=AliasChoices("criado_em", "created_at", "createdAt")
    )
    agent: Agent | None = None
    variables: Annotated[list[Variable] | None, Optional] = Field(default=None, alias="development_variables")

    @property
    def failed(self) -> bool:
        return means_failed(self.status)

    @property
    def done(self) -> bool:
        return (self.status or "").lower() in DONE_WORDS

    def older_than(self, moment: datetime) -> bool:
        # The two clocks may differ a little.
        return self.created_at is not None and (moment - self.created_at).total_seconds() > 30


def _beside_or_inside(name: str) -> Any:
    return Field(default=None, validation_alias=AliasChoices(name, AliasPath("data", name)))


class Outcome(Shape):
    """The answer to a create or an apply."""

    tenant: Annotated[Tenant | None, Optional] = Field(default=None, alias="data")
    status: Annotated[str | None, Optional] = Field(default=None, validation_alias=AliasPath("data", "status"))
    step: Annotated[str | None, Optional] = Field(
        default=None, validation_alias=AliasPath("data", "statusDetail", "step")
    )
    created: bool | None = _beside_or_inside("created")
    agent: Agent | None = _beside_or_inside("agent")
    empty_variables: list[str] | None = _beside_or_inside("variaveisVazias")

    @property
    def failed(self) -> bool:
        return means_failed(self.status)


@dataclass(frozen=True)
class TemplateRef:
    """A template, a product line, or with neither the client's default template."""

    template_id: str = ""
    group_id: str = ""

    def wire(self) -> dict[str, Any]:
        ids = {"templateId": self.template_id, "templateGroupId": self.group_id}
        return {name: wire_id(value) for name, value in ids.items() if value}
