"""What the sandbox remembers, in the form that its inspection calls return."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Tenant:
    id: int
    nome: str
    external_id: str | None
    dominio: str
    criado_em: str
    status: str = "applying"
    step: str | None = None
    template_id: int | None = None
    agent_id: int | None = None
    dedicated: bool = False
    applies: int = 0
    loads: int = 0
    # A secret's value, here and in the overrides, is "sha256:<hex>".
    variables: dict[str, Any] = field(default_factory=dict)
    # Key -> [{"agent_id": ..., "value": ...}]
    overrides: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    descriptions: dict[str, str] = field(default_factory=dict)
    secret_keys: list[str] = field(default_factory=list)
    empty_keys: list[str] = field(default_factory=list)


@dataclass
class File:
    id: str
    tenant_id: int
    file_name: str
    file_size: int | None
    sha256: str | None
    mime: str | None
    public: bool
    origin: str
    writes: int
    state: str  # reserved, live or deleted
    criado_em: str
    url: str


@dataclass
class Call:
    route: str
    path: str
    at: float
    finished: float | None = None
    status: int | None = None  # None if no answer was sent
    external_id: Any = None
    fields: list[str] = field(default_factory=list)
    template: dict[str, Any] = field(default_factory=dict)
    fault: str | None = None
    tenant_id: int | None = None  # Whose Tenant Token it carried
