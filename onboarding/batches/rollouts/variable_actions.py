"""The rollouts that set variables. The values wait encrypted in the rows, and are never among their remarks."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from django import forms
from django.core.validators import MaxLengthValidator
from django.utils.text import Truncator
from django.utils.translation import gettext_lazy as _

from onboarding.batches.importing import known_tenants
from onboarding.batches.importing.catalogue import Catalogue
from onboarding.batches.models import Batch, Row
from onboarding.batches.rollouts import variable_copies
from onboarding.batches.rollouts.actions import Options, Outcome, Planned, already, skip, will
from onboarding.batches.rollouts.tenant_actions import NOT_IN_USE, TenantAction, jobs_about
from onboarding.batches.rollouts.variable_sheet import VariableRow, read_variables
from onboarding.batches.sheets import reading
from onboarding.forms.asking import SecretBox
from onboarding.forms.paste import unix_newlines
from onboarding.models import Tenant, TenantJob, Variable
from onboarding.models.catalogue import KEY_LENGTH
from onboarding.services import validation, variables
from onboarding.services.permissions import CHANGE_VARIABLES
from onboarding.services.validation import VariableInput
from portal.audit.trail import Actor
from portal.core.errors import ServiceError
from portal.core.messages import Message, render_message
from portal.core.text import tidy
from portal.jobs.models import Job
from portal.jobs.runner import JobRun
from portal.ui.forms import NameField
from portal.upstream import findings

MASK = "••••••"
MAX_ERRORS_SHOWN = 20
# The job found these before it sent anything.
NOT_SENT = ("variables_changed_remotely", "variables_would_wipe")
NO_VALUES = Message("rollout_no_values", _("The sheet has no values for it, or its row is hidden."))


def pack(values: list[VariableInput], warnings: list[Message]) -> dict[str, Any]:
    """One tenant's `Row.secret`."""
    return {"values": [vars(value) for value in values], "warnings": warnings}


def _values(row: Row) -> list[VariableInput]:
    return [VariableInput(**value) for value in row.secret["values"]] if row.secret else []


class ValueForm(forms.Form):
    key = NameField(label=_("Key"), max_length=KEY_LENGTH)
    value = forms.CharField(
        label=_("Value"),
        strip=False,
        # `max_length` would have the browser cut a secret without a word. A line break arrives as two characters.
        validators=[MaxLengthValidator(2 * validation.MAX_VALUE_LENGTH)],
        widget=SecretBox({"rows": 2, "autocomplete": "off", "spellcheck": "false", "class": "mono"}),
    )
    secret = forms.BooleanField(
        label=_("Secret"), required=False, help_text=_("A variable that is secret on a tenant stays secret there.")
    )

    def clean(self) -> None:
        if not self.errors:
            given = self.cleaned_data
            given["value"] = unix_newlines(given["value"])
            for problem in validation.check_variables([VariableInput(**given)], ()):
                if problem.blocking:
                    self.add_error(None, render_message(problem.message))


class SetVariable(TenantAction):
    name, label, rank = "variable", _("Set a variable"), 30
    help = _("Give one variable the same value on every tenant.")
    permissions = (CHANGE_VARIABLES,)
    form_class: type[forms.Form] = ValueForm
    reads_platform = holds_input = True

    def options(self, form: Any, tenant_ids: list[int]) -> Options:
        return {"key": form.cleaned_data["key"]}

    def secrets(self, form: Any, tenant_ids: list[int]) -> dict[int, Any]:
        given, catalogue, packed = form.cleaned_data, Catalogue(), {}
        column = f"{'secret' if given['secret'] else 'var'}:{given['key']}"
        tenants = Tenant.objects.only("template").in_bulk(tenant_ids).values()
        stored = known_tenants.stored_variables(tenants)
        for tenant in tenants:
            values = [catalogue.value_for(tenant, stored[tenant.pk], column, given["value"])]
            problems = validation.check_variables(values, catalogue.expected[tenant.template_id])
            packed[tenant.pk] = pack(values, [problem.message for problem in problems])
        return packed

    def title(self, options: Options) -> Message:
        return Message("rollout_variable", _("Set %(key)s"), key=options["key"])

    def refresh(self, batch: Batch, rows: list[Row], run: JobRun) -> dict[int, Message]:
        return variable_copies.refresh(batch, run)

    def plan(self, options: Options, rows: list[Row], tenants: list[Tenant]) -> Iterator[Planned]:
        merges, copies, changes = findings.put_merges(), _copies(rows), defaultdict(list)
        sent = jobs_about(tenants, TenantJob.CHANGE_VARIABLES, TenantJob.SEND_VALUES).filter(
            progress__has_key="sent_over"
        )
        for tenant_id, pk, keys in sent.values_list("subject_id", "pk", "arguments__keys"):
            changes[tenant_id].append((pk, keys))
        for row, tenant in zip(rows, tenants, strict=True):
            copy = copies[tenant.pk]
            given = {value.key: value for value in _as_for(copy, _values(row))}
            touched = [each for each in copy if each.key in given]
            shown = {each.key: each.value for each in touched if not (each.agent or each.secret)}
            # A key's per-agent values travel with it.
            hidden = [each for each in (touched if merges else copy) if each.secret and not each.withheld]
            wiped = sorted({each.key for each in hidden if each.agent or each.key not in given})
            if not (given and tenant.in_use):
                yield skip(NOT_IN_USE if given else NO_VALUES)
            elif why := variables.undone_by_customer(tenant, given.values()):
                yield skip(why)
            elif not tenant.variables_unconfirmed and all(
                not v.secret and shown.get(v.key) == v.value for v in given.values()
            ):
                yield already(Message("rollout_has_values", _("It has these values already.")))
            elif wiped:
                yield skip(_would_wipe(", ".join(wiped)))
            else:
                # A new secret shows only as the job that sent it.
                last = max((pk for pk, keys in changes[tenant.pk] if not keys or given.keys() & keys), default=0)
                before = sorted((each.key, each.agent, each.secret, each.value or "") for each in touched)
                what = Message("rollout_will_set", _("Set %(keys)s."), keys=", ".join(given))
                yield will(what, version=(tenant.platform_id, before, last), warnings=row.secret["warnings"])

    def details(self, rows: list[Row]) -> Iterator[list[str]]:
        copies = _copies(rows)
        for row in rows:
            copy = copies[row.tenant_id]
            old = {each.key: _shown(each.value, each.secret) for each in copy if not each.agent}
            yield [f"{v.key}: {old.get(v.key, '—')} → {_shown(v.value, v.secret)}" for v in _as_for(copy, _values(row))]

    def start(self, options: Options, row: Row, tenant: Tenant, actor: Actor) -> None:
        variables.request_change(tenant, _as_for(list(tenant.variables.all()), _values(row)), [], actor)

    def judge(self, row: Row, tenant: Tenant, jobs: list[Job]) -> Outcome:
        job = jobs[0]
        if job.error and job.error["code"] in NOT_SENT and "sent_over" not in job.progress:
            return Outcome(Row.Stage.SKIPPED, job.error)
        return super().judge(row, tenant, jobs)

    def in_doubt(self, tenant: Tenant, job: Job) -> bool:
        return "sent_over" in job.progress and "differing" not in job.progress


