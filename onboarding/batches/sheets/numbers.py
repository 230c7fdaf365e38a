"""The text that a workbook's cell shows. A number's format is the only record of how it was typed."""

import functools
import operator
import re
from decimal import Decimal

from onboarding.batches.sheets.cells import Mark

# Spreadsheets keep 15 significant digits, and show 6 in scientific form, which is all that a CSV then keeps.
FIRST_ROUNDED = 10**15
SCIENTIFIC_DIGITS = 6
LITERAL = r'"[^"]*"|\\.'
SECTION = re.compile(rf"(?:{LITERAL}|[^;])+")
CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=)(-?\d+(?:\.\d+)?)\]")
TESTS = {"<=": operator.le, ">=": operator.ge, "<>": operator.ne, "<": operator.lt, ">": operator.gt, "=": operator.eq}
# Zeros and literal characters alone, as in 000 or 00\.000\-00.
MASK_PART = re.compile(rf"{LITERAL}|[0 ()/-]")
# The value as it is, with literal text around it, as in "CLI-"General or "CLI-"@.
AFFIXED = re.compile(rf"((?:{LITERAL}|[ ()/-])*)(?:general|@)((?:{LITERAL}|[ ()/-])*)", re.IGNORECASE)
UNPADDED = re.compile(r"[^0]*0?(\.[0#?]*)?[^0]*")
SYMBOL = r"(?:(?:R|US)?\$|[€£])"
CURRENCY = re.compile(rf"[-(]?(?:{SYMBOL}\s*-?\d[\d.,\s]*|\d[\d.,\s]*(?:{SYMBOL}|%))\)?")


def as_text(value: float, number_format: str) -> tuple[str, Mark]:
    if abs(value) >= FIRST_ROUNDED:
        return "?", Mark.DIGITS
    if value != int(value):
        return format(Decimal(f"{value:.15g}"), "f"), Mark.FRACTION
    text = str(int(value))
    section = next(
        (shape for test, shape in _sections(number_format) if not test or TESTS[test[0]](value, test[1])), ""
    )
    if not section or AFFIXED.fullmatch(section):
        return _affixed(text, section), Mark.NUMBER
    parts = MASK_PART.findall(section)
    if "0" in parts and "".join(parts) == section:
        return text if value < 0 else _filled(parts, text), Mark.NUMBER
    symbols = re.sub(LITERAL, "", section).upper()
    if "E+" in symbols:
        return text, Mark.RESPELT if len(text.strip("-0")) > SCIENTIFIC_DIGITS else Mark.DIGITS
    if "%" in symbols:
        return text, Mark.FRACTION
    if not UNPADDED.fullmatch(symbols):
        return text, Mark.PADDING
    return text, Mark.AMOUNT if re.search(r"[^#0?.,\s\"\\]", section) or "[$" in number_format else Mark.RESPELT


def with_affixes(text: str, number_format: str) -> str:
    """A text cell as its format shows it."""
    if "@" not in number_format:
        return text
    return _affixed(text, _sections(number_format)[-1][1])


def _affixed(text: str, section: str) -> str:
    if not (affixes := AFFIXED.fullmatch(section)):
        return text
    before, after = ("".join(map(_literal, MASK_PART.findall(affix))) for affix in affixes.groups())
    # Spaces beside the value only align it.
    return f"{before.lstrip()}{text}{after.rstrip()}"


def _literal(part: str) -> str:
    return part[1] if part.startswith("\\") else part.strip('"')


@functools.lru_cache(100)
def _sections(number_format: str) -> list[tuple[tuple[str, float] | None, str]]:
    """Each section's condition, and its shape without colours and spacing."""
    found = [(CONDITION.search(section), section) for section in SECTION.findall(number_format)]
    return [(test and (test[1], float(test[2])), _bare(shape)) for test, shape in found]


def _bare(shape: str) -> str:
    return re.sub(rf"({LITERAL})|\[.*?\]|[_*].", lambda part: part[1] or "", shape).lstrip("#")


def _filled(parts: list[str], digits: str) -> str:
    places = parts.count("0")
    digits = digits.zfill(places)
    spare = len(digits) - places + 1
    filling = iter([digits[:spare], *digits[spare:]])
    return "".join(next(filling) if part == "0" else _literal(part) for part in parts)
