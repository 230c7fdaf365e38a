from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from filesrepo import links
from filesrepo.models import Link
from portal.core.errors import ServiceError
from portal.horusbi.files import MAX_LINK_SECONDS
from portal.ui.forms import NameField

PRESETS = [(900, _("15 minutes")), (3600, _("1 hour")), (86400, _("1 day")), (MAX_LINK_SECONDS, _("7 days"))]
UNITS = [(60, _("minutes")), (3600, _("hours")), (86400, _("days"))]


class LinkForm(forms.Form):
    lifetime = forms.TypedChoiceField(
        label=_("Valid for"), choices=[*PRESETS, (0, _("Custom"))], coerce=int, initial=3600, widget=forms.RadioSelect
    )
    # Not a number box: the browser would refuse to send the form over a bad value in it, even while it is hidden.
    amount = forms.IntegerField(
        label=_("Length"),
        required=False,
        help_text=_("From 1 minute to 7 days."),
        widget=forms.TextInput({"inputmode": "numeric"}),
    )
    unit = forms.TypedChoiceField(label=_("Unit"), choices=UNITS, coerce=int, required=False)
    note = NameField(label=_("Who is it for?"), max_length=Link.MAX_NOTE_LENGTH, required=False)

    def clean(self) -> dict[str, Any]:
        data = self.cleaned_data
        if data.get("lifetime") != 0:
            # These are hidden unless the length is custom, so nobody could mend them.
            self.errors.pop("amount", None)
            self.errors.pop("unit", None)
        elif "amount" not in self.errors:
            data["lifetime"] = (data.get("amount") or 0) * (data.get("unit") or 0)
            try:
                links.validate_lifetime(data["lifetime"])
            except ServiceError as error:
                self.add_error("amount", str(error))
        return data
