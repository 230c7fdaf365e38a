"""Reads an XLSX, ODS or XLS workbook in a child process.

A few kilobytes can describe gigabytes of cells, and calamine ends its whole process when memory runs out.
"""

import json
import os
import subprocess
import sys

from django.utils.translation import gettext_lazy as _

from onboarding.batches.sheets.cells import Record, Records
from portal.core.errors import ServiceError

ZIP_SIGNATURE, OLE_SIGNATURE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
MAX_SECONDS = 60


def too_heavy() -> ServiceError:
    return ServiceError(
        "workbook_too_heavy",
        _(
            "The workbook is too large to read. It may hold 20 million characters in all, and no stray cells far from "
            "the table. Copy the rows into a new one, or split it."
        ),
    )


def is_workbook(data: bytes) -> bool:
    return data.startswith((ZIP_SIGNATURE, OLE_SIGNATURE))


def records(data: bytes) -> Records:
    command = [sys.executable, "-P", "-m", "onboarding.batches.sheets.workbook_process"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    try:
        child = subprocess.run(command, input=data, capture_output=True, env=environment, timeout=MAX_SECONDS)
    except subprocess.TimeoutExpired:
        raise too_heavy() from None
    if child.returncode < 0:
        raise too_heavy()
    if child.returncode:
        raise RuntimeError(f"The workbook reader could not run: {child.stderr.decode(errors='replace')}")
    answer = json.loads(child.stdout)
    if error := answer.get("error"):
        raise ServiceError.because(error)
    for number, hidden, cells in answer["rows"]:
        texts = {position: text for position, text, _mark in cells}
        yield Record(number, texts, {position: mark for position, _text, mark in cells}, hidden=hidden)
