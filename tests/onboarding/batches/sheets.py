"""Shorthands for writing sheets and importing them."""

import csv
import io
import zipfile
from xml.sax.saxutils import escape

import xlwt
from openpyxl import Workbook

from onboarding.batches.importing import importer, planning
from onboarding.batches.sheets import reading
from onboarding.services.signals import tenants_written
from portal.audit.trail import Actor
from portal.jobs import runner
from portal.jobs.models import Job
from tests.support.work import reload

HEADER = ["name", "external_id", "template", "agent"]


def customers(count, start=0, template="default"):
    return [[f"Cliente {n}", f"c{n}", template, "dedicated"] for n in range(start, start + count)]


def as_csv(rows, delimiter=",", encoding="utf-8"):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue().encode(encoding)


def as_xlsx(rows, change=None):
    """A cell is a value, or a (value, number format) pair. `change` may alter the workbook before it is saved."""
    book = Workbook()
    for number, row in enumerate(rows, 1):
        for position, content in enumerate(row, 1):
            value, number_format = content if isinstance(content, tuple) else (content, None)
            cell = book.active.cell(number, position, value)
            cell.number_format = number_format or cell.number_format
            cell.data_type = "s" if number_format == "@" else cell.data_type
    if change:
        change(book)
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


def as_xls(rows, hidden=()):
    book = xlwt.Workbook()
    tab = book.add_sheet("Clientes")
    for number, row in enumerate(rows):
        tab.row(number).hidden = number + 1 in hidden
        for position, content in enumerate(row):
            value, number_format = content if isinstance(content, tuple) else (content, "General")
            tab.write(number, position, value, xlwt.easyxf(num_format_str=number_format))
    book.save(file := io.BytesIO())
    return file.getvalue()


def as_ods(rows, hidden=()):
    """A cell is text, or a (number, how it is shown) pair."""

    def cell(content):
        number, shown = content if isinstance(content, tuple) else (None, content)
        kind = '"string"' if number is None else f'"float" office:value="{number}"'
        return f"<table:table-cell office:value-type={kind}><text:p>{escape(shown)}</text:p></table:table-cell>"

    body = "".join(
        f'<table:table-row table:visibility="{"filter" if number in hidden else "visible"}">'
        f"{''.join(map(cell, row))}</table:table-row>"
        for number, row in enumerate(rows, 1)
    )
    spaces = (f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text"))
    content = (
        f"<office:document-content {' '.join(spaces)}><office:body><office:spreadsheet>"
        f'<table:table table:name="Clientes">{body}<table:table-row table:number-rows-repeated="1048000">'
        '<table:table-cell table:number-columns-repeated="16384"/></table:table-row></table:table>'
        "</office:spreadsheet></office:body></office:document-content>"
    )
    mimetype = "application/vnd.oasis.opendocument.spreadsheet"
    return zipped({"mimetype": mimetype, "META-INF/manifest.xml": "<manifest/>", "content.xml": content})


def zipped(parts):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return file.getvalue()


def parts_of(workbook):
    with zipfile.ZipFile(io.BytesIO(workbook)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewritten(workbook, old, new):
    parts = parts_of(workbook)
    assert any(old in part for part in parts.values())
    return zipped({name: part.replace(old, new) for name, part in parts.items()})


def texts(data):
    sheet = reading.read(data)
    assert sheet.errors == []
    return [{column: text for column, (text, _mark) in cells.items()} for _number, cells in sheet.rows]


def plan_of(rows, *more_titles, write=as_csv):
    return planning.plan(reading.read(write([[*HEADER, *more_titles], *rows])))


def start(rows, *more_titles, actor=None, **options):
    """A batch whose rows are all stored, and whose first ones are released."""
    batch, job = importer.queue(plan_of(rows, *more_titles), "clientes.csv", actor or Actor.system(), **options)
    runner.run_in_process(job)
    return reload(batch)


def half_stored(monkeypatch, actor, rows, *titles, **options):
    """A batch whose storing job was told to stop after three rows."""
    monkeypatch.setattr(importer, "ROWS_AT_ONCE", 3)
    batch, job = importer.queue(plan_of(rows, *titles), "a.csv", actor, **options)

    def stop(**kwargs):
        runner.stopping.set()

    tenants_written.connect(stop)
    try:
        runner.run_job(job.pk)
    finally:
        tenants_written.disconnect(stop)
        runner.stopping.clear()
    return reload(batch), job


def run_rows():
    while job := Job.objects.due().filter(queue="batches").first():
        runner.run_job(job.pk)
