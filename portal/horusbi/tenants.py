import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from .api import Api, Envelope
from .errors import Cause, Refusal, Unauthorized, UnknownOutcome
from .shapes import Outcome, Shape, TemplateRef, Tenant, Variable, wire_id

PAGE_SIZE = 200


class TenantPage(Shape):
    rows: list[Any]
    total: int | None = None


@dataclass(frozen=True)
class Listing:
    tenants: list[Tenant]
    # How many rows had no readable id.
    skipped: int
    # How many rows the platform gives at a time. None if one call brought them all.
    page_size: int | None = None

    def find(self, tenant_id: str | None, external_id: str | None) -> Tenant | None:
        """The tenant with this id, unless it is listed under another `external_id` and so may be another customer."""
        matches = [tenant for tenant in self.tenants if tenant.id == tenant_id]
        if len(matches) != 1 or (external_id and matches[0].external_id not in (None, external_id)):
            return None
        return matches[0]

    @property
    def newest_first(self) -> bool:
        """A guess from the two ends: by their creation times or, if those do not tell, by ids that count up."""
        first, last = self.tenants[0], self.tenants[-1]
        # Each page's times are set to our clock, which is good to a second or so.
        if first.created_at and last.created_at and abs(first.created_at - last.created_at) > timedelta(minutes=1):
            return first.created_at > last.created_at
        return (len(first.id), first.id) > (len(last.id), last.id)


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
        tenant, outcome = Tenant.read(envelope["data"]), Outcome.read(envelope)
        if tenant.external_id not in (None, external_id):
            raise UnknownOutcome("the answer is about another external_id")
        tenant.step = outcome.step = outcome.step and self.api.mask(outcome.step, secrets)
        return _by_our_clock(tenant, envelope), outcome

    def listing(self, offset: int = 0, *, one_page: bool = False) -> Listing:
        found: dict[tuple[str, str | None], Tenant] = {}
        skipped: set[str] = set()
        page_size = None
        while True:
            envelope = self.api.call("GET", "/tenants", params={"limit": PAGE_SIZE, "offset": offset}, timeout=120)
            data = envelope["data"]
            page = TenantPage.read({"rows": data} if isinstance(data, list) else data)
            known = len(found) + len(skipped)
            for row in page.rows:
                try:
                    tenant = Tenant.read(row)
                    found[tenant.id, tenant.external_id] = _by_our_clock(tenant, envelope)
                except UnknownOutcome:
                    skipped.add(repr(row))
            offset += len(page.rows)
            # A bare list is complete unless it is exactly as long as the limit that we asked for.
            last = len(page.rows) != PAGE_SIZE if isinstance(data, list) else offset >= (page.total or offset + 1)
            if one_page or last or len(found) + len(skipped) == known:
                return Listing(list(found.values()), len(skipped), page_size)
            page_size = page_size or len(page.rows)

    def all(self) -> list[Tenant]:
        return self.listing().tenants

    def find(self, tenant_id: str | None, external_id: str | None = None) -> Tenant | None:
        return self.listing().find(tenant_id, external_id)

    def put_variables(
        self,
        tenant: Tenant,
        variables: list[Variable],
        *,
        external_id: str | None = None,
        secrets: Iterable[str | None] = (),
    ) -> None:
        """Send these variables, with the tenant's other fields as just read.

        Pass every variable unless the call is known to merge. `external_id` is sent if the listing showed none.
        `secrets` are further values to mask in an error.
        """
        external_id = tenant.external_id or external_id
        if not tenant.name or "domain" in tenant.unreadable:
            raise UnknownOutcome("unexpected shape: Tenant nome or dominio")
        fields = {"nome": tenant.name, "external_id": external_id, "dominio": tenant.domain}
        body: dict[str, Any] = {"id": wire_id(tenant.id)}
        body |= {field: value for field, value in fields.items() if value is not None}
        body["development_variables"] = [variable.wire() for variable in variables]
        self.api.call("PUT", "/tenants", json=body, secrets=[*_secrets(variables), *secrets], fresh=True)


def _by_our_clock(tenant: Tenant, envelope: Envelope) -> Tenant:
    if tenant.created_at:
        with suppress(OverflowError):
            tenant.created_at += envelope.clock_skew
    return tenant


def _secrets(variables: list[Variable]) -> list[str | None]:
    return [secret for variable in variables for secret in variable.secrets]


def token_works(api: Api) -> bool:
    """Try a Tenant Token with one read. Any answer but a success or a 401 raises."""
    try:
        api.call("GET", "/tenant/files", params={"limit": 1}, timeout=10)
    except Unauthorized:
        return False
    return True


def apply_template(api: Api, template: TemplateRef) -> Outcome:
    """Apply a template, with a Tenant Token. Not known to be safe to repeat."""
    return Outcome.read(
        api.call("POST", "/tenant/templates/apply", json=template.wire(), timeout=api.apply_timeout, fresh=True)
    )


def run_load(api: Api) -> None:
    """Request a load, with a Tenant Token. Returning means that it was requested, not that it has run."""
    if "AGENT_OFFLINE" in json.dumps(api.call("POST", "/tenant/etl-schedules/run", json={}, timeout=60, fresh=True)):
        raise Refusal("AGENT_OFFLINE", 200, Cause.AGENT_OFFLINE)
