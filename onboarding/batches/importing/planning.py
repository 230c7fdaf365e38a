"""What importing a sheet would do, row by row. It writes nothing, and makes no query per row."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from django.utils.functional import cached_property
from django.utils.translation import gettext_lazy as _

from onboarding.batches.importing import known_tenants
from onboarding.batches.importing.catalogue import Catalogue
from onboarding.batches.importing.known_tenants import same_name
from onboarding.batches.importing.lines import Line, LineReader, Remark, Verdict
from onboarding.batches.sheets import columns
from onboarding.batches.sheets.reading import Sheet
from onboarding.models import State, Tenant
from onboarding.models.tenant import BY_PLATFORM_ID
from onboarding.services.record_changes import RecordChange, Records
from onboarding.services.tenant_requests import Validator
from onboarding.services.validation import Problem
from portal.core.errors import ServiceError
from portal.core.messages import Message
from portal.core.text import fold

REPLACEABLE = (State.REJECTED, State.DISCARDED)
REVIVING = Message(
    "row_revives", _("This request was cancelled or discarded before. Importing it creates the tenant after all.")
)
SHARING = Message(
    "row_shared", _("It was requested before, and is not provisioned yet. This row leaves it to that request.")
)
UNAPPLIED = Message("cells_unapplied", _("Changed, but not applied, because the portal already has this tenant."))
UNCOMPARED = Message(
    "cells_uncompared", _("Not applied, because the portal already has this tenant. Secrets are not compared.")
)
NOTHING_TO_ASK = Message(
    "row_nothing_to_ask", _("No variable is blank, so nothing is asked of the customer, and the tenant is created now.")
)
NOT_PERMITTED = Message(
    "row_not_permitted", _("Your account may not change a customer's record. Ask an administrator.")
)
# What a preview says of the whole sheet, by the count that it is about.
NOTICES = {
    "revived": _("Rows that were cancelled or discarded before, and will now be created: %(revived)s."),
    "asking": _("Rows that will wait for the customer's values before they are created: %(asking)s."),
    "unapplied": _(
        "Rows with changed cells that are not applied: %(unapplied)s. Of a tenant that exists, a sheet changes only "
        "the record. For its variables or template, use a rollout or the tenant's page."
    ),
    "hidden": _("Rows that are hidden or filtered out in the sheet, and will be left out: %(hidden)s."),
}
IGNORING = _("These columns of the export are only for reading, and are not applied: %(titles)s.")


@dataclass
class Plan:
    # Faults of the header, which no row can get past.
    errors: list[str]
    lines: list[Line]
    ignored: Sequence[str] = ()

    @cached_property
    def counts(self) -> dict[str, int]:
        verdicts = Counter(line.verdict for line in self.lines)
        return {
            "ready": 0 if self.errors else verdicts[Verdict.NEW] + verdicts[Verdict.REPLACES],
            "updated": 0 if self.errors else verdicts[Verdict.UPDATES],
            "skipped": verdicts[Verdict.SKIPPED],
            "invalid": verdicts[Verdict.INVALID],
            "hidden": verdicts[Verdict.HIDDEN],
            "revived": sum(line.revives for line in self.lines),
            "asking": sum(line.creates and bool(line.request.asked_keys) for line in self.lines),
            "unapplied": sum(line.unapplied for line in self.lines),
            "warned": sum(any(not remark.blocking for remark in line.remarks) for line in self.lines),
        }

    @property
    def has_work(self) -> bool:
        return bool(self.counts["ready"] or self.counts["updated"])

    @property
    def digest(self) -> str:
        """A hash that changes if the portal would now do something else with any row."""
        return hashlib.sha256(repr([line.outcome for line in self.lines]).encode()).hexdigest()[:16]

    @property
    def notices(self) -> dict[str, str]:
        notices = {name: text % self.counts for name, text in NOTICES.items() if self.counts[name]}
        return notices | ({"ignored": IGNORING % {"titles": ", ".join(self.ignored)}} if self.ignored else {})

    def require_valid(self, *, rows_too: bool = True) -> None:
        if self.errors or (rows_too and self.counts["invalid"]):
            raise ServiceError(
                "sheet_has_errors", _("The sheet has errors, so nothing was queued. Mend them and import it again.")
            )


def plan(sheet: Sheet, *, include_hidden: bool = False, may_change_records: bool = True) -> Plan:
    catalogue, hidden = Catalogue(), set(() if include_hidden else sheet.hidden)
    reader = LineReader(sheet, catalogue)
    every_line = [reader.read(number, cells) for number, cells in sheet.rows]
    lines = []
    for line in every_line:
        if line.number in hidden:
            line.verdict, line.remarks = Verdict.HIDDEN, []
        else:
            lines.append(line)
    checker = Checker(sheet, lines, catalogue, may_change_records)
    for line in lines:
        checker.check(line)
    flag_repeated_tenants(lines, sheet)
    # Tenants that exist may share a name with a discarded request.
    _flag_repeats(lines, sheet.titles.get("name", ""), lambda line: fold(line.request.name), only_new=True)
    for line in lines:
        if line.unread or any(remark.blocking for remark in line.remarks):
            line.verdict = Verdict.INVALID
    _flag_shared_cnpjs(lines, sheet.titles.get("cnpj", "CNPJ"))
    return Plan([*sheet.errors, *checker.header_errors], every_line, sheet.ignored)


class Checker:
    """Gives each line its verdict and remarks. It reads what it needs once, for the whole sheet."""

    def __init__(self, sheet: Sheet, lines: list[Line], catalogue: Catalogue, may_change_records: bool) -> None:
        self._sheet, self._catalogue, self._may_change_records = sheet, catalogue, may_change_records
        self._variable_columns = [column for column in sheet.titles if columns.is_variable(column)]
        self._tenants = known_tenants.by_reference({line.request.external_id for line in lines})
        known = set(self._tenants.values())
        self._records = Records(known)
        compares = self._variable_columns or "ask_customer" in sheet.titles
        self._variables = known_tenants.stored_variables(known if compares else ())
        self._requests = [line.request for line in lines]
        self._missing = [column for column in columns.TO_CREATE if column not in sheet.titles]
        # A sheet of known tenants needs none of those columns, so there only a row with an unknown id lacks them.
        all_new = not known and len(self._missing) < len(columns.TO_CREATE)
        self.header_errors = [columns.missing(column) for column in self._missing] if all_new else []

    @cached_property
    def _validator(self) -> Validator:
        return Validator(self._requests)

    def check(self, line: Line) -> None:
        line.known = known = self._tenants.get(line.request.external_id)
        if line.contacts:
            self._merge_contacts(line)
        asks_again = line.describes_request and not self._missing and not self._sheet.exported
        if known is None or (known.state in REPLACEABLE and asks_again):
            self._check_request(line)
        elif line.request.name and not same_name(line.request.name, known):
            self._add(line, "external_id", known_tenants.other_name(known))
        else:
            self._check_known(line, known)

    def _merge_contacts(self, line: Line) -> None:
        """Add or update each of a row's several contacts, as a row with one does."""
        contacts = self._records.current(line.known).contacts
        for contact in line.contacts:
            if contact not in contacts:
                contacts = self._records.preview(None, RecordChange(contacts=contacts, contact=contact))[0].contacts
        line.request.record.contacts = contacts

    def _check_request(self, line: Line) -> None:
        request, known = line.request, line.known
        if self.header_errors or "external_id" not in self._sheet.titles:
            line.unread |= {*self._missing, *{"external_id"} - self._sheet.titles.keys()}
        elif request.external_id.startswith(BY_PLATFORM_ID):
            return self._add(line, "external_id", known_tenants.UNKNOWN)
        elif self._missing:
            unknown = Message(
                "row_cannot_create",
                _("No tenant has this id. Check it or, to create a tenant, add these columns: %(titles)s."),
                titles=", ".join(self._missing),
            )
            return self._add(line, "external_id", unknown)
        line.requests_tenant = True
        if known:
            line.verdict = Verdict.REPLACES
            if line.revives:
                self._add(line, "", REVIVING, blocking=False)
        request.variables += self._catalogue.to_ask(request, self._variable_columns, line.ask_customer, line.unread)
        self._add_problems(line, self._validator.check(request, correcting=known.pk if known else None))
        if line.ask_customer and not request.asked_keys:
            self._add(line, "ask_customer", NOTHING_TO_ASK, blocking=False)
        # Under another name, a discarded request's id goes to a new tenant.
        self._compare_record(line, None if known and line.revives and not same_name(request.name, known) else known)
        if line.version and not self._may_change_records and any(each.old for each in line.differences):
            line.refuse(NOT_PERMITTED)

    def _check_known(self, line: Line, known: Tenant) -> None:
        titles = self._sheet.titles
        changed = dict(known_tenants.changed_columns(line, known, self._variables[known.pk], self._catalogue))
        # Only the record is applied, so nothing else in the row can be wrong.
        line.unread &= {"name", *columns.RECORD_TITLES}
        line.remarks = [remark for remark in line.remarks if remark.title in map(titles.get, line.unread)]
        line.verdict = Verdict.SKIPPED
        self._add_problems(line, self._compare_record(line, known))
        if known.state == State.CLOSED:
            # An export lists closed customers too. Left as it is, such a row asks for nothing.
            if line.version or line.remarks or changed or not self._sheet.exported:
                line.refuse(known_tenants.CLOSED)
            return
        if line.version and not self._may_change_records:
            line.refuse(NOT_PERMITTED)
        elif line.version:
            line.verdict = Verdict.UPDATES
        line.unapplied = any(changed.values())
        for sure, message in ((True, UNAPPLIED), (False, UNCOMPARED)):
            if named := [titles[column] for column in changed if changed[column] == sure]:
                line.remarks.append(Remark(", ".join(named), message, blocking=False))
        line.follows = line.describes_request and not self._sheet.exported
        if line.follows and not known.in_use:
            self._add(line, "", SHARING, blocking=False)

    def _compare_record(self, line: Line, tenant: Tenant | None) -> list[Problem]:
        if not line.request.record:
            return []
        new, problems = self._records.preview(tenant, line.request.record)
        line.records = self._records.current(tenant), new
        line.version = known_tenants.version(*line.records) if tenant else ""
        return problems

    def _add_problems(self, line: Line, problems: list[Problem]) -> None:
        titles = self._sheet.titles
        for message, field, key, blocking in problems:
            column = f"var:{key}" if key is not None else "notes" if field == "note" else field
            if column not in line.unread:
                title = titles.get(column) or titles.get(f"secret:{key}") or key or ""
                line.remarks.append(Remark(title, message, blocking))

    def _add(self, line: Line, column: str, message: Message, blocking: bool = True) -> None:
        if column not in line.unread:
            line.remarks.append(Remark(self._sheet.titles.get(column, ""), message, blocking))


