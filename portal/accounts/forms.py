from typing import Any

from django import forms
from django.contrib.auth import forms as auth
from django.contrib.auth.models import Group, User
from django.core.validators import MaxLengthValidator
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _

from portal.accounts import groups, handover, invitations, people, usernames
from portal.core.messages import render_message
from portal.ui.forms import NameField

MAX_TEXT_LENGTH = 256
PASSWORD_RULES = _("At least 12 characters, neither a common password nor like the person's name.")


class MaxLengthMixin(forms.BaseForm):
    """Gives every text field a maximum length, which the libraries' password and code fields lack."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for field in self.fields.values():
            if isinstance(field, forms.CharField) and field.max_length is None:
                field.max_length = MAX_TEXT_LENGTH
                field.validators.append(MaxLengthValidator(MAX_TEXT_LENGTH))
        if "password1" in self.fields:
            self.fields["password1"].help_text = PASSWORD_RULES
            self.fields["password2"].help_text = ""


class GroupsField(forms.ModelMultipleChoiceField[Group]):
    def label_from_instance(self, group: Group) -> str:
        text = '<span><strong>{}</strong> <span class="help">{}</span></span>'
        return format_html(text, groups.label(group), groups.description(group))


class PersonForm(MaxLengthMixin, forms.ModelForm[User]):
    """A person's details and groups. The username never changes, since the audit trail knows people by it."""

    memberships = GroupsField(
        groups.with_permissions(), label=_("Groups"), required=False, widget=forms.CheckboxSelectMultiple
    )

    class Meta:
        model = User
        fields = ["first_name", "last_name", "email", "memberships", "is_active"]
        labels = {"email": _("E-mail address"), "is_active": _("May sign in")}
        help_texts = {"is_active": _("Untick this when someone leaves. Their history stays.")}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.pk:
            self.initial["memberships"] = list(Group.objects.filter(name__in=people.group_names(self.instance)))
            if self.instance.is_active and (count := sum(work.count(self.instance) for work in handover.registered)):
                self.fields["heir"] = forms.ModelChoiceField(
                    User.objects.filter(is_active=True, is_staff=True)
                    .exclude(pk=self.instance.pk)
                    .order_by("username"),
                    label=_("If they are deactivated, hand their work over to"),
                    help_text=_("Open customers and batches that they own: %(count)s.") % {"count": count},
                    empty_label=_("Nobody"),
                    required=False,
                )


class InvitationForm(forms.Form):
    by_mail = forms.BooleanField(label=_("Send the invitation link by e-mail instead of showing it"), required=False)


class NewPersonForm(PersonForm):
    by_mail = InvitationForm.base_fields["by_mail"]

    class Meta:
        model = User
        fields = ["username", "first_name", "last_name", "email", "memberships"]
        field_classes = {"username": auth.UsernameField}
        help_texts = {"username": _("Letters, digits and @ . + - _ only. It cannot be changed later.")}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.instance.set_unusable_password()
        if not invitations.can_mail():
            del self.fields["by_mail"]

    def clean_username(self) -> str:
        if usernames.spellings(self.cleaned_data["username"]):
            raise forms.ValidationError(render_message(people.USERNAME_IN_USE))
        return str(self.cleaned_data["username"])


class PasswordForm(MaxLengthMixin, auth.SetPasswordMixin, forms.Form):
    password1, password2 = auth.SetPasswordMixin.create_password_fields()

    def __init__(self, *args: Any, user: User) -> None:
        super().__init__(*args)
        self.user = user

    def clean(self) -> None:
        self.validate_passwords()
        self.validate_password_for_user(self.user)


def _permission_label(permission: str) -> str:
    """A permission's label, with the others that come with it."""
    included = groups.with_prerequisites({permission}) - {permission}
    listed = ", ".join(str(text) for name, text in groups.LABELS.items() if name in included)
    note = _("Includes: %(permissions)s") % {"permissions": listed} if listed else ""
    return format_html('<span>{} <span class="help">{}</span></span>', groups.LABELS[permission], note)


class GroupForm(forms.Form):
    name = NameField(label=_("Name"), max_length=150)

    def __init__(self, data: Any, group: Group) -> None:
        super().__init__(data, initial={"name": group.name})
        self.group = group
        held = list(groups.held_by(group)) if group.pk else []
        for number, (title, section) in enumerate(groups.SECTIONS):
            choices = [
                (name, text if group.name in groups.READY else _permission_label(name))
                for name, text in section.items()
            ]
            self.fields[f"section{number}"] = forms.MultipleChoiceField(
                label=title, choices=choices, initial=held, required=False, widget=forms.CheckboxSelectMultiple
            )

    def clean_name(self) -> str:
        if groups.name_in_use(self.cleaned_data["name"], besides=self.group):
            raise forms.ValidationError(render_message(people.GROUP_NAME_IN_USE))
        return str(self.cleaned_data["name"])

    def permissions(self) -> set[str]:
        return {name for field, names in self.cleaned_data.items() if field != "name" for name in names}
