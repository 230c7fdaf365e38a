"""CSV and TSV."""

import csv
import io
from itertools import islice

from django.utils.translation import gettext_lazy as _

from onboarding.batches.sheets.cells import LAST_ROW, MOST_COLUMNS, TITLE_ROWS, Record, Records
from onboarding.batches.sheets.columns import is_header
from portal.core.phrases import Refused

DELIMITERS = ";,\t|"


def records(data: bytes) -> Records:
    """Split on the delimiter that yields a header. To that search a `sep=` line is one more title row."""
    # Imported late: every worker loads this module, and none reads a sheet.
    from bs4 import UnicodeDammit

    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    for delimiter in DELIMITERS:
        opening = islice(_split(text[:100_000], delimiter, strict=False), TITLE_ROWS)
        if any(is_header(record.cells.values()) for record in opening):
            return _split(text, delimiter, strict=True)
    return iter(())


def _split(text: str, delimiter: str, *, strict: bool) -> Records:
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=strict)
    number = 0
    try:
        for number, row in enumerate(rows, 1):
            if number > LAST_ROW:
                raise Refused(_("The file has over a million rows, counting empty ones. Delete those and save it."))
            if cells := {position: cell for position, cell in enumerate(row[:MOST_COLUMNS]) if cell.strip()}:
                yield Record(number, cells, {}, len(row))
    except csv.Error:
        # Read leniently, an open quote would pull the next rows, secrets included, into one visible cell.
        message = _("Row %(row)s has a misplaced quotation mark or an enormous cell. Mend it, or save as XLSX.")
        raise Refused(message, row=number + 1) from None
