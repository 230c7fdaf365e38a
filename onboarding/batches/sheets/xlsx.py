"""Workbooks."""

import io
import re
import warnings
import zipfile
from itertools import islice
from typing import Any

from django.utils.translation import gettext_lazy as _

from onboarding.batches.sheets import numbers
from onboarding.batches.sheets.cells import (
    LAST_ROW,
    MOST_COLUMNS,
    MOST_ROWS,
    TITLE_ROWS,
    Mark,
    Record,
    Records,
    too_many_rows,
)
from onboarding.batches.sheets.columns import is_header
from portal.core.phrases import Refused

MOST_UNPACKED = 60 * 2**20
HAS_VALUE = re.compile(rb"<v>[^<]|<is>")
MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})"')
ESCAPE = re.compile("_x(00[01][0-9A-F])_")

# It warns of styles and extensions that it drops, none of which we read.
warnings.filterwarnings("ignore", module="openpyxl")


def records(data: bytes) -> Records:
    try:
        _check_size(data)
        yield from _read(data)
    except Refused:
        raise
    except Exception:
        # A damaged workbook fails in zipfile, zlib, the XML parser or openpyxl, each with errors of its own.
        raise Refused(_("The file is damaged, or is not an XLSX workbook. Save it again as XLSX or CSV.")) from None


def _check_size(data: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(part.file_size for part in archive.infolist()) > MOST_UNPACKED:
            raise Refused(_("Unpacked, the workbook is larger than 60 MB. Copy the rows into a new one, or split it."))


def _read(data: bytes) -> Records:
    tabs = [tab for tab in _open(data, values=False) if tab.sheet_state == "visible" and _holds_tenants(tab)]
    if len(tabs) > 1:
        message = _("More than one tab holds tenants (%(names)s). Keep one tab in each file.")
        raise Refused(message, names=", ".join(tab.title for tab in tabs))
    if not tabs:
        return
    with tabs[0]._get_source() as source:
        xml = source.read()
    # Refuse before the slow parsing begins.
    if sum(bool(HAS_VALUE.search(row)) for row in xml.split(b"</row>")) > MOST_ROWS + TITLE_ROWS:
        raise too_many_rows()
    found = list(islice(_records(tabs[0]), MOST_ROWS + TITLE_ROWS + 1))
    if any(Mark.FORMULA in record.marks.values() for record in found):
        # openpyxl shows a formula or its saved value, never both, so only these files are read twice.
        saved = next(tab for tab in _open(data, values=True) if tab.title == tabs[0].title)
        formulas = {(r.number, at) for r in found for at, mark in r.marks.items() if mark == Mark.FORMULA}
        found = list(islice(_records(saved, formulas), len(found)))
    yield from _unmerged(found, xml)


def _unmerged(records: list[Record], xml: bytes) -> Records:
    """A cell that is merged down several rows shows its value on each of them, but is stored only on the first."""
    from openpyxl.utils import column_index_from_string

    ends = {(int(m[2]), column_index_from_string(m[1].decode()) - 1): int(m[3]) for m in MERGED.finditer(xml)}
    carried: dict[int, tuple[int, Record]] = {}
    for record in records:
        for position, (last, first) in carried.items():
            if record.number <= last:
                record.cells[position], record.marks[position] = first.cells[position], first.marks[position]
        carried |= {at: (end, record) for at in record.cells if (end := ends.get((record.number, at)))}
        yield record


def _open(data: bytes, *, values: bool) -> list[Any]:
    # Imported late: every process loads the views, and few of them ever read a workbook.
    from openpyxl import load_workbook

    return list(load_workbook(io.BytesIO(data), read_only=True, data_only=values, keep_links=False).worksheets)


def _holds_tenants(tab: Any) -> bool:
    return any(is_header(record.cells.values()) for record in islice(_records(tab), TITLE_ROWS))


def _records(tab: Any, formulas: set[tuple[int, int]] | None = None) -> Records:
    # Some programs state a wrong size, and openpyxl would stop there.
    tab.reset_dimensions()
    for number, row in enumerate(islice(tab.iter_rows(), LAST_ROW), 1):
        record = Record(number, {}, {})
        for position, cell in enumerate(row[:MOST_COLUMNS]):
            if cell.value is not None:
                text, mark = _content(cell)
                if text.strip():
                    record.cells[position], record.marks[position] = text, mark
            # A formula whose value is empty text has the type "str".
            elif formulas and (number, position) in formulas and cell.data_type != "str":
                record.cells[position], record.marks[position] = "=", Mark.FORMULA
        if record.cells:
            yield record


def _content(cell: Any) -> tuple[str, Mark]:
    value = cell.value
    if mark := {"f": Mark.FORMULA, "e": Mark.ERROR, "d": Mark.DATE}.get(cell.data_type):
        return "?", mark
    if isinstance(value, str):
        return ESCAPE.sub(lambda match: chr(int(match[1], 16)), value), Mark.TYPED
    if isinstance(value, bool):
        return str(value).lower(), Mark.RESPELT
    return numbers.as_text(value, cell.number_format)
