"""Tables as downloads that a spreadsheet opens as text, never as formulas. Rows are read one at a time."""

import csv
import io
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import chain, islice
from typing import IO, Any

from django.http import FileResponse, Http404, StreamingHttpResponse
from django.http.response import HttpResponseBase
from django.utils import timezone, translation
from django.utils.http import content_disposition_header

from portal.core.db import release_connection

Rows = Iterable[Sequence[object]]
XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
# XML cannot carry these.
CONTROLS = dict.fromkeys({*range(32), 0xFFFE, 0xFFFF} - {9, 10, 13})


def download(filename_stem: str, header: Sequence[str], rows: Rows, file_format: str) -> HttpResponseBase:
    """A table as "csv" or "xlsx". Any other format is a 404, so a view may pass it straight from the URL."""
    filename = f"{filename_stem}.{file_format}"
    if file_format == "csv":
        headers = {"Content-Disposition": content_disposition_header(True, filename)}
        return StreamingHttpResponse(
            _csv(chain([header], rows), translation.get_language()), "text/csv; charset=utf-8", headers=headers
        )
    if file_format == "xlsx":
        return FileResponse(_xlsx(header, rows), as_attachment=True, filename=filename, content_type=XLSX)
    raise Http404


def text_cell(sheet: Any, value: object, *, bold: bool = False) -> Any:
    """A workbook cell that stays text, whatever it begins with."""
    # Imported late: every process loads the views, and few of them ever write a workbook.
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.styles import Font

    cell = WriteOnlyCell(sheet, _text(value))
    cell.data_type, cell.number_format = "s", "@"
    if bold:
        cell.font = Font(bold=True)
    return cell


def _text(value: object) -> str:
    if isinstance(value, datetime):
        return f"{timezone.localtime(value):%Y-%m-%d %H:%M:%S}"
    return "" if value is None else str(value).translate(CONTROLS)


def _escape_formula(value: object) -> str:
    text = _text(value)
    return f"'{text}" if text.lstrip().startswith(FORMULA_STARTS) or text.startswith(("\t", "\r")) else text


def _csv(rows: Iterator[Sequence[object]], language: str | None) -> Iterator[str]:
    """Yield the CSV in chunks. Brazilian Excel needs the BOM to read UTF-8, and splits on semicolons."""
    yield "\ufeff"
    while True:
        # The rows are made after the view has returned.
        with translation.override(language):
            chunk = [[_escape_formula(value) for value in row] for row in islice(rows, 500)]
        # A slow download must not keep one of the few database connections.
        release_connection()
        if not chunk:
            return
        buffer = io.StringIO()
        csv.writer(buffer, delimiter=";", quoting=csv.QUOTE_ALL).writerows(chunk)
        yield buffer.getvalue()


def _xlsx(header: Sequence[str], rows: Rows) -> IO[bytes]:
    from openpyxl import Workbook
    from openpyxl.utils import get_column_letter

    book = Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.freeze_panes = "A2"
    for number in range(1, len(header) + 1):
        sheet.column_dimensions[get_column_letter(number)].width = 24
    sheet.append([text_cell(sheet, title, bold=True) for title in header])
    for row in rows:
        sheet.append([value if type(value) in (int, float) else text_cell(sheet, value) for value in row])
    file = tempfile.TemporaryFile()  # noqa: SIM115 (the response closes it)
    book.save(file)
    file.seek(0)
    return file
