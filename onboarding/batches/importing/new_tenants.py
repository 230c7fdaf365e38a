"""`tenant_requests.store` for many new requests at once, with one statement for each table."""

from collections.abc import Callable, Mapping

from onboarding.models import State, Tenant, Variable
from onboarding.services import records
from onboarding.services.record_changes import Records
from onboarding.services.tenant_requests import TenantRequest
from onboarding.services.validation import require_valid
from portal.audit import trail

# `mail.languages`, cached by the caller, since it reads every tenant.
Languages = Callable[[], Mapping[int | None, str]]


class NewTenants:
    def __init__(self, actor: trail.Actor, owner_id: int | None, languages: Languages) -> None:
        self._actor, self._owner_id, self._languages, self._records = actor, owner_id, languages, Records()
        self._requests: list[tuple[Tenant, TenantRequest]] = []
        self._changed: list[records.Changed] = []

    def add(self, request: TenantRequest) -> Tenant:
        """The tenant that `insert` will save. It refuses a record that is no longer sound, as when its owner left."""
        tenant = request.fill(Tenant(), self._actor, State.WAITING)
        tenant.owner_id = self._owner_id
        if request.record:
            new, problems = self._records.preview(tenant, request.record)
            require_valid(problems)
            parts = new.parts_unlike(self._records.current(tenant))
            records.fill_columns((tenant, new, parts), self._languages() if "owner" in parts else {})
            self._changed.append((tenant, new, parts))
        self._requests.append((tenant, request))
        return tenant

    def insert(self) -> list[int]:
        """Save them all, and return their ids."""
        tenants = Tenant.objects.bulk_create(tenant for tenant, _request in self._requests)
        Variable.objects.bulk_create(row for tenant, request in self._requests for row in request.variable_rows(tenant))
        trail.record_many([request.audit_event(tenant, self._actor) for tenant, request in self._requests])
        records.insert_related(self._changed, self._actor)
        return [tenant.pk for tenant in tenants]
