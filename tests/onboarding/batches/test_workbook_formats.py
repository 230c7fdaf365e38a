"""Workbooks as other programs write them, and ones that describe far more than they hold."""

import pytest

from onboarding.batches.sheets import reading
from onboarding.batches.sheets.losses import loss
from portal.core.errors import ServiceError
from portal.core.messages import render_message
from tests.onboarding.batches.sheets import (
    HEADER,
    as_ods,
    as_xls,
    as_xlsx,
    customers,
    parts_of,
    rewritten,
    texts,
    zipped,
)

ROW = ["Confeitaria São Brás", "m1", "default", "dedicado"]
EXPECTED = [dict(zip(HEADER, ROW, strict=True))]
TAB = "xl/worksheets/sheet1.xml"


def strict(workbook):
    for old, new in [(b"spreadsheetml/2006", b"spreadsheetml"), (b"officeDocument/2006/rel", b"officeDocument/rel")]:
        workbook = rewritten(workbook, b"schemas.openxmlformats.org/" + old, b"purl.oclc.org/ooxml/" + new)
    return workbook


def without(workbook, part):
    return zipped({name: content for name, content in parts_of(workbook).items() if name != part})


def with_shared_string(text, rows):
    """A workbook in which each row has this one string in ten cells."""
    parts = parts_of(as_xlsx([[*HEADER, *(f"var:K{n}" for n in range(6))]]))
    row = b"<row>" + b'<c t="s"><v>0</v></c>' * 10 + b"</row>"
    parts[TAB] = parts[TAB].replace(b"</row>", b"</row>" + row * rows)
    parts["xl/sharedStrings.xml"] = f"<sst><si><t>{text}</t></si></sst>"
    return zipped(parts)


@pytest.mark.parametrize(
    "write",
    [
        as_ods,
        as_xls,
        lambda rows: strict(as_xlsx(rows)),
        lambda rows: rewritten(as_xlsx(rows), b"<fill><patternFill /></fill>", b"<fill/>"),
        lambda rows: without(as_xlsx(rows), "xl/styles.xml"),
        lambda rows: without(as_xlsx(rows), "xl/sharedStrings.xml"),
    ],
)
def test_every_kind_of_workbook_reads_the_same(write):
    workbook = write([[], ["", *HEADER], [], ["", *ROW]])

    assert texts(workbook) == EXPECTED
    assert reading.read(workbook).rows[0][0] == 4


@pytest.mark.parametrize(
    ("stored", "text"), [("Caf_x00E9_", "Café"), ("a_x005f_b_x000d_", "a_b\r"), ("ab_x005F_x000D_cd", "ab_x000D_cd")]
)
def test_an_escape_is_undone_exactly_once(stored, text):
    assert texts(with_shared_string(stored, 1))[0]["name"] == text


@pytest.mark.parametrize(
    ("write", "cell", "text"),
    [
        (as_xls, 1042, "1042"),
        (as_xls, (7, "000"), "007"),
        (as_xls, (1043, '"R$" #,##0.00'), None),
        (lambda rows: strict(as_xlsx(rows)), (7, "000"), "007"),
        (as_ods, (1042, "1042"), "1042"),
        (as_ods, (1042, "1.042,00"), "1042"),
        (as_ods, (7, "007"), "007"),
        (as_ods, (42, "CLI-42"), "CLI-42"),
        (as_ods, (191, "00.000.000/0001-91"), "00.000.000/0001-91"),
        (as_ods, (1043, "R$ 1.043,00"), None),
        (as_ods, (1, "100%"), None),
        (as_ods, (12345700000000, "1,23E+13"), None),
    ],
)
def test_a_numeric_id_is_read_as_it_is_shown_or_refused(write, cell, text):
    [(_number, cells)] = reading.read(write([["", *HEADER], ["", "Loja", cell]])).rows

    assert (None if loss(*cells["external_id"], "id") else cells["external_id"][0]) == text


@pytest.mark.parametrize(
    "write",
    [
        lambda rows: as_xlsx(rows, lambda book: setattr(book.active.row_dimensions[3], "hidden", True)),
        lambda rows: as_ods(rows, hidden=[3]),
        lambda rows: as_xls(rows, hidden=[3]),
    ],
)
def test_a_hidden_row_is_known_in_every_format(write):
    assert reading.read(write([HEADER, *customers(3)])).hidden == [3]


@pytest.mark.parametrize("write", [as_xlsx, as_ods, as_xls])
def test_a_workbook_that_was_cut_short_is_refused(write):
    with pytest.raises(ServiceError, match="damaged"):
        reading.read(write([HEADER, *customers(50)])[:600])


def test_an_ods_keeps_its_merged_cells_and_errors():
    workbook = as_ods([HEADER, ["A", "1", "default", "MERGED"], ["B", "2", "#N/A"]])
    workbook = rewritten(workbook, b"><text:p>MERGED", b' table:number-rows-spanned="2"><text:p>Nuvem')

    _first, (_number, second) = reading.read(workbook).rows

    assert second["agent"][0] == "Nuvem"
    assert "formula's error" in render_message(loss(*second["template"], "other"))


def repeated_ods_row():
    workbook = as_ods([HEADER, ["x" * 20_000] * 4], hidden=[2])
    return rewritten(workbook, b'table:visibility="filter"', b'table:number-rows-repeated="20000"')


@pytest.mark.parametrize(
    "make",
    [
        lambda: with_shared_string("x" * 20_000, 5000),
        lambda: with_shared_string("x" * 20_000, 101),
        lambda: as_xls([HEADER, *[["x" * 20_000] * 4] * 300]),
        lambda: as_xlsx([HEADER, ROW], lambda book: book.active.cell(1_000_000, 16_000, "x")),
        lambda: as_xlsx(
            [HEADER, ["x" * 20_000], *[[None, 1]] * 1100], lambda book: book.active.merge_cells("A2:A1102")
        ),
        repeated_ods_row,
    ],
)
def test_a_small_file_that_describes_too_much_is_refused(make):
    with pytest.raises(ServiceError, match="20 million characters"):
        reading.read(make())
