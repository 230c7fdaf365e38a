"""A tenant as the API shows it. Only the columns named here are read, and none of them holds a token."""

from collections.abc import Collection
from datetime import UTC, date, datetime
from typing import Any

from django.db import connection
from django.db.models import OuterRef
from pydantic import BaseModel, Field

from onboarding import models
from onboarding.services import needs, stages
from onboarding.services.tenant_requests import TemplateChoice
from portal.api.v1.common import NextCursor, Remark, find_tenant
from portal.api.v1.inputs import Contact
from portal.core.db import JSONList, looked_up
from portal.core.prepared import prepared

SHOWN = {"id", "name", "external_id", "platform_id", "domain", "platform_domain", "state", "need_codes", "first_load"}
SHOWN |= {"platform_template", "platform_group", "closed_at", "load", "cnpj", "due", *stages.FIELDS}
FOR_STEPS = {"problem", "failures", "missing_required", "empty_variables"}
RELATED: list[Any] = ["template__name", "owner__username", looked_up(models.Agent, "shared_agent", "name")]
RELATED += [looked_up(models.Agent, "agent", column) for column in ("name", "dedicated", "installed_at")]
# In the model's order, as `from_db` wants them. Dicts, because it tests each of the model's fields with `in`.
COLUMNS = dict.fromkeys(field.name for field in models.Tenant._meta.fields if field.name in SHOWN)
DETAIL_COLUMNS = dict.fromkeys(field.name for field in models.Tenant._meta.fields if field.name in SHOWN | FOR_STEPS)
decrypted = models.Variable._meta.get_field("value").to_python


class Dates(BaseModel):
    """When the tenant reached each stage. Null where it has not, or where the stage does not apply."""

    requested: datetime | None
    credentials_received: datetime | None
    provisioned: datetime | None
    agent_installed: datetime | None
    load_requested: datetime | None
    data_confirmed: datetime | None
    closed: datetime | None


class Tenant(BaseModel):
    reference: str = Field(description="How to name it in other calls: its external_id, or else platform:42.")
    external_id: str | None
    platform_id: str | None
    name: str
    domain: str
    template: str | None = Field(description="As a request writes it. Null if it is not known.")
    agent: str | None = Field(description="As a request writes it. Null if it is not known.")
    first_load: bool
    state: models.State
    needs: list[models.Need] = Field(description="What a person must still do, failures first.")
    load: models.Load
    dates: Dates
    cnpj: str
    owner: str | None
    due: date | None
    tags: list[str]


class TenantPage(BaseModel):
    items: list[Tenant]
    next_cursor: NextCursor


class Variable(BaseModel):
    key: str
    value: str | None = Field(description="Always null for a secret.")
    secret: bool
    ask_customer: bool


class Note(BaseModel):
    text: str
    written_at: datetime


class TenantDetail(Tenant):
    next_steps: list[Remark] = Field(description="Each of the needs, in a sentence.")
    variables: list[Variable]
    contacts: list[Contact]
    notes: list[Note]


class RequestedTenant(TenantDetail):
    warnings: list[Remark] = Field(description="Such as a name that resembles another tenant's.")


TAGS = JSONList(models.Tag.objects.filter(tenants=OuterRef("pk")), "name")
PARTS = [
    JSONList(models.Variable.objects.filter(tenant=OuterRef("pk"), agent=""), *Variable.model_fields),
    JSONList(models.Contact.objects.filter(tenant=OuterRef("pk")), *Contact.model_fields),
    JSONList(models.Note.objects.filter(tenant=OuterRef("pk")), *Note.model_fields),
]


@prepared
def _tenants(*pks: Any) -> Any:
    return models.Tenant.objects.filter(pk__in=pks).order_by("pk").values_list(*COLUMNS, *RELATED, TAGS)


@prepared
def _tenant(pk: Any) -> Any:
    return models.Tenant.objects.filter(pk=pk).values_list(*DETAIL_COLUMNS, *RELATED, TAGS, *PARTS)


@prepared
def _with_external_id(external_id: Any) -> Any:
    return models.Tenant.objects.filter(external_id=external_id).values_list(*DETAIL_COLUMNS, *RELATED, TAGS, *PARTS)


def summaries(pks: list[int]) -> list[dict[str, Any]]:
    return [_summary(COLUMNS, row)[1] for row in _tenants(*pks)] if pks else []


def _summary(columns: Collection[str], row: list[Any]) -> tuple[models.Tenant, dict[str, Any]]:
    *own, template, owner, shared_agent, agent, dedicated, installed_at, tags = row
    tenant = models.Tenant.from_db(connection.alias, columns, own)
    tenant.agent = None if agent is None else models.Agent(dedicated=dedicated, installed_at=installed_at)
    template = template or TemplateChoice(tenant.template_ref).code
    if dedicated or (agent is None and shared_agent is None and not tenant.on_platform):
        agent = "dedicated"
    same = ("reference", "external_id", "platform_id", "name", "first_load", "state", "needs", "load", "cnpj", "due")
    return tenant, {name: getattr(tenant, name) for name in same} | {
        "domain": tenant.platform_domain or tenant.domain,
        "template": None if tenant.adopted and template == "default" else template,
        "agent": shared_agent if agent is None else agent,
        "owner": owner,
        "tags": [tag["name"] for tag in tags],
        "dates": {stage.value: at for stage, at in stages.dates(tenant).items()} | {"closed": tenant.closed_at},
    }


def detail(pk: int) -> dict[str, Any]:
    return _detail(_tenant(pk)[0])


def named(reference: str) -> dict[str, Any]:
    rows = _with_external_id(reference)
    return _detail(rows[0]) if rows else detail(find_tenant(reference, "external_id").pk)


def _detail(row: list[Any]) -> dict[str, Any]:
    *own, variables, contacts, notes = row
    tenant, summary = _summary(DETAIL_COLUMNS, own)
    return summary | {
        "next_steps": [{"code": n.value, "detail": needs.step_text(tenant, n), "field": None} for n in tenant.needs],
        "variables": [each | {"value": None if each["secret"] else decrypted(each["value"])} for each in variables],
        "contacts": contacts,
        "notes": [each | {"written_at": _stored_time(each["written_at"])} for each in notes],
    }


def _stored_time(text: str) -> datetime:
    at = datetime.fromisoformat(text)
    # SQLite stores UTC without saying so.
    return at.replace(tzinfo=at.tzinfo or UTC)
