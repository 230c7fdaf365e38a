"""What importing a sheet would do, row by row. It writes nothing, and makes no query per row."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar, cast

from django.db import models
from django.utils.translation import gettext_lazy as _

from onboarding.batches.catalogue import Catalogue
from onboarding.batches.sheets.columns import REQUIRED, TITLES
from onboarding.batches.sheets.losses import Content, loss
from onboarding.batches.sheets.reading import Cells, Sheet
from onboarding.models import State
from onboarding.models.tenant import IN_USE
from onboarding.services.tenant_requests import KnownTenant, TemplateChoice, TenantRequest, Validator
from portal.core.errors import ServiceError
from portal.core.messages import Message, render_message
from portal.core.text import fold, tidy

T = TypeVar("T")
# (column, text, mark) -> what that cell was found to mean. Most columns repeat a few cells on every row.
Meanings = dict[tuple[str, str, str | None], Any]
REPLACEABLE = (State.REJECTED, State.DISCARDED)
CONTENTS: dict[str, Content] = {"name": "name", "external_id": "id"}
REVIVING = Message(
    "row_revives", _("This request was cancelled or discarded before. Importing it creates the tenant after all.")
)
SHARING = Message(
    "row_shared", _("It was requested before, and is not provisioned yet. This row leaves it to that request.")
)
# What a preview says of the whole sheet, by the count that it is about.
NOTICES = {
    "revived": _("Rows that were cancelled or discarded before, and will now be created: %(revived)s."),
    "hidden": _("Rows that are hidden or filtered out in the sheet, and will be left out: %(hidden)s."),
}
SKIPPING = _("Skipped rows are tenants that the portal already has. Changed cells in them are not applied.")


class Verdict(models.TextChoices):
    NEW = "new", _("New")
    REPLACES = "replaces", _("Replaces a request")
    SKIPPED = "skipped", _("Skipped")
    HIDDEN = "hidden", _("Hidden in the sheet")
    INVALID = "invalid", _("Has errors")


class Remark(NamedTuple):
    """An error or warning on a row, under its column's title. No message quotes a variable's value."""

    title: str
    message: Message
    blocking: bool = True

    def __str__(self) -> str:
        return render_message(self.with_title())

    def with_title(self) -> Message:
        titled = Message("cell_remark", _("%(title)s: %(message)s"), title=self.title, message=self.message)
        return titled if self.title else self.message


@dataclass
class Line:
    number: int
    request: TenantRequest = field(default_factory=lambda: TenantRequest("", "", TemplateChoice(), None))
    verdict: Verdict = Verdict.NEW
    known: KnownTenant | None = None
    remarks: list[Remark] = field(default_factory=list)
    # Columns that could not be read, of which nothing more is said or shown.
    unread: set[str] = field(default_factory=set)

    @property
    def tone(self) -> str:
        return {Verdict.INVALID: "bad", Verdict.NEW: "good", Verdict.REPLACES: "info"}.get(self.verdict, "plain")

    @property
    def creates(self) -> bool:
        return self.verdict in (Verdict.NEW, Verdict.REPLACES)

    @property
    def revives(self) -> bool:
        return self.known is not None and self.known.state == State.DISCARDED and self.creates

    @property
    def outcome(self) -> tuple[object, ...]:
        """All that the preview shows of the row and that the sheet alone does not decide."""
        if not self.creates:
            return (self.verdict.value,)
        request = self.request
        keys = [(value.key, value.secret) for value in request.variables]
        return (
            self.verdict.value,
            request.template.code,
            request.shared_agent and request.shared_agent.pk,
            keys,
            self.remarks,
        )


@dataclass
class Plan:
    # Faults of the header, which no row can get past.
    errors: list[str]
    lines: list[Line]

    @cached_property
    def counts(self) -> dict[str, int]:
        verdicts = Counter(line.verdict for line in self.lines)
        return {
            "ready": 0 if self.errors else verdicts[Verdict.NEW] + verdicts[Verdict.REPLACES],
            "skipped": verdicts[Verdict.SKIPPED],
            "invalid": verdicts[Verdict.INVALID],
            "hidden": verdicts[Verdict.HIDDEN],
            "revived": sum(line.revives for line in self.lines),
            "warned": sum(any(not remark.blocking for remark in line.remarks) for line in self.lines),
        }

    @property
    def digest(self) -> str:
        """A hash that changes if the portal would now do something else with any row."""
        return hashlib.sha256(repr([line.outcome for line in self.lines]).encode()).hexdigest()[:16]

    @property
    def notices(self) -> dict[str, str]:
        return {name: text % self.counts for name, text in NOTICES.items() if self.counts[name]}

    def require_valid(self, *, rows_too: bool = True) -> None:
        if self.errors or (rows_too and self.counts["invalid"]):
            raise ServiceError(
                "sheet_has_errors", _("The sheet has errors, so nothing was queued. Mend them and import it again.")
            )


def same_name(name: str, known: KnownTenant) -> bool:
    return fold(name) in (fold(known.name), fold(known.platform_name))


def plan(sheet: Sheet, *, include_hidden: bool = False) -> Plan:
    catalogue, hidden = Catalogue(), set(() if include_hidden else sheet.hidden)
    meanings: Meanings = {}
    every_line = [_read(number, cells, sheet.titles, catalogue, meanings) for number, cells in sheet.rows]
    lines = []
    for line in every_line:
        if line.number in hidden:
            line.verdict, line.remarks = Verdict.HIDDEN, []
        else:
            lines.append(line)
    validator = Validator([line.request for line in lines])
    for line in lines:
        _check(line, validator, sheet.titles)
    _flag_repeats(lines, sheet.titles.get("external_id", ""), lambda request: request.external_id)
    _flag_repeats(lines, sheet.titles.get("name", ""), lambda request: fold(request.name))
    for line in lines:
        if line.unread or any(remark.blocking for remark in line.remarks):
            line.verdict = Verdict.INVALID
    return Plan(sheet.errors, every_line)


def _read(number: int, cells: Cells | None, titles: dict[str, str], catalogue: Catalogue, meanings: Meanings) -> Line:
    line = Line(number, unread={column for column in REQUIRED if column not in titles})
    if cells is None:
        message = Message(
            "row_too_wide",
            _("This row reaches into a column with no title. Title the column, or look for a stray separator."),
        )
        return Line(number, remarks=[Remark("", message)], unread=set(TITLES))

    def reject(column: str, message: Message) -> None:
        line.remarks.append(Remark(titles[column], message))
        line.unread.add(column)

    def take(column: str, meaning: Callable[[str], T], otherwise: T) -> T:
        if column not in titles:
            return otherwise
        text, mark = cells.get(column, ("", None))
        if (column, text, mark) in meanings:
            return cast(T, meanings[column, text, mark])
        if lost := loss(text, mark, CONTENTS.get(column, "other")):
            reject(column, lost)
            return otherwise
        try:
            found = meaning(tidy(text))
        except ServiceError as reason:
            reject(column, reason.message)
            return otherwise
        if column not in CONTENTS:
            meanings[column, text, mark] = found
        return found

    request = line.request
    request.name, request.external_id = take("name", str, ""), take("external_id", str, "")
    request.domain = take("domain", str.lower, "")
    request.template = take("template", catalogue.template, request.template)
    request.shared_agent = take("agent", catalogue.agents.__getitem__, None)
    request.first_load = take("first_load", catalogue.answers.__getitem__, False)
    for column, (text, mark) in cells.items():
        if column not in TITLES:
            value = catalogue.value(request.template, column, text)
            if lost := loss(text, mark, catalogue.content_of(value)):
                line.remarks.append(Remark(titles[column], lost))
                line.unread.add(f"var:{value.key}")
            elif value.value:
                request.variables.append(value)
    return line


def _check(line: Line, validator: Validator, titles: dict[str, str]) -> None:
    request = line.request
    line.known = known = validator.by_external_id.get(request.external_id)
    if known and known.state in REPLACEABLE:
        line.verdict = Verdict.REPLACES
        if line.revives:
            line.remarks.append(Remark("", REVIVING, blocking=False))
    elif known and request.name and same_name(request.name, known):
        # Nothing in the row is applied, so nothing in it can be wrong.
        line.verdict, line.remarks, line.unread = Verdict.SKIPPED, [], set()
        if known.state not in IN_USE:
            line.remarks.append(Remark("", SHARING, blocking=False))
        return
    for problem in validator.check(
        request, correcting=known.pk if known and line.verdict == Verdict.REPLACES else None
    ):
        column = problem.field if problem.key is None else f"var:{problem.key}"
        if column not in line.unread:
            title = titles.get(column) or titles.get(f"secret:{problem.key}") or problem.key or ""
            line.remarks.append(Remark(title, problem.message, problem.blocking))


def _flag_repeats(lines: list[Line], title: str, key: Callable[[TenantRequest], str]) -> None:
    """Put an error on every row that shares a value with another, since nothing says which is the right one."""
    groups = defaultdict(list)
    for line in lines:
        groups[key(line.request)].append(line)
    for text, group in groups.items():
        for line in group if text and len(group) > 1 else []:
            other = group[1] if line is group[0] else group[0]
            message = Message(
                "row_repeated", _("Row %(row)s has the same value. Each row needs its own."), row=other.number
            )
            line.remarks.append(Remark(title, message))
