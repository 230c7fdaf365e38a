from typing import Any

from django import forms
from django.forms.renderers import TemplatesSetting
from django.utils.translation import gettext_lazy as _

from portal.core.text import is_token, tidy


class Renderer(TemplatesSetting):
    form_template_name = "forms/_form.html"
    field_template_name = "forms/_field.html"


class NameField(forms.CharField):
    def to_python(self, value: Any) -> str:
        return tidy(super().to_python(value) or "")


class TokenField(forms.CharField):
    # Browsers ignore autocomplete="off" and would fill in the sign-in password.
    widget = forms.PasswordInput(attrs={"autocomplete": "new-password"})

    def validate(self, value: str) -> None:
        super().validate(value)
        if value and not is_token(value):
            raise forms.ValidationError(_("A token has no spaces or accents. Copy it again, on its own."))
