"""What calamine leaves out of a tab, and a person sees: number formats, hidden rows and merged cells."""

import posixpath
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element, fromstring, iterparse
from zipfile import ZipFile

from onboarding.batches.sheets.cells import MAX_COLUMNS, MAX_ROWS, Mark
from onboarding.batches.sheets.numbers import CURRENCY

# A row's number, counted from 1, and a column's position, counted from 0.
Place = tuple[int, int]
# The formats that an XLSX names by number alone. Of the others, the dates are known to calamine.
BUILT_IN = {
    **dict.fromkeys(("0", "1", "49"), ""),
    **dict.fromkeys(("5", "6", "7", "8", "42", "44"), '"$"#,##0'),
    **dict.fromkeys(("9", "10"), "0%"),
    **dict.fromkeys(("11", "48"), "0E+00"),
}
GROUPED = "#,##0"
TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
CALC = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}"


@dataclass
class Layout:
    formats: dict[Place, str] = field(default_factory=dict)
    # Cells that calamine takes for empty, though they are not.
    marks: dict[Place, Mark] = field(default_factory=dict)
    hidden: set[int] = field(default_factory=set)
    # The last row of each merged cell.
    merged_until: dict[Place, int] = field(default_factory=dict)


def of_archive(archive: ZipFile, tab_name: str) -> Layout:
    return (_of_ods if "content.xml" in archive.namelist() else _of_xlsx)(archive, tab_name)


def of_xls(data: bytes, tab_name: str) -> Layout:
    import xlrd

    book = xlrd.open_workbook(file_contents=data, formatting_info=True, on_demand=True, logfile=sys.stderr)
    tab, layout = book.sheet_by_name(tab_name), Layout()
    formats = [book.format_map[style.format_key].format_str or "" for style in book.xf_list]
    for row in range(tab.nrows):
        filled = ((position, cell) for position, cell in enumerate(tab.row(row)) if cell.value != "")
        layout.formats |= {(row + 1, position): formats[cell.xf_index] for position, cell in filled}
    layout.hidden = {row + 1 for row, info in tab.rowinfo_map.items() if info.hidden}
    layout.merged_until = {(first + 1, position): last for first, last, position, _end in tab.merged_cells}
    return layout


def _of_xlsx(archive: ZipFile, tab_name: str) -> Layout:
    """Read an XLSX tab's layout. Tags are matched without their namespace, which differs in strict XLSX."""
    parts = {name.lower().replace("\\", "/"): name for name in archive.namelist()}

    def links(part: str) -> dict[str, str]:
        """The parts that this one refers to, by the id and by the type of the reference."""
        folder, name = posixpath.split(part)
        return {
            key: posixpath.normpath(posixpath.join("/", folder, link.attrib["Target"])).lstrip("/").lower()
            for link in fromstring(archive.read(parts[posixpath.join(folder, "_rels", f"{name}.rels")]))
            for key in (link.attrib["Id"], posixpath.basename(link.attrib["Type"]))
        }

    book = links("")["officeDocument"]
    linked = links(book)
    [tab] = (tab for tab in fromstring(archive.read(parts[book])).iterfind("*/{*}sheet") if tab.get("name") == tab_name)
    [tab_id] = (value for key, value in tab.attrib.items() if key.endswith("}id"))
    styles = parts.get(linked.get("styles", ""))
    formats = _xlsx_formats(fromstring(archive.read(styles))) if styles else {}
    return _scan_xlsx((element for _end, element in iterparse(archive.open(parts[linked[tab_id]]))), formats)


def _xlsx_formats(styles: Element) -> dict[str, str]:
    """Each cell style's number format."""
    codes = BUILT_IN | {each.get("numFmtId"): each.get("formatCode", "") for each in styles.iterfind("*/{*}numFmt")}
    cell_styles = styles.iterfind("{*}cellXfs/{*}xf")
    return {str(index): codes.get(style.get("numFmtId", "0"), GROUPED) for index, style in enumerate(cell_styles)}


