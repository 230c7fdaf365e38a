"""Shorthands for writing sheets and importing them."""

import csv
import io

from openpyxl import Workbook

from onboarding.batches import intake, planning
from onboarding.batches.sheets import reading
from portal.audit.trail import Actor
from portal.jobs.running import run_here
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


def plan_of(rows, *more_titles, write=as_csv):
    return planning.plan(reading.read(write([[*HEADER, *more_titles], *rows])))


def start(rows, *more_titles, actor=None, **options):
    """A batch whose rows are all stored, and whose first ones are released."""
    batch, job = intake.queue(plan_of(rows, *more_titles), "clientes.csv", actor or Actor.system(), **options)
    run_here(job)
    return reload(batch)
