"""What the endpoints share: strict input, paging by cursor, and finding a tenant."""

from typing import Annotated, Any, TypeVar

from django.db.models import Model, QuerySet
from django.utils.translation import gettext_lazy as _
from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, model_validator

from onboarding.models import State, Tenant
from onboarding.services.validation import MAX_VALUE_LENGTH
from portal.api.problems import UNKNOWN_FIELD, ApiError
from portal.core.messages import Message

M = TypeVar("M", bound=Model)
Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Reference = Annotated[Text, Field(description="The tenant's external_id, or platform:42 for its HorusBI id.")]
NextCursor = Annotated[str | None, Field(description="Send it as `cursor` for the next page. Null on the last.")]
NO_TENANT = Message("tenant_not_found", _("No tenant has this id. Check it, or sync if the tenant was made elsewhere."))


class Input(BaseModel):
    """A JSON body. A misspelt field or a wrong type is an error, since a tenant cannot be deleted."""

    model_config = ConfigDict(extra="forbid", strict=True, str_max_length=MAX_VALUE_LENGTH, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _leave_out_nulls(cls, data: Any) -> Any:
        """Many programs write null for whatever they have no value for."""
        if not isinstance(data, dict):
            return data
        not_null = {name for name, field in cls.model_fields.items() if field.default is not None}
        return {name: value for name, value in data.items() if value is not None or name not in not_null}


class Parameters(BaseModel):
    """A query string. A misspelt filter is an error, or the answer would list what was not asked for."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown(cls, data: Any, info: ValidationInfo) -> Any:
        for name in info.context["request"].GET if info.context else ():
            if name not in cls.model_fields:
                raise ApiError(422, UNKNOWN_FIELD, name[:100])
        return data


class Remark(BaseModel):
    """An error or a warning."""

    code: str = Field(description="It never changes. Decide by this, and show `detail`.")
    detail: str = Field(description="A sentence, in English or Portuguese according to Accept-Language.")
    field: str | None = Field(description="Such as `name`, or `variables.0` for the first variable.")


class Problem(Remark):
    type: str
    title: str
    status: int
    errors: list[Remark] = Field(description="Every fault that was found.")


class Paging(Parameters):
    cursor: str = Field("", pattern=r"^[0-9]{0,18}$", description="The `next_cursor` of the page before.")
    limit: int = Field(50, ge=1, le=200)

    def cut(self, rows: QuerySet[M]) -> tuple[list[M], str | None]:
        """A page of rows, oldest first, and the next cursor. Rows that come or go meanwhile shift nothing."""
        found = list(rows.filter(pk__gt=int(self.cursor or 0)).order_by("pk")[: self.limit + 1])
        return found[: self.limit], str(found[-2].pk) if len(found) > self.limit else None


def find_tenant(reference: str, field: str = "tenant") -> Tenant:
    if not (found := list(Tenant.objects.referenced(reference))):
        raise ApiError(404, NO_TENANT, field)
    # A tenant that was adopted with an external_id like platform:42 keeps it.
    return max(found, key=lambda tenant: tenant.external_id == reference)


def require_state(tenant: Tenant, suitable: bool) -> None:
    if not suitable:
        text = _("This cannot be done while the tenant's state is “%(state)s”. Read the tenant to see what it needs.")
        raise ApiError(409, Message("tenant_state_unsuitable", text, state=State(tenant.state).value), "tenant")