def _copies(rows: list[Row]) -> dict[int | None, list[Variable]]:
    found: dict[int | None, list[Variable]] = defaultdict(list)
    for variable in Variable.objects.filter(tenant__in=[row.tenant_id for row in rows]):
        found[variable.tenant_id].append(variable)
    return found


def _as_for(copy: list[Variable], values: list[VariableInput]) -> list[VariableInput]:
    """Give the values the spelling, secrecy and description that the tenant's have, which a fresh read may show."""
    own = {each.key.casefold(): each for each in copy if not each.agent}
    own |= {each.key: each for each in copy if not each.agent}
    for value in values:
        if known := own.get(value.key) or own.get(value.key.casefold()):
            value.key, value.secret, value.description = known.key, value.secret or known.secret, known.description
    return values


def _shown(value: str | None, secret: bool) -> str:
    return MASK if secret else json.dumps(Truncator(value or "").chars(80), ensure_ascii=False)


def _would_wipe(keys: str) -> Message:
    return Message(
        "rollout_would_wipe",
        _(
            "The change could wipe %(keys)s, which the portal cannot read. Give those secrets too in a sheet, "
            "or run the platform check to learn whether they would be kept."
        ),
        keys=keys,
    )


def errors_in(rows: list[VariableRow]) -> list[str]:
    label = _("Row")
    return [f"{label} {row.number}: {render_message(problem)}" for row in rows for problem in row.problems]


def secrets_in(rows: list[VariableRow]) -> dict[int, Any]:
    return {row.tenant.pk: pack(row.values, row.warnings) for row in rows if row.tenant and row.values}


class SheetForm(forms.Form):
    sheet = forms.FileField(
        label=_("Spreadsheet"),
        help_text=_(
            "Its columns are external_id, and var:KEY or secret:KEY for each variable. "
            "A blank cell changes nothing. The file is not kept."
        ),
    )

    def clean_sheet(self) -> Any:
        file = self.cleaned_data["sheet"]
        try:
            self.rows = read_variables(reading.read(file.read()))
        except ServiceError as error:
            raise forms.ValidationError(str(error)) from None
        if errors := errors_in(self.rows):
            raise forms.ValidationError(errors[:MAX_ERRORS_SHOWN])
        return file


class SetVariablesFromSheet(SetVariable):
    name, label = "variables", _("Set variables from a sheet")
    help = _("Give each tenant its own values.")
    form_class = SheetForm

    def options(self, form: Any, tenant_ids: list[int]) -> Options:
        return self.options_for(form.cleaned_data["sheet"].name, form.rows, tenant_ids)

    @staticmethod
    def options_for(name: str, rows: list[VariableRow], tenant_ids: list[int]) -> Options:
        named = {row.tenant.pk for row in rows if row.tenant}
        return {"sheet": tidy(name)[:200], "unchosen": len(named - set(tenant_ids))}

    def secrets(self, form: Any, tenant_ids: list[int]) -> dict[int, Any]:
        return secrets_in(form.rows)

    def title(self, options: Options) -> Message:
        return Message("rollout_variables", _("Set variables from %(sheet)s"), sheet=options["sheet"])

    def notices(self, options: Options) -> list[Any]:
        text = _("Tenants that are in the sheet but were not chosen, and so stay as they are: %(unchosen)s.")
        return [text % options] if options["unchosen"] else []
