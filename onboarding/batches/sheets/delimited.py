"""CSV and TSV."""

import csv
import io
import re
from itertools import islice

from django.utils.translation import gettext_lazy as _

from onboarding.batches.sheets.cells import LAST_ROW, MAX_COLUMNS, TITLE_ROWS, Mark, Record, Records
from onboarding.batches.sheets.columns import is_header
from onboarding.batches.sheets.garbling import looks_misread
from portal.core.errors import ServiceError

DELIMITERS = ";,\t|"
# How exports keep a spreadsheet from reading 007 as a number.
FORMULA_TEXT = re.compile(r'\s*="([^"]*)"\s*')


def records(data: bytes) -> Records:
    """Split on the delimiter that yields a header. To that search a `sep=` line is one more title row."""
    # Imported late: every worker loads this module, and none reads a sheet.
    from bs4 import UnicodeDammit

    # Latin-1 takes any bytes, which keeps the library from guessing. What it adds to Windows-1252 shows as garbled.
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252", "latin-1"])
    text = decoded.unicode_markup or ""
    for delimiter in DELIMITERS:
        opening = list(islice(_split(text[:100_000], delimiter, strict=False), TITLE_ROWS))
        if any(is_header(record.cells.values()) for record in opening):
            found = _split(text, delimiter, strict=True)
            is_unicode = str(decoded.original_encoding).startswith("utf")
            return map(_mark_accents_garbled, found) if not is_unicode and looks_misread(text) else found
    return iter(opening)


def _mark_accents_garbled(record: Record) -> Record:
    record.marks.update({position: Mark.GARBLED for position, text in record.cells.items() if not text.isascii()})
    return record


def _unwrap_formulas(record: Record) -> None:
    for position, text in list(record.cells.items()):
        if formula := FORMULA_TEXT.fullmatch(text):
            record.cells[position], record.marks[position] = formula[1], Mark.UNWRAPPED
            if not formula[1].strip():
                del record.cells[position]


def _split(text: str, delimiter: str, *, strict: bool) -> Records:
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=strict)
    number, has_formulas = 0, '="' in text
    try:
        for number, row in enumerate(rows, 1):
            if number > LAST_ROW:
                raise ServiceError(
                    "sheet_too_long",
                    _("The file has over a million rows, counting empty ones. Delete those and save it."),
                )
            cells = {position: cell for position, cell in enumerate(row[:MAX_COLUMNS]) if cell.strip()}
            record = Record(number, cells, {}, len(row))
            if has_formulas:
                _unwrap_formulas(record)
            if cells:
                yield record
    except csv.Error:
        # Read leniently, an open quote would pull the next rows, secrets included, into one visible cell.
        raise ServiceError(
            "sheet_bad_quote",
            _("Row %(row)s has a misplaced quotation mark or an enormous cell. Mend it, or save as XLSX."),
            row=number + 1,
        ) from None
