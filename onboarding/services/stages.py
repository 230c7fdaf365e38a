"""The six stages of an onboarding: when a tenant reached each, and how long each took."""

from datetime import datetime
from typing import Any, NamedTuple

from django.db import models
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy

from onboarding.models import Tenant
from onboarding.models.tenant import TenantQuerySet


class Stage(models.TextChoices):
    REQUESTED = "requested", pgettext_lazy("stage", "Requested")
    CREDENTIALS = "credentials_received", _("Credentials received")
    PROVISIONED = "provisioned", _("Provisioned")
    AGENT = "agent_installed", _("Agent installed")
    LOAD = "load_requested", _("Load requested")
    DATA = "data_confirmed", _("Data confirmed")


TIMED = list(Stage)[1:]
Dates = dict[Stage, datetime | None]
# What this module reads, for `only()`. Use `select_related("agent")` with it.
FIELDS = ["adopted", "requested_at", "credentials_at", "provisioned_at", "first_load_at", "data_confirmed_at"]
FIELDS += ["left_to_schedule_at", "agent__dedicated", "agent__installed_at"]


def dates(tenant: Tenant) -> Dates:
    """When the tenant reached each stage, in order. None where it has not, or where the stage does not apply.

    An adopted tenant was onboarded elsewhere, so it has no dates. A shared agent was installed for someone else.
    """
    if tenant.adopted:
        return dict.fromkeys(Stage)
    return {
        Stage.REQUESTED: tenant.requested_at,
        Stage.CREDENTIALS: tenant.credentials_at,
        Stage.PROVISIONED: tenant.provisioned_at,
        Stage.AGENT: tenant.agent.installed_at if tenant.agent and tenant.agent.dedicated else None,
        Stage.LOAD: tenant.first_load_at,
        Stage.DATA: tenant.data_confirmed_at,
    }


def is_finished(tenant: Tenant) -> bool:
    """Whether the tenant has reached the last stage that applies to it."""
    dedicated = bool(tenant.agent and tenant.agent.dedicated)
    reached = (at.timestamp() if at else None for at in (*dates(tenant).values(), tenant.left_to_schedule_at))
    return Timing._make([*reached, dedicated, tenant.owner_id]).finished


class Seconds(models.Func):
    """A moment as a Unix time, to the millisecond. Making datetimes would be most of a report's work."""

    template = "date_part('epoch', %(expressions)s)"
    output_field = models.FloatField()

    def get_db_converters(self, connection: Any) -> list[Any]:
        # Both databases answer with floats, which Django would convert again one by one.
        return []

    def as_sqlite(self, compiler: Any, connection: Any, **extra: Any) -> Any:
        template = "ROUND((julianday(%(expressions)s) - 2440587.5) * 86400000) / 1000"
        return self.as_sql(compiler, connection, template=template)


class Timing(NamedTuple):
    """An onboarding's `dates` as Unix times, and what else decides how long it took."""

    requested: float
    credentials: float | None
    provisioned: float | None
    installed: float | None
    load: float | None
    data: float | None
    left_to_schedule: float | None
    dedicated: bool | None
    owner_id: int | None

    @classmethod
    def read(cls, tenants: TenantQuerySet) -> list["Timing"]:
        installed = models.Case(models.When(agent__dedicated=True, then="agent__installed_at"))
        moments = ["requested_at", "credentials_at", "provisioned_at", installed, "first_load_at", "data_confirmed_at"]
        columns: list[Any] = [*map(Seconds, [*moments, "left_to_schedule_at"]), "agent__dedicated", "owner"]
        return list(map(cls._make, tenants.filter(adopted=False).values_list(*columns)))

    @property
    def finished(self) -> bool:
        """Only a dedicated agent's data is confirmed."""
        if not self.provisioned:
            return False
        if self.data:
            return True
        if self.left_to_schedule:
            return bool(self.installed or not self.dedicated)
        return bool(self.load and not self.dedicated)

    def days_by_stage(self) -> dict[Stage, float]:
        """The days that each stage took, from the one that was reached just before it. They add up to the whole."""
        load, data = self.load, self.data
        if left := self.left_to_schedule:
            load, data = (at if at and at < left else None for at in (load, data))
        times = (self.credentials, self.provisioned, self.installed, load, data)
        days, before = {}, self.requested
        for at, place in sorted([(at, place) for place, at in enumerate(times) if at]):
            # After the clock has stepped back, a stage can seem older than the request.
            reached = max(at, before)
            days[TIMED[place]], before = (reached - before) / 86400, reached
        return days
