"""Tenants and templates. The docstrings of the endpoints are their descriptions in the schema."""

from typing import Any, Literal

from ninja import Query, Router, Status
from pydantic import BaseModel, Field

from onboarding import models
from onboarding.services import cnpj, proposals, records, tenant_filters, tenant_requests
from onboarding.services.permissions import CHANGE_RECORD, ONBOARD, VIEW_TENANT
from onboarding.services.proposals import PROPOSE
from onboarding.services.validation import Problem
from portal.api import receipts
from portal.api.middleware import ApiRequest
from portal.api.problems import ApiError, describe
from portal.api.v1 import outputs
from portal.api.v1.common import NextCursor, Paging, find_tenant
from portal.api.v1.inputs import NewTenant, RecordPatch
from portal.api.v1.outputs import RequestedTenant, TenantDetail, TenantPage
from portal.core.text import fold, tidy

router = Router(tags=["tenants"])


@router.post("/tenants", response={201: RequestedTenant, 200: RequestedTenant})
def request_tenant(request: ApiRequest, body: NewTenant) -> Status[RequestedTenant]:
    """Answers 201 at once; read the tenant to follow its `state`.

    The same request again changes nothing and answers 200. A different one for the same `external_id` answers 409.
    """
    actor = request.actor
    proposing = actor.may(PROPOSE)
    actor.require(PROPOSE if proposing else ONBOARD)

    def submit() -> tuple[models.Tenant, list[Problem]]:
        errors: list[Problem] = []
        wanted = body.request(errors)
        problems = [body.locate(each) for each in tenant_requests.Validator([wanted]).check(wanted)]
        if errors := errors + [each for each in problems if each.blocking]:
            raise ApiError.invalid(errors)
        return (proposals.propose if proposing else tenant_requests.submit)(wanted, actor), problems

    receipt, new = receipts.once(tidy(body.external_id), body.content(), submit)
    warnings: Any = [describe(Problem(*each)) for each in receipt.warnings]
    return Status(201 if new else 200, RequestedTenant(**outputs.detail(receipt.tenant_id), warnings=warnings))


class TenantQuery(Paging):
    q: str = Field("", max_length=200, description="Words of a name, id, domain, CNPJ, contact or tag.")
    external_id: str | None = Field(None, min_length=1)
    cnpj: str | None = Field(None, min_length=1, description="In any punctuation.")
    state: models.State | None = Field(None, description="Closed tenants are listed only when asked for.")
    need: models.Need | None = None
    waiting_on: Literal["us", "customer"] | None = None
    late: bool = Field(False, description="Only those that are past their due date and unfinished.")
    owner: str = Field("", description="A username.")
    tag: str = ""
    template: str = Field("", description="A name from the catalogue.")

    def tenants(self) -> Any:
        as_on_the_page = {
            "q": self.q,
            tenant_filters.STATE.name: self.state,
            tenant_filters.WAITING.name: self.waiting_on,
            tenant_filters.DUE.name: self.late and "late",
            tenant_filters.TAG.name: self.tag,
        }
        lookups = {
            "external_id": self.external_id,
            "cnpj": cnpj.compact(self.cnpj or "") or self.cnpj,
            "need_codes__contains": self.need and f" {self.need} ",
            "owner__username__iexact": self.owner,
            "template__search_text": fold(self.template),
        }
        tenants = tenant_filters.filter_tenants(as_on_the_page, None)
        return tenants.filter(**{lookup: value for lookup, value in lookups.items() if value})


@router.get("/tenants", response=TenantPage)
def list_tenants(request: ApiRequest, query: Query[TenantQuery]) -> TenantPage:
    """Tenants and requests, oldest first."""
    request.actor.require(VIEW_TENANT)
    page, cursor = query.cut(query.tenants().values_list("pk", named=True))
    return TenantPage.model_validate({"items": outputs.summaries([row.pk for row in page]), "next_cursor": cursor})


# The id is always the end of an address, so it may hold anything, a slash included.
@router.get("/tenants/{path:external_id}", response=TenantDetail)
def get_tenant(request: ApiRequest, external_id: str) -> TenantDetail:
    """A tenant without an external_id is named by its HorusBI id, as in `platform:42`."""
    request.actor.require(VIEW_TENANT)
    return TenantDetail(**outputs.named(external_id))


@router.patch("/tenants/{path:external_id}", response=TenantDetail)
def change_record(request: ApiRequest, external_id: str, body: RecordPatch) -> TenantDetail:
    """Changes what the portal keeps about the customer. Nothing is sent to the platform."""
    request.actor.require(CHANGE_RECORD)
    tenant = find_tenant(external_id, "external_id")
    records.change_record(tenant, body.change(), request.actor)
    return TenantDetail(**outputs.detail(tenant.pk))


class ExpectedVariable(BaseModel):
    key: str
    label: str
    description: str
    default: str
    kind: models.TemplateVariable.Kind
    secret: bool
    required: bool
    ask_customer: bool


class Template(BaseModel):
    name: str
    code: str = Field(description="id:11 for a template, or group:7 for a product line.")
    variables: list[ExpectedVariable]


class TemplatePage(BaseModel):
    items: list[Template]
    next_cursor: NextCursor


@router.get("/templates", response=TemplatePage)
def list_templates(request: ApiRequest, query: Query[Paging]) -> TemplatePage:
    """The catalogue, with the variables that each template expects."""
    request.actor.require("onboarding.view_template")
    entries, cursor = query.cut(models.Template.objects.prefetch_related("variables"))
    items = [
        Template(
            name=entry.name,
            code=tenant_requests.TemplateChoice.of(entry).code,
            variables=[ExpectedVariable(**vars(variable)) for variable in entry.variables.all()],
        )
        for entry in entries
    ]
    return TemplatePage(items=items, next_cursor=cursor)