def _scan_xlsx(elements: Iterator[Element], formats: dict[str, str]) -> Layout:
    layout, number = Layout(), 0
    for element in elements:
        if element.tag.endswith("}mergeCell"):
            first, _colon, last = element.attrib["ref"].partition(":")
            layout.merged_until[_place(first)] = _place(last or first)[0]
        elif element.tag.endswith("}row"):
            number, position = int(element.get("r", number + 1)), -1
            if element.get("hidden") in ("1", "true") or element.get("ht") == "0":
                layout.hidden.add(number)
            for cell in element:
                position = _place(cell.attrib["r"])[1] if "r" in cell.attrib else position + 1
                if len(cell) and (number_format := formats.get(cell.get("s", "0"))):
                    layout.formats[number, position] = number_format
                if len(cell) and cell[0].tag.endswith("}f") and not _has_saved_value(cell):
                    layout.marks[number, position] = Mark.FORMULA
            element.clear()
    return layout


def _has_saved_value(formula_cell: Element) -> bool:
    # One whose value is empty text has the type "str".
    return formula_cell.get("t") in ("str", "inlineStr") or bool(formula_cell.findtext("{*}v"))


def _place(reference: str) -> Place:
    letters, column = reference.rstrip("0123456789"), 0
    for letter in letters.upper():
        column = 26 * column + ord(letter) - ord("A") + 1
    return int(reference[len(letters) :]), column - 1


def _of_ods(archive: ZipFile, tab_name: str) -> Layout:
    layout, in_tab, number = Layout(), False, 1
    for event, element in iterparse(archive.open("content.xml"), ("start", "end")):
        if event == "start" and element.tag == f"{TABLE}table":
            in_tab = element.get(f"{TABLE}name") == tab_name
        elif event == "end" and element.tag == f"{TABLE}table-row":
            repeats = int(element.get(f"{TABLE}number-rows-repeated", 1)) if in_tab else 0
            # The empty end of a tab is one row, repeated a million times.
            if any(len(cell) or cell.get(f"{TABLE}formula") for cell in element):
                for each in range(number, number + min(repeats, MAX_ROWS)):
                    _scan_ods_row(element, each, layout)
            number += repeats
            element.clear()
    return layout


def _scan_ods_row(row: Element, number: int, layout: Layout) -> None:
    if row.get(f"{TABLE}visibility") in ("collapse", "filter"):
        layout.hidden.add(number)
    end = 0
    for cell in row:
        start, end = end, end + int(cell.get(f"{TABLE}number-columns-repeated", 1))
        shown = "".join(text for line in cell.iterfind("{*}p") for text in line.itertext())
        for position in range(start, min(end, MAX_COLUMNS)) if shown or cell.get(f"{TABLE}formula") else ():
            if cell.get(f"{CALC}value-type") == "error":
                layout.marks[number, position] = Mark.ERROR
            elif not len(cell) and not cell.get(f"{OFFICE}value-type"):
                layout.marks[number, position] = Mark.FORMULA
            elif cell.get(f"{OFFICE}value"):
                # An ODS keeps a number as it is shown too, which is as good as its format.
                layout.formats[number, position] = _format_showing(shown)
            if span := cell.get(f"{TABLE}number-rows-spanned"):
                layout.merged_until[number, position] = number + int(span) - 1


def _format_showing(shown: str) -> str:
    """007 gives 000, CLI-42 gives those letters and 00, and 1.042,00 gives a format that groups digits."""
    if re.fullmatch(r"-?(0|[1-9]\d*([.,\s]\d{3})*)[.,]\d+", shown):
        return GROUPED
    if re.fullmatch(r"-?[\d.,]+(E\+\d+|\s?%)", shown):
        return "0%" if "%" in shown else "0E+00"
    if CURRENCY.fullmatch(shown):
        return BUILT_IN["5"]
    return "".join("0" if character.isdecimal() else f"\\{character}" for character in shown)
