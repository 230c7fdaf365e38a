from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from onboarding.models import Agent
from onboarding.services.tokens import MAX_AGENT_NAME_LENGTH, check_agent_name
from portal.core.errors import ServiceError
from portal.ui.forms import NameField, TokenField


class TokenForm(forms.Form):
    token = TokenField(label=_("Token"))


class SharedAgentForm(forms.Form):
    name = NameField(label=_("Name"), max_length=MAX_AGENT_NAME_LENGTH)
    token = TokenField(label=_("Token"), help_text=_("As shown in HorusETL › Agentes. It is never shown here again."))

    def __init__(self, data: Any, *, agent: Agent) -> None:
        super().__init__(data, initial={"name": agent.name})
        self.agent = agent
        if agent.pk:
            self.fields["token"].required = False
            self.fields["token"].help_text = _("Leave it blank to keep the stored token.")

    def clean_name(self) -> str:
        try:
            check_agent_name(self.cleaned_data["name"], self.agent)
        except ServiceError as error:
            raise forms.ValidationError(str(error), error.code) from None
        return str(self.cleaned_data["name"])
