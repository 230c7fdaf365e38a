"""The rows of the variable editor. Secrets stay on the server, in the draft; the page holds only each row's id."""

import re
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from django.http import QueryDict
from django.utils.translation import gettext as _

from onboarding import paste
from onboarding.models import TemplateVariable, Variable
from onboarding.orders import Value
from onboarding.rules import MOST_VARIABLES, UNSTORABLE, Problem
from portal.core.phrases import Refused
from portal.core.text import tidy


@dataclass
class Row:
    key: str = ""
    # None leaves the variable out; "" sends empty text.
    value: str | None = field(default=None, repr=False)
    description: str = ""
    secret: bool = True
    agent: str = ""
    required: bool = False
    # Pasted as null, and not yet put right.
    null: bool = False
    # The value is a stored secret, which unticking "secret" must not uncover.
    sealed: bool = False
    # The platform has this variable, so the row cannot be renamed or left out.
    fixed: bool = False
    # The platform holds a value here that we cannot read.
    unreadable: bool = False
    # The platform shows a value that we keep out of the page. Blank leaves it as it is.
    withheld: bool = False
    id: str = field(default_factory=lambda: secrets.token_hex(4))
    errors: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, variable: Variable, *, fixed: bool) -> Self:
        row = cls(variable.key, variable.value, variable.description, variable.secret, variable.agent, fixed=fixed)
        row.sealed = variable.secret and variable.value is not None
        row.unreadable, row.withheld = fixed and variable.secret and not variable.withheld, variable.withheld
        return row

    @property
    def kept(self) -> bool:
        """Whether the value stays out of the page. An input would also drop its line breaks."""
        return bool(self.value and (self.secret or self.sealed or re.search("[\0-\x1f\ud800-\udfff]", self.value)))

    @property
    def removable(self) -> bool:
        return not self.fixed or bool(self.agent and not (self.unreadable or self.withheld))

    def update(self, data: QueryDict) -> None:
        def posted(name: str) -> str:
            return data.get(f"{self.id}-{name}", "")

        was_kept = self.kept
        if not self.fixed:
            self.key, self.agent = tidy(posted("key")), tidy(posted("agent"))[:64]
        self.description, self.secret = tidy(posted("description")), bool(posted("secret"))
        if posted("value"):
            self.value, self.sealed, self.null = posted("value"), False, False
        elif posted("empty"):
            self.value, self.sealed, self.null = "", False, False
        elif not was_kept:
            self.value = None

    def fault(self) -> str | None:
        if self.null:
            return _("null is not a value. Type one, tick “Empty text”, or remove the row.")
        if self.sealed and not self.secret:
            return _("A stored secret cannot be made visible. Tick “Secret” again, or type the value anew.")
        if self.unreadable and not self.value:
            return _("Type this secret again: it cannot be read back, and sending without it could wipe it.")
        if self.fixed and self.value is None and not self.withheld:
            return _("Type a value, or tick “Empty text”.")
        return None


class Rows:
    def __init__(self, stored: Iterable[dict[str, Any]] = ()) -> None:
        self.rows = [Row(**row) for row in stored]
        self.errors: list[str] = []
        self.paste_error = ""

    def stored(self) -> list[dict[str, Any]]:
        return [asdict(row) | {"errors": []} for row in self.rows]

    def take(self, data: QueryDict, expected: Sequence[TemplateVariable]) -> None:
        """Take in what was typed, then the pasted text, then the button that was pressed."""
        shown = data.getlist("row")[: MOST_VARIABLES + 1]
        known = {row.id for row in self.rows}
        # A page left open in another tab may show rows that the draft has dropped.
        self.rows += [Row(id=row_id) for row_id in shown if row_id not in known and row_id.isalnum()]
        for row in self.rows:
            if row.id in shown:
                row.update(data)
        self.rows = [row for row in self.rows if not (row.removable and data.get("action") == f"remove-{row.id}")]
        try:
            self._add_pasted(paste.parse(data.get("paste", "")), expected)
        except Refused as reason:
            self.paste_error = str(reason)
        if data.get("action") == "add" and len(self.rows) < MOST_VARIABLES:
            self.rows.append(Row())

    def _add_pasted(self, items: list[paste.Pasted], expected: Sequence[TemplateVariable]) -> None:
        # Each row is filled once, so that a key pasted twice shows as two rows.
        fillable = {row.key: row for row in self.rows if row.key and not row.agent}
        if len(self.rows) + len(items) - len(fillable.keys() & {item.key for item in items}) > MOST_VARIABLES:
            raise Refused(_("A tenant takes at most %(limit)s variables here."), limit=MOST_VARIABLES)
        flags = {variable.key: variable.secret for variable in expected}
        for item in items:
            key = tidy(UNSTORABLE.sub("", item.key))
            if (row := fillable.pop(key, None)) is None:
                row = Row(key, secret=flags.get(key, True))
                self.rows.append(row)
            row.value, row.null, row.sealed = item.value, item.value is None, False
            row.description = tidy(UNSTORABLE.sub("", item.description)) or row.description
            row.secret = row.secret if item.secret is None else item.secret

    def follow(self, old: Sequence[TemplateVariable], new: Sequence[TemplateVariable]) -> None:
        """Swap one template's untouched rows for another's. Whatever was typed stays."""
        untouched = {(variable.key, variable.default or None) for variable in old}
        self.rows = [row for row in self.rows if (row.key, row.value) not in untouched]
        present = {row.key: row for row in self.rows}
        for variable in new:
            if row := present.get(variable.key):
                row.secret |= variable.secret
            else:
                self.rows.append(Row(variable.key, variable.default or None, variable.description, variable.secret))

    def mark_required(self, expected: Sequence[TemplateVariable]) -> None:
        required = {variable.key for variable in expected if variable.required}
        for row in self.rows:
            row.required = row.key in required and not row.agent

    def values(self) -> list[Value]:
        given = (row for row in self.rows if row.value is not None)
        return [Value(row.key, str(row.value), row.secret or row.sealed, row.description, row.agent) for row in given]

    def validate(self, problems: Iterable[Problem]) -> None:
        """Put each blocking problem on its row."""
        for row in self.rows:
            row.errors = [fault] if (fault := row.fault()) else []
        for problem in problems:
            if problem.blocking and problem.field == "variables":
                rows = [row for row in self.rows if row.key == problem.key and (row.key or row.value is not None)]
                for row in rows:
                    row.errors = row.errors or [problem.message]
                if not rows:
                    self.errors.append(problem.message)

    @property
    def valid(self) -> bool:
        return not (self.errors or self.paste_error or any(row.errors for row in self.rows))
