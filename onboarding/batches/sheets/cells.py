"""What a spreadsheet program does to a value, and whether the value survived it."""

import re
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from django.utils.translation import gettext_lazy as _

from portal.core.phrases import Refused

MOST_ROWS = 20_000
MOST_COLUMNS = 256
# Where spreadsheet programs end; it bounds the time spent on empty rows.
LAST_ROW = 2**20
# The header is looked for among this many rows that hold something.
TITLE_ROWS = 50


class Mark(StrEnum):
    """What is known of a cell besides its text."""

    TYPED = "typed"
    # The value is whole, but not as it was typed: 1.042 or TRUE.
    RESPELT = "respelt"
    FRACTION = "fraction"
    PADDING = "padding"
    DIGITS = "digits"
    DATE = "date"
    FORMULA = "formula"
    ERROR = "error"
    GARBLED = "garbled"


class Record(NamedTuple):
    """A row that holds something. Both are keyed by the cell's position, and leave blank cells out."""

    number: int
    cells: dict[int, str]
    marks: dict[int, Mark]
    # In a CSV, the number of fields, blank ones included.
    width: int = 0


Records = Iterator[Record]

LOSSES = {
    Mark.RESPELT: _("The spreadsheet did not keep this as it was typed. Format the column as text and type it again."),
    Mark.PADDING: _("This cell's format may hide leading zeros. Format the column as text and type it again."),
    Mark.DIGITS: _("The spreadsheet rounded this long number. Format the column as text and type it again."),
    Mark.DATE: _("The spreadsheet made a date of this. Format the column as text, type it again and save as XLSX."),
    Mark.FRACTION: _("The spreadsheet made a decimal of this. Format the column as text, retype it and save as XLSX."),
    Mark.FORMULA: _("This formula has no saved value. Open the file in a spreadsheet program and save it again."),
    Mark.ERROR: _("This cell holds a formula's error. Mend the formula, or type the value."),
    Mark.GARBLED: _("Some characters were lost in saving. Type them again and save as XLSX or CSV UTF-8."),
}

MONTH = "(?:jan|fe[bv]|mar|a[pb]r|ma[yi]|jun|jul|aug|ago|se[pt]|o[cu]t|nov|de[cz])"
SCIENTIFIC = re.compile(r"-?\d(?:[.,]\d+)?E\+\d+", re.IGNORECASE)
ERROR = re.compile(r"#(?:N/[AD]|(?:REF|DIV/0|VALUE|VALOR|N[UÚ]M|NULL|NULO|ERROR)!|(?:NAME|NOME)\?|#{3,})")
DATE = re.compile(
    rf"\d\d?/\d\d?/(?:\d\d|\d{{4}})(?: \d\d?:[\d:]+)?|\d{{4}}-\d\d-\d\d[ T]00:00:00"
    rf"|\d\d?[-/]{MONTH}\.?(?:[-/]\d{{2,4}})?|{MONTH}\.?[-/]\d\d",
    re.IGNORECASE,
)
DECIMAL = re.compile(r"\d+,\d+|\d+\.0{1,2}")


def loss(text: str, mark: str | None, *, is_id: bool = False, secret: bool = False) -> str | None:
    """Why the cell cannot be trusted, without quoting it. Only a workbook's cells have a mark."""
    text = text.strip()
    if not secret and (mark == Mark.RESPELT or (mark == Mark.FRACTION and not is_id)):
        return None
    if mark and mark != Mark.TYPED:
        return str(LOSSES[Mark(mark)])
    if "\ufffd" in text:
        return str(LOSSES[Mark.GARBLED])
    if mark and secret:
        # A secret may look like anything, and a text cell is the only way to say so.
        return None
    if SCIENTIFIC.fullmatch(text):
        return str(LOSSES[Mark.DIGITS])
    if ERROR.fullmatch(text):
        return str(LOSSES[Mark.ERROR])
    if is_id and not mark and DATE.fullmatch(text):
        return str(LOSSES[Mark.DATE])
    if is_id and not mark and DECIMAL.fullmatch(text):
        return str(LOSSES[Mark.FRACTION])
    return None


def too_many_rows() -> Refused:
    return Refused(_("The sheet has more than 20,000 rows. Split it into smaller files."))
