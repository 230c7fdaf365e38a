from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from onboarding.models import Template, Tenant
from onboarding.services.tenant_requests import TemplateChoice


class TemplateField(forms.ChoiceField):
    """A choice from the catalogue, cleaned to a `TemplateChoice`."""

    def load_choices(self, tenant: Tenant | None) -> None:
        self.templates = {str(entry.pk): TemplateChoice.of(entry) for entry in Template.objects.all()}
        self.templates["default"] = TemplateChoice()
        if tenant and not tenant.template:
            self.templates[self.value_for(tenant)] = TemplateChoice.asked_for(tenant)
        groups: dict[Any, list[tuple[str, str]]] = {_("Templates"): [], _("Product lines"): [], _("Other"): []}
        for value, choice in self.templates.items():
            group = _("Other") if not choice.entry else _("Product lines") if choice.ref.group_id else _("Templates")
            groups[group].append((value, str(choice)))
        self.choices = [("", _("Choose…")), *((label, options) for label, options in groups.items() if options)]

    @staticmethod
    def value_for(tenant: Tenant) -> str:
        return str(tenant.template_id or TemplateChoice.asked_for(tenant).code)

    def clean(self, value: Any) -> TemplateChoice:
        return self.templates[super().clean(value)]


class ApplyForm(forms.Form):
    template = TemplateField(label=_("Template"))

    def __init__(self, data: Any, *, tenant: Tenant) -> None:
        # The template that was asked for is the likely choice, unless it is in place or has just failed.
        likely = not (tenant.in_use or tenant.apply_failed)
        super().__init__(data, initial={"template": TemplateField.value_for(tenant)} if likely else {})
        self.fields["template"].load_choices(tenant)  # type: ignore[attr-defined]