def flag_repeated_tenants(lines: list[Line], sheet: Sheet) -> None:
    """A tenant may be named in two ways, so rows are compared by the tenant that they name."""
    title = sheet.titles.get("external_id", "")
    _flag_repeats(lines, title, lambda line: line.known.reference if line.known else line.request.external_id)


def _flag_shared_cnpjs(lines: list[Line], title: str) -> None:
    """Warn of each new CNPJ that another tenant or row has too. One company may well have two tenants."""
    groups = defaultdict(list)
    for line in lines:
        if line.records and line.verdict != Verdict.INVALID and line.records[0].cnpj != line.records[1].cnpj:
            groups[line.records[1].cnpj].append(line)
    changing = {line.known.pk for group in groups.values() for line in group if line.known}
    others = Tenant.objects.exclude(cnpj="").exclude(state__in=[State.DISCARDED, State.CLOSED])
    holders = others.values_list("pk", "cnpj", "name") if groups else []
    names = {cnpj: name for pk, cnpj, name in holders if pk not in changing}
    for cnpj, group in groups.items():
        for line in group if cnpj in names else []:
            text = _("Also the CNPJ of “%(name)s”. Check that this is not the same customer.")
            line.remarks.append(Remark(title, Message("cnpj_shared", text, name=names[cnpj]), blocking=False))
        for line, other in _with_another(group if cnpj and cnpj not in names else []):
            text = _("Also the CNPJ of row %(row)s. Check that this is not the same customer.")
            line.remarks.append(Remark(title, Message("cnpj_repeated", text, row=other), blocking=False))


def _with_another(group: list[Line]) -> list[tuple[Line, int]]:
    """Each line of a group of several, with the number of another."""
    return [(line, group[line is group[0]].number) for line in group] if len(group) > 1 else []


def _flag_repeats(lines: list[Line], title: str, key: Callable[[Line], str], *, only_new: bool = False) -> None:
    """Put an error on every row that shares a value with another, since nothing says which is the right one."""
    groups = defaultdict(list)
    for line in lines:
        groups[key(line)].append(line)
    for text, group in groups.items():
        for line, other in _with_another(group if text else []):
            message = Message("row_repeated", _("Row %(row)s has the same value. Each row needs its own."), row=other)
            if line.creates or not only_new:
                line.remarks.append(Remark(title, message))
