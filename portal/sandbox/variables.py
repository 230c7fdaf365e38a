"""A tenant's development variables: reading both forms, storing secrets as digests, listing."""

from typing import Any

from .options import Options
from .records import Tenant
from .state import digest
from .wire import Refusal

INVALID = "Invalid development_variables format. Expected an object or a list of {key, value}."


def parse(given: Any) -> list[dict[str, Any]]:
    if given is None:
        return []
    if isinstance(given, dict):
        given = [{"key": key, "value": value} for key, value in given.items()]
    seen = set()
    for item in _valued_items(given):
        key = item.get("key")
        if not key or not isinstance(key, str):
            raise Refusal(INVALID)
        if key in seen:
            raise Refusal(f"Duplicated development_variables key: {key}")
        seen.add(key)
        if any("agent_id" not in override for override in _valued_items(item.get("agent_overrides") or [])):
            raise Refusal(INVALID)
    return given


def _valued_items(given: Any) -> list[dict[str, Any]]:
    if not isinstance(given, list) or any(not isinstance(item, dict) or item.get("value") is None for item in given):
        raise Refusal(INVALID)
    return given


def clear(tenant: Tenant) -> None:
    tenant.variables, tenant.overrides, tenant.descriptions = {}, {}, {}
    tenant.secret_keys, tenant.empty_keys = [], []


def store(tenant: Tenant, items: list[dict[str, Any]], *, with_overrides: bool) -> None:
    for item in items:
        key, secret = item["key"], item.get("is_secret") is True
        tenant.variables[key] = _kept(item["value"], secret)
        tenant.descriptions[key] = item.get("description") or ""
        tenant.secret_keys = [other for other in tenant.secret_keys if other != key] + ([key] if secret else [])
        if item["value"] != "" and key in tenant.empty_keys:
            tenant.empty_keys.remove(key)
        tenant.overrides.pop(key, None)
        if with_overrides and item.get("agent_overrides"):
            tenant.overrides[key] = [
                {"agent_id": override["agent_id"], "value": _kept(override["value"], secret)}
                for override in item["agent_overrides"]
            ]


def _kept(value: Any, secret: bool) -> Any:
    return digest(str(value)) if secret else value


def add_missing(tenant: Tenant, keys: tuple[str, ...]) -> None:
    tenant.empty_keys = [key for key in keys if key not in tenant.variables or key in tenant.empty_keys]
    for key in keys:
        tenant.variables.setdefault(key, "")


def listed(tenant: Tenant, options: Options) -> list[dict[str, Any]] | dict[str, Any]:
    items: list[dict[str, Any]] = [
        {
            "key": key,
            "value": None if key in tenant.secret_keys or (value == "" and options.empty_as_null) else value,
            "description": tenant.descriptions.get(key, ""),
            "is_secret": key in tenant.secret_keys,
            "agent_overrides": [
                {**override, "value": None} if key in tenant.secret_keys else override
                for override in tenant.overrides.get(key, [])
            ],
        }
        for key, value in tenant.variables.items()
    ]
    return {item["key"]: item["value"] for item in items} if options.variables_as_object else items
