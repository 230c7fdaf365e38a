import json
from dataclasses import dataclass
from typing import Any

from .api import Api
from .errors import Cause, Refusal, UnknownOutcome
from .shapes import Outcome, Shape, TemplateRef, Tenant, Variable, wire_id

PAGE_SIZE = 200


class TenantPage(Shape):
    rows: list[Tenant]
    total: int | None = None


@dataclass(frozen=True)
class Tenants:
    """The calls made with the client token."""

    api: Api

    def create(
        self,
        *,
        name: str,
        external_id: str,
        domain: str,
        template: TemplateRef,
        agent_token: str | None,
        variables: list[Variable],
    ) -> tuple[Tenant, Outcome]:
        optional = {"dominio": domain, "token": agent_token, "development_variables": [v.wire() for v in variables]}
        body = {"nome": name, "external_id": external_id, **template.wire()}
        body |= {field: value for field, value in optional.items() if value}
        secrets = [agent_token, *_secrets(variables)]
        envelope = self.api.call(
            "POST", "/tenants", json=body, secrets=secrets, timeout=self.api.apply_timeout, fresh=True
        )
        tenant = Tenant.read(envelope["data"])
        if tenant.external_id not in (None, external_id):
            raise UnknownOutcome("the answer is about another external_id")
        return tenant, Outcome.read(envelope)

    def all(self) -> list[Tenant]:
        found: dict[str, Tenant] = {}
        offset = 0
        while True:
            data = self.api.call("GET", "/tenants", params={"limit": PAGE_SIZE, "offset": offset}, timeout=120)["data"]
            page = TenantPage.read({"rows": data} if isinstance(data, list) else data)
            known = len(found)
            found |= {tenant.id: tenant for tenant in page.rows}
            offset += len(page.rows)
            # A bare list is complete unless it is exactly as long as the limit that we asked for.
            last = len(page.rows) != PAGE_SIZE if isinstance(data, list) else offset >= (page.total or offset + 1)
            if last or len(found) == known:
                return list(found.values())

    def find(self, tenant_id: str | None) -> Tenant | None:
        return next((tenant for tenant in self.all() if tenant.id == tenant_id), None)

    def put_variables(self, tenant: Tenant, variables: list[Variable]) -> None:
        """The platform may replace rather than merge: pass the tenant as just read, and every variable."""
        body: dict[str, Any] = {"id": wire_id(tenant.id), "nome": tenant.name}
        if tenant.domain is not None:
            body["dominio"] = tenant.domain
        body["development_variables"] = [variable.wire() for variable in variables]
        self.api.call("PUT", "/tenants", json=body, secrets=_secrets(variables), fresh=True)


def _secrets(variables: list[Variable]) -> list[str | None]:
    return [secret for variable in variables for secret in variable.secrets]


def apply_template(api: Api, template: TemplateRef) -> Outcome:
    """With a Tenant Token. Not known to be safe to repeat."""
    return Outcome.read(
        api.call("POST", "/tenant/templates/apply", json=template.wire(), timeout=api.apply_timeout, fresh=True)
    )


def run_load(api: Api) -> None:
    """With a Tenant Token. Returning means that the load was requested, not that it has run."""
    if "AGENT_OFFLINE" in json.dumps(api.call("POST", "/tenant/etl-schedules/run", json={}, timeout=60, fresh=True)):
        raise Refusal("AGENT_OFFLINE", 200, Cause.AGENT_OFFLINE)
