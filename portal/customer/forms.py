"""The staff's forms for set-up links and for the brand."""

from typing import Any

from django import forms
from django.conf import settings
from django.utils.translation import gettext_lazy as _

from filesrepo.models import Link
from filesrepo.permissions import SIGN, UPLOAD
from onboarding.models import Contact, Tenant
from onboarding.models.catalogue import KEY_LENGTH, valid_key
from onboarding.services import asking
from onboarding.services.permissions import ONBOARD, REVEAL_AGENT_TOKEN
from portal.audit.trail import Actor
from portal.customer import links
from portal.customer.models import DEFAULT_DAYS, MAX_DAYS
from portal.ui.forms import NameField
from portal.ui.tags import moment
from portal.upstream import findings


class TermsForm(forms.Form):
    """How long links last and how they travel. Without a mail server it asks nothing about mail."""

    days = forms.IntegerField(label=_("Days that it lasts"), min_value=1, max_value=MAX_DAYS, initial=DEFAULT_DAYS)
    by_mail = forms.BooleanField(label=_("Mail the link to the contact"), required=False)
    language = forms.ChoiceField(label=_("Language of the mail"), choices=settings.LANGUAGES[::-1], required=False)

    def __init__(self, *args: Any, can_mail: bool = True, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.keep_if(settings.SEND_MAIL and can_mail, "by_mail", "language")

    def keep_if(self, condition: object, *names: str) -> None:
        for name in () if condition else names:
            del self.fields[name]

    def terms(self) -> dict[str, Any]:
        data = self.cleaned_data
        return {
            "days": data["days"],
            "by_mail": data.get("by_mail", False),
            "language": data.get("language") or "pt-br",
        }


class AttachmentsField(forms.ModelMultipleChoiceField[Link]):
    widget = forms.CheckboxSelectMultiple

    def label_from_instance(self, link: Link) -> str:
        return _("%(name)s, until %(when)s") % {"name": link.file.name, "when": moment(link.expires_at)}


class LinkForm(TermsForm):
    """Offers only the steps that this tenant has, and that this person may allow."""

    values = forms.BooleanField(label=_("Enter the values that are awaited"), required=False)
    keys = forms.MultipleChoiceField(
        label=_("Give new values for"),
        required=False,
        widget=forms.CheckboxSelectMultiple,
    )
    other_key = forms.CharField(
        label=_("Give a secret that is not listed"),
        required=False,
        max_length=KEY_LENGTH,
        validators=[valid_key],
        help_text=_("Write its key, such as DB_PASSWORD. The portal may not have read this tenant's variables yet."),
    )
    agent = forms.BooleanField(label=_("Copy the agent's token, and say when it is installed"), required=False)
    send_files = forms.BooleanField(label=_("Send files"), required=False)
    max_files = forms.IntegerField(label=_("Most files"), min_value=1, max_value=links.MAX_FILES, initial=10)
    max_megabytes = forms.IntegerField(
        label=_("Most MB in one file"), min_value=1, max_value=links.MAX_MEGABYTES, initial=links.DEFAULT_MEGABYTES
    )
    attachments = AttachmentsField(Link.objects.none(), label=_("Download through these signed links"), required=False)
    contact = forms.ModelChoiceField(
        Contact.objects.none(),
        label=_("Contact"),
        required=False,
        empty_label=None,
        help_text=_("The customer can have the code mailed to this contact, and to nobody else."),
    )

    def __init__(self, data: Any, tenant: Tenant, actor: Actor) -> None:
        pending, contacts = links.Steps.pending(tenant), tenant.contacts.exclude(email="")
        super().__init__(data, initial={"values": True, "agent": pending.agent}, can_mail=contacts.exists())
        fields: dict[str, Any] = self.fields
        missing = {each.key for each in asking.awaited(tenant) if not each.given}
        fields["keys"].choices = [(key, key) for key in asking.askable(tenant) if key not in missing]
        if tenant.on_platform and not findings.put_merges():
            fields["keys"].help_text = _("The customer is asked for every secret too, since a change may erase them.")
        fields["contact"].queryset = contacts
        fields["contact"].label_from_instance = lambda each: f"{each.name} · {each.email}".lstrip(" ·")
        signed = Link.objects.filter(tenant=tenant, for_download=False).for_display()
        fields["attachments"].queryset = signed
        may_ask = actor.may(asking.permission_for(tenant))
        self.keep_if(may_ask and tenant.awaits_values, "values")
        self.keep_if(may_ask and fields["keys"].choices and (tenant.in_use or tenant.correctable), "keys")
        self.keep_if(may_ask and tenant.in_use and tenant.adopted, "other_key")
        self.keep_if(actor.may(ONBOARD, REVEAL_AGENT_TOKEN) and links.has_own_agent(tenant), "agent")
        self.keep_if(actor.may(UPLOAD), "send_files", "max_files", "max_megabytes")
        self.keep_if(actor.may(SIGN) and signed.exists(), "attachments")
        self.keep_if("by_mail" in fields, "contact")

    def steps(self) -> links.Steps:
        data = self.cleaned_data
        return links.Steps(
            values=data.get("values", False),
            keys=[key for key in dict.fromkeys([*data.get("keys", []), data.get("other_key")]) if key],
            agent=data.get("agent", False),
            max_files=data["max_files"] if data.get("send_files") else 0,
            max_megabytes=data.get("max_megabytes", links.DEFAULT_MEGABYTES),
            attachments=list(data.get("attachments", [])),
        )


class RenewForm(forms.Form):
    by_mail = forms.BooleanField(label=_("Mail the link to the contact"), required=False)


class BrandForm(forms.Form):
    name = NameField(label=_("Company name"), max_length=60, required=False)
    colour = forms.CharField(label=_("Colour"), max_length=7, widget=forms.ColorInput)
    logo = forms.FileField(
        label=_("Logo"),
        required=False,
        widget=forms.FileInput({"accept": "image/png,image/jpeg,image/webp"}),
        help_text=_("PNG, JPEG or WebP, up to 500 KB. It is shown on white."),
    )
    remove_logo = forms.BooleanField(label=_("Remove the logo"), required=False)
