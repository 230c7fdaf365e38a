"""From a file's bytes to its rows, by column. Nothing here touches the database or the disk."""

from itertools import islice
from typing import NamedTuple

from django.utils.translation import gettext_lazy as _

from onboarding.batches.sheets import delimited, xlsx
from onboarding.batches.sheets.cells import MOST_ROWS, TITLE_ROWS, Record, too_many_rows
from onboarding.batches.sheets.columns import Header, is_header, read_header
from portal.core.phrases import Refused

MOST_BYTES = 20 * 2**20
TOO_LARGE = _("The file is larger than 20 MB. Split it into smaller files.")
OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"

# Column -> the cell's text and its `Mark`, if it has one.
Cells = dict[str, tuple[str, str | None]]


class Sheet(NamedTuple):
    """Plain data, so that a draft can hold it."""

    titles: dict[str, str]
    errors: list[str]
    # Each row's number and cells; None for a row with a value under no title.
    rows: list[tuple[int, Cells | None]]


def read(data: bytes) -> Sheet:
    if len(data) > MOST_BYTES:
        raise Refused(TOO_LARGE)
    if data.startswith(OLE_SIGNATURE):
        raise Refused(_("This is an old XLS workbook, or one with a password. Save it as XLSX with no password."))
    records = xlsx.records(data) if data.startswith(b"PK\x03\x04") else delimited.records(data)
    top = next((record for record in islice(records, TITLE_ROWS) if is_header(record.cells.values())), None)
    if top is None:
        raise Refused(
            _("No header row was found. Use CSV, TSV or XLSX with the columns name, external_id, template, agent.")
        )
    header = read_header(top.cells)
    below = list(islice(records, MOST_ROWS + 1))
    if len(below) > MOST_ROWS:
        raise too_many_rows()
    # A separator inside a secret makes its row wider than the rest, even if the last cell is blank.
    width = max(top.width, min(record.width for record in below) if len(below) > 1 else 0)
    rows = [(record.number, _by_column(record, header) if record.width <= width else None) for record in below]
    if not rows:
        raise Refused(_("The sheet has no rows under its header. Add one row for each tenant."))
    return Sheet(header.titles, header.errors, rows)


def _by_column(record: Record, header: Header) -> Cells | None:
    # Such a row has probably slid sideways, and a secret may now stand in any column.
    if not record.cells.keys() <= header.columns.keys():
        return None
    return {
        column: (text, record.marks.get(position))
        for position, text in record.cells.items()
        if (column := header.columns[position])
    }
