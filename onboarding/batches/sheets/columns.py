"""The header row: which columns exist, and how people may spell them."""

import difflib
import re
from collections.abc import Iterable
from typing import NamedTuple

from django.utils.translation import gettext as _

from portal.core.text import fold, tidy

# Each column's English and Portuguese title.
TITLES = {
    "name": "nome",
    "external_id": "external_id",
    "domain": "dominio",
    "template": "template",
    "agent": "agente",
    "first_load": "primeira_carga",
}
REQUIRED = ("name", "external_id", "template", "agent")
SPELLINGS = {title.replace("_", ""): column for column, other in TITLES.items() for title in (column, other)}
VARIABLE = re.compile(r"(var|secret) ?: ?(.+)", re.IGNORECASE)


class Header(NamedTuple):
    # Position -> column: one of TITLES, "var:KEY" or "secret:KEY"; None where the title is at fault.
    columns: dict[int, str | None]
    # Column -> its title as the sheet has it.
    titles: dict[str, str]
    errors: list[str]


def column_for(title: str) -> str | None:
    if variable := VARIABLE.fullmatch(tidy(title)):
        return f"{variable[1].lower()}:{variable[2]}"
    return SPELLINGS.get(re.sub(r"[ _-]", "", fold(title)))


def is_header(cells: Iterable[str]) -> bool:
    return len({column_for(cell[:100]) for cell in cells} & TITLES.keys()) >= 2


def read_header(cells: dict[int, str]) -> Header:
    header = Header({}, {}, [])
    seen = set()
    for position, text in cells.items():
        title, column = tidy(text)[:120], column_for(text)
        # var:KEY and secret:KEY are one variable.
        identity = re.sub("^secret:", "var:", column or "")
        header.columns[position] = None
        if column is None:
            message = _("Unknown column “%(title)s”. Did you mean “%(nearest)s”? Rename it or remove it.")
            header.errors.append(message % {"title": title, "nearest": _nearest(title)})
        elif identity in seen:
            header.errors.append(_("The column “%(title)s” repeats an earlier one. Keep only one.") % {"title": title})
        else:
            seen.add(identity)
            header.columns[position], header.titles[column] = column, title
    message = _("The column “%(title)s” is missing. Add it.")
    header.errors.extend(message % {"title": column} for column in REQUIRED if column not in seen)
    return header


def _nearest(title: str) -> str:
    prefix, key = re.fullmatch(r"(?:(\w*) ?: ?|(?i:var|secret)[ _.-])?(.*)", title).groups()  # type: ignore[union-attr]
    if prefix or key != title:
        return f"{'secret' if fold(title).startswith('s') else 'var'}:{key}"
    # A title in capitals that resembles no column is most likely a variable's key.
    close = difflib.get_close_matches(fold(title), [*TITLES, *TITLES.values()], 1, 0.6 if title.isupper() else 0)
    return close[0] if close else f"var:{title}"
