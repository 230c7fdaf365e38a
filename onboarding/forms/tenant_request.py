from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from onboarding.models import Agent, Template, Tenant
from onboarding.services.tenant_requests import ID_FIXED, TemplateChoice, TenantRequest
from onboarding.services.validation import VariableInput
from portal.core.messages import render_message
from portal.ui.forms import NameField

DEDICATED = "dedicated"


class PickField(forms.ChoiceField):
    """A choice from the catalogue, cleaned to a `TemplateChoice`."""

    def offer(self, tenant: Tenant | None) -> None:
        entries = list(Template.objects.prefetch_related("variables"))
        self.picks = {str(entry.pk): TemplateChoice.of(entry) for entry in entries} | {"default": TemplateChoice()}
        if tenant and not tenant.template:
            self.picks[self.value_for(tenant)] = TemplateChoice.asked_for(tenant)
        groups: dict[Any, list[tuple[str, str]]] = {_("Templates"): [], _("Product lines"): [], _("Other"): []}
        for value, pick in self.picks.items():
            group = _("Other") if not pick.entry else _("Product lines") if pick.ref.group_id else _("Templates")
            groups[group].append((value, str(pick)))
        self.choices = [("", _("Choose…")), *((label, options) for label, options in groups.items() if options)]

    @staticmethod
    def value_for(tenant: Tenant) -> str:
        return str(tenant.template_id or TemplateChoice.asked_for(tenant).code)

    def clean(self, value: Any) -> TemplateChoice:
        return self.picks[super().clean(value)]


class OrderForm(forms.Form):
    """The choices are checked here; everything else by `rules`, which spreadsheets share."""

    name = NameField(
        label=_("Name"),
        help_text=_("Unique across the whole platform, so it helps to include the customer's id."),
    )
    external_id = NameField(
        label="external_id",
        required=False,
        help_text=_("The customer's id in your own system. Left blank, one is generated."),
    )
    domain = NameField(
        label=_("Domain"),
        required=False,
        help_text=_("Optional. If your company has a main domain in HEC, that one wins."),
    )
    template = PickField(label=_("Template"))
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

    def __init__(self, data: Any = None, *, correcting: Tenant | None, **kwargs: Any) -> None:
        super().__init__(data, use_required_attribute=False, **kwargs)
        self.template_field: PickField = self.fields["template"]  # type: ignore[assignment]
        self.template_field.offer(correcting)
        self.agents = {str(agent.pk): agent for agent in Agent.objects.shared().defer("token")}
        shared = [(value, _("Shared: %(name)s") % {"name": agent.name}) for value, agent in self.agents.items()]
        self.fields["agent"].choices = [(DEDICATED, _("A new dedicated agent")), *shared]  # type: ignore[attr-defined]
        if correcting and correcting.may_exist:
            field = self.fields["external_id"]
            field.disabled, self.initial["external_id"] = True, correcting.external_id
            field.help_text = render_message(ID_FIXED)

    @staticmethod
    def typed_for(tenant: Tenant) -> dict[str, Any]:
        return {
            "name": tenant.name,
            "external_id": tenant.external_id or "",
            "domain": tenant.domain,
            "template": PickField.value_for(tenant),
            "agent": str(tenant.shared_agent_id or DEDICATED),
            "first_load": tenant.first_load,
        }

    def order(self, variables: list[VariableInput], generated_id: str) -> TenantRequest:
        """Usable even if a field is invalid, so that every problem is shown at once."""
        data = self.cleaned_data
        return TenantRequest(
            name=data.get("name", ""),
            external_id=data.get("external_id") or generated_id,
            domain=data.get("domain", "").lower(),
            template=data.get("template", TemplateChoice()),
            shared_agent=self.agents.get(data.get("agent", "")),
            variables=variables,
            first_load=data.get("first_load", False),
            allow_invisible=True,
        )
