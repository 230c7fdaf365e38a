"""The onboarding form. It lives in an encrypted draft, so that no secret is ever sent back to the browser."""

from typing import Any

from django import forms
from django.http import QueryDict
from django.utils.translation import gettext_lazy as _

from onboarding.forms.record import RecordFields
from onboarding.forms.template import TemplateField
from onboarding.forms.variable_row import VariableRow
from onboarding.forms.variable_rows import VariableRows
from onboarding.models import Agent, TemplateVariable, Tenant
from onboarding.services.tenant_requests import (
    ID_FIXED,
    TemplateChoice,
    TenantRequest,
    Validator,
    asked_variables,
    new_external_id,
)
from portal.core.messages import render_message
from portal.horusbi import Cause
from portal.ui.forms import NameField

DEDICATED = "dedicated"
# The field to correct, by the cause of a request's failure.
FIELD_AT_FAULT = {
    Cause.NAME: "name",
    Cause.AGENT: "agent",
    Cause.TEMPLATE: "template",
    Cause.BOTH_TEMPLATES: "template",
    Cause.PRODUCT_LINE: "template",
    "conflict": "external_id",
}


class TenantRequestForm(RecordFields):
    """The request's fields and variable rows. The rules are the service's, and `check` shows what they find."""

    name = NameField(
        label=_("Name"),
        help_text=_("Unique across the whole platform, so it helps to include the customer's id."),
    )
    external_id = NameField(
        label=_("external_id"),
        required=False,
        help_text=_("The customer's id in your own system. Left blank, one is generated."),
    )
    domain = NameField(
        label=_("Domain"),
        required=False,
        help_text=_("Optional. If your company has a main domain in HEC, that one wins."),
    )
    template = TemplateField(label=_("Template"))
    agent = forms.ChoiceField(
        label=_("Agent"),
        widget=forms.RadioSelect,
        help_text=_(
            "A dedicated agent reads data inside the customer's network. A shared one already runs in your cloud."
        ),
        error_messages={"required": _("Choose a dedicated agent or a shared one.")},
    )
    first_load = forms.BooleanField(
        label=_("Run the first load when ready"),
        required=False,
        help_text=_("At once with a shared agent; with a dedicated one, when it is marked as installed."),
    )

    def __init__(self, draft: dict[str, Any]) -> None:
        super().__init__(initial=dict(draft["typed"]), use_required_attribute=False)
        self.typed, self.generated_id = draft["typed"], draft["generated_id"]
        self.rows = VariableRows(draft["rows"], can_ask=True)
        self.correcting = correcting = Tenant.objects.filter(pk=draft["correcting"]).first()
        self.template_field: TemplateField = self.fields["template"]  # type: ignore[assignment]
        self.template_field.load_choices(correcting)
        self.agents = {str(agent.pk): agent for agent in Agent.objects.shared().defer("token")}
        shared = [(value, _("Shared: %(name)s") % {"name": agent.name}) for value, agent in self.agents.items()]
        self.fields["agent"].choices = [(DEDICATED, _("A new dedicated agent")), *shared]  # type: ignore[attr-defined]
        self.asked_before = asked_variables(correcting) if correcting else {}
        self._mark_given()
        self._adapt_record()
        if correcting and correcting.may_exist:
            field = self.fields["external_id"]
            field.disabled, self.initial["external_id"] = True, correcting.external_id
            field.help_text = render_message(ID_FIXED)

    def _mark_given(self) -> None:
        given = {key for key, variable in self.asked_before.items() if variable.value is not None}
        for row in self.rows.rows:
            row.given = row.ask_customer and row.key in given

    def _adapt_record(self) -> None:
        """A new request belongs to its requester. A corrected one keeps its record, which its own page changes."""
        owner = self.fields["owner"].widget
        owner.choices = [("", _("Me")), *list(owner.choices)[1:]]
        self.fields["contact_name"].label = _("Contact")
        if self.correcting:
            for name in RecordFields.base_fields:
                del self.fields[name]

    @property
    def record_in_use(self) -> bool:
        return any(self.typed.get(name) for name in RecordFields.base_fields)

    @staticmethod
    def new_draft(correcting: Tenant | None) -> dict[str, Any]:
        """A draft's first content: blank, or filled in from the request that is to be corrected."""
        draft: dict[str, Any] = {"typed": {}, "rows": [], "correcting": None, "generated_id": new_external_id()}
        if correcting:
            draft["correcting"] = correcting.pk
            draft["rows"] = [VariableRow.of(variable, fixed=False).stored() for variable in correcting.variables.all()]
            draft["typed"] = {
                "name": correcting.name,
                "external_id": correcting.external_id or "",
                "domain": correcting.domain,
                "template": TemplateField.value_for(correcting),
                "agent": str(correcting.shared_agent_id or DEDICATED),
                "first_load": correcting.first_load,
            }
        return draft

    def expected_variables(self) -> list[TemplateVariable]:
        template = self.template_field.templates.get(self.typed.get("template", ""))
        return list(template.entry.variables.all()) if template and template.entry else []

    def update(self, data: QueryDict) -> dict[str, Any]:
        """Take in what was posted, valid or not, and return what the draft is to keep."""
        previous, expected_before = self.typed.get("template"), self.expected_variables()
        self.typed = {name: data.get(name, "")[:1000] for name in self.fields}
        self.initial.update({name: text for name, text in self.typed.items() if not self.fields[name].disabled})
        self.rows.update(data, self.expected_variables())
        if self.typed["template"] != previous:
            self.rows.switch_template(expected_before, self.expected_variables())
        self._mark_given()
        return {"typed": self.typed, "rows": self.rows.stored()}

    def check(self) -> TenantRequest | None:
        """Return the request and set `warnings`, or put every error on its field or row and return None."""
        data = self._clean_typed()
        request = TenantRequest(
            name=data.get("name", ""),
            external_id=data.get("external_id") or self.generated_id,
            domain=data.get("domain", "").lower(),
            template=data.get("template", TemplateChoice()),
            shared_agent=self.agents.get(data.get("agent", "")),
            variables=self.rows.values(),
            first_load=data.get("first_load", False),
            # Each row asks about its own.
            allow_invisible=True,
            record=self.record_change(),
            asked_before=self.asked_before,
        )
        problems = Validator([request]).check(request, correcting=self.correcting.pk if self.correcting else None)
        for problem in problems:
            if problem.blocking and problem.field in self.fields and problem.field not in self.errors:
                self.add_error(problem.field, render_message(problem.message))
        self.warnings = [problem for problem in problems if not problem.blocking]
        return request if self.rows.validate(problems) and not self.errors else None

    def show_earlier_failure(self, tenant: Tenant) -> None:
        self._clean_typed()
        if field := FIELD_AT_FAULT.get(tenant.problem_cause):
            self.add_error(field, render_message(tenant.problem))

    def _clean_typed(self) -> dict[str, Any]:
        # The form is bound only now, because a half-filled one shows no errors.
        self.data, self.is_bound = self.typed, True
        self.full_clean()
        return self.cleaned_data
