"""Trials of listing tenants and changing variables. Every change sends all of the tenant's own variables."""

from collections.abc import Iterator

from django.utils.translation import gettext_lazy as _

from onboarding.models import Tenant
from portal import horusbi
from portal.core.errors import ServiceError
from portal.horusbi.shapes import CLOCK_TOLERANCE_SECONDS
from portal.upstream.findings import PUT_MERGES

PREFIX = "HORUS_PORTAL_CHECK_"
PLAIN, SECRET, CHANGED = (f"{PREFIX}{name}" for name in ("PLAIN", "SECRET", "CHANGED"))
Results = Iterator[tuple[str, bool]]


def refuse_secrets(keys: set[str]) -> None:
    if foreign := sorted(key for key in keys if not key.startswith(PREFIX)):
        raise ServiceError(
            "check_tenant_has_secrets",
            _("This tenant holds secrets (%(keys)s), which the check could wipe. Use a test tenant that has none."),
            keys=", ".join(foreign),
        )


class TenantTrials:
    def __init__(self, client: horusbi.Tenants, tenant: Tenant) -> None:
        self.client, self.tenant = client, tenant
        self.original = self._read()
        refuse_secrets({variable.key for variable in self.original.variables or [] if _hides_a_value(variable)})

    def listing(self) -> Results:
        answer, listed = self.client.api.call("GET", "/tenants", params={"limit": 1}, timeout=120), self.original
        yield "list_paged", isinstance(answer["data"], dict)
        yield "clocks_agree", abs(answer.clock_skew.total_seconds()) <= CLOCK_TOLERANCE_SECONDS
        yield "lists_token", listed.token is not None
        yield "lists_creation_time", listed.created_at is not None
        yield "lists_status", listed.status is not None
        yield "lists_variables", listed.variables is not None
        if self.tenant.external_id:
            yield "lists_external_id", listed.external_id is not None
        if self.tenant.agent_id:
            yield "lists_agent", listed.agent is not None

    def variables(self) -> Results:
        if self.original.variables is None:
            return
        agent_id = self.tenant.platform_agent_id
        overrides = [horusbi.Override(agent_id=agent_id, value="one agent")] if agent_id else None
        first = self._put(
            horusbi.Variable(key=PLAIN, value="plain", agent_overrides=overrides),
            horusbi.Variable(key=SECRET, value="not a real secret", is_secret=True),
            horusbi.Variable(key=CHANGED, value="before"),
        )
        stored = first.keys() == {PLAIN, SECRET, CHANGED} and first[PLAIN].value == "plain"
        yield "put_stores_variables", stored
        if not stored:
            return
        after = self._read()
        yield "put_keeps_identity", _identity(after) == _identity(self.original)
        yield "put_hides_secrets", first[SECRET].value != "not a real secret"
        if overrides:
            kept = [(each.agent_id, each.value) for each in first[PLAIN].agent_overrides or []]
            yield "put_stores_overrides", kept == [(agent_id, "one agent")]
        # Without a stored secret and per-agent value, nothing could show that they stay.
        if first[PLAIN].agent_overrides and first[SECRET].is_secret:
            second = self._put(horusbi.Variable(key=CHANGED, value="after"))
            changed = CHANGED in second and second[CHANGED].value == "after"
            yield PUT_MERGES, changed and all(second.get(key) == first[key] for key in (PLAIN, SECRET))

    def clean_up(self) -> list[str]:
        """Remove the check's variables. Where changes merge they can only be emptied; those keys are returned."""
        left = self._ours() and self._put()
        if left:
            left = self._put(*(horusbi.Variable(key=key, value="", agent_overrides=[]) for key in left))
        return sorted(left)

    def _read(self) -> horusbi.Tenant:
        if listed := self.client.find(self.tenant.platform_id, self.tenant.external_id):
            return listed
        raise ServiceError(
            "check_tenant_not_listed",
            _("The platform does not list this tenant. Check it in HEC, or use another test tenant."),
        )

    def _variables(self) -> list[horusbi.Variable]:
        """Fetch the tenant, and refuse variables that cannot be read, which must not be taken for none."""
        if (variables := self._read().variables) is None:
            raise horusbi.UnknownOutcome("unexpected shape: Tenant development_variables")
        return variables

    def _ours(self) -> dict[str, horusbi.Variable]:
        return {variable.key: variable for variable in self._variables() if variable.key.startswith(PREFIX)}

    def _put(self, *ours: horusbi.Variable) -> dict[str, horusbi.Variable]:
        """Send these beside the tenant's own, and return the check's variables as the platform then lists them."""
        own = [variable for variable in self._variables() if not variable.key.startswith(PREFIX)]
        refuse_secrets({variable.key for variable in own if _hides_a_value(variable)})
        self.client.put_variables(self.original, [*own, *ours], external_id=self.tenant.external_id)
        return self._ours()


def _hides_a_value(variable: horusbi.Variable) -> bool:
    values = [variable.value, *(each.value for each in variable.agent_overrides or [])]
    return bool(variable.is_secret) or None in values


def _identity(listed: horusbi.Tenant) -> tuple[str | None, ...]:
    return listed.name, listed.domain, listed.external_id
