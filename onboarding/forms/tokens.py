from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from onboarding.models import Agent
from portal.core.text import fold
from portal.ui.forms import NameField, TokenField


class TokenForm(forms.Form):
    token = TokenField(label=_("Token"))


class SharedAgentForm(forms.Form):
    name = NameField(label=_("Name"), max_length=120)
    token = TokenField(label=_("Token"), help_text=_("As shown in HorusETL › Agentes. It is never shown here again."))

    def __init__(self, data: Any, *, agent: Agent) -> None:
        super().__init__(data, initial={"name": agent.name})
        self.agent = agent
        if agent.pk:
            self.fields["token"].required = False
            self.fields["token"].help_text = _("Leave it blank to keep the stored token.")

    def clean_name(self) -> str:
        name = self.cleaned_data["name"]
        # A spreadsheet's agent column holds one of these words or a shared agent's name.
        taken = Agent.objects.shared().filter(search_text=fold(name)).exclude(pk=self.agent.pk).exists()
        if taken or fold(name) in ("dedicated", "dedicado"):
            raise forms.ValidationError(_("This name is taken. Choose a different one."))
        return str(name)
