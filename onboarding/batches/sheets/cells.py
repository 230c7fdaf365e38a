"""Rows and cells as every reader gives them."""

from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from django.utils.translation import gettext_lazy as _

from portal.core.errors import ServiceError

MAX_ROWS = 20_000
MAX_COLUMNS = 256
# Where spreadsheet programs end; it bounds the time spent on empty rows.
LAST_ROW = 2**20
# The header is looked for among this many rows that hold something.
TITLE_ROWS = 50


class Mark(StrEnum):
    """What is known of a cell besides its text."""

    TYPED = "typed"
    NUMBER = "number"
    # A CSV's ="007", which a spreadsheet shows as 007.
    UNWRAPPED = "unwrapped"
    # The value is whole, but not as it was typed: 1.042 or TRUE.
    RESPELT = "respelt"
    # The same, and it is shown beside text that we cannot reproduce: R$ 1.042.
    AMOUNT = "amount"
    FRACTION = "fraction"
    PADDING = "padding"
    DIGITS = "digits"
    DATE = "date"
    FORMULA = "formula"
    ERROR = "error"
    GARBLED = "garbled"


class Record(NamedTuple):
    """A row that holds something. Both are keyed by the cell's position, and leave blank cells out."""

    number: int
    cells: dict[int, str]
    marks: dict[int, Mark]
    # In a CSV, the number of fields, blank ones included.
    width: int = 0
    # Hidden by hand or by a filter.
    hidden: bool = False


Records = Iterator[Record]


def too_many_rows() -> ServiceError:
    return ServiceError("sheet_too_many_rows", _("The sheet has more than 20,000 rows. Split it into smaller files."))
