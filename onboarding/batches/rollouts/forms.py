from datetime import datetime
from typing import Any

from django import forms
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from onboarding.batches.models import MAX_FAILURES
from onboarding.batches.rollouts.previews import MAX_TENANTS, check_start
from portal.core.errors import ServiceError


class ResumeForm(forms.Form):
    starts_at = forms.DateTimeField(
        label=_("Start at"), required=False, widget=forms.DateTimeInput({"type": "datetime-local"}, "%Y-%m-%dT%H:%M")
    )
    max_failures = forms.IntegerField(
        label=_("Pause after this many failures"), min_value=1, max_value=MAX_TENANTS, initial=MAX_FAILURES
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        zone = timezone.get_current_timezone_name()
        self.fields["starts_at"].help_text = _("Leave it empty to start now. Time zone: %(zone)s.") % {"zone": zone}

    def clean_starts_at(self) -> datetime | None:
        starts_at: datetime | None = self.cleaned_data["starts_at"]
        try:
            check_start(starts_at)
        except ServiceError as error:
            raise forms.ValidationError(str(error)) from None
        return starts_at


class ConfirmForm(ResumeForm):
    trial = forms.BooleanField(
        label=_("Wait for me after the first tenant"),
        required=False,
        initial=True,
        help_text=_("It is one with no warning, if possible. Without this, the rest follow if the first succeeds."),
    )
