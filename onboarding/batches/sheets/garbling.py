"""Recognises text that was saved in one encoding and read in another. It never tries to mend it."""

# ruff: noqa: RUF003

import re

# What Windows-1252 shows for the bytes that follow the first of a UTF-8 character.
SECOND_BYTE = "[\xa0-\xbf€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ]"
LETTER = "[A-Za-z]"

PLAIN_SIGNS = [
    # Bytes that are no text at all.
    "[\ufffd\x80-\x9f]",
    # UTF-8 read as Windows-1252: SÃ£o. A word in capitals may really end in Ã, as in “IRMÃ” or MAÇÃ®.
    rf"(?!(?<=[A-ZÇ])Ã(?:[\xa0’]|[”»…–—™®](?!{LETTER})))[ÂÃÌ]{SECOND_BYTE}",
    f"â€{SECOND_BYTE}",
    # UTF-8 read as Mac Roman or as an MS-DOS code page: S√£o, S├úo.
    r"[√├┬][^\x00-\x7f]",
    # Mac Roman or an MS-DOS code page read as Windows-1252: S‹o, Caf‚, JosŽ, SÆo.
    f"(?<={LETTER})(?:[‹›‡ˆ‰]{LETTER}|[‡‚])",
    "(?<=[a-z])[ÆŽŸ](?![A-Za-z])",
    f"(?<={LETTER})[ÆŽŸƒ][a-z]",
]
# Someone could mean these, so they count only where saving as UTF-8 would settle it.
LIKELY_SIGNS = [
    # Escrit—rio, Ara£jo, Araœjo, Log’stica, ESCRITîRIO, SÌO
    "(?<=[a-z])[—–™¡¢£¤“][a-z]",
    "(?<=[a-z])œ[b-df-hj-np-tv-z]",
    f"(?<={LETTER}[a-z])’[b-df-hj-np-tv-z][a-z]{{2}}",
    "(?<=[A-Z])[ƒîòåæïëµ€][A-Z]{2}",
    "(?<=[A-Z])ÌO",
    # Another alphabet altogether.
    "[À-ÿ]{5}",
]


def _any_of(signs: list[str]) -> re.Pattern[str]:
    # Every sign begins outside ASCII, and saying so makes the search several times quicker.
    return re.compile(rf"(?=[^\x00-\x7f])(?:{'|'.join(signs)})")


PLAINLY = _any_of(PLAIN_SIGNS)
LIKELY = _any_of(PLAIN_SIGNS + LIKELY_SIGNS)
LOST_LETTER = re.compile(rf"{LETTER}\?+{LETTER}")


def is_garbled(text: str) -> bool:
    return not text.isascii() and bool(PLAINLY.search(text))


def has_lost_letters(name: str) -> bool:
    """Whether a question mark stands for a letter that the file's encoding lacked, as in S?o."""
    return "?" in name and bool(LOST_LETTER.search(name))


def looks_misread(text: str) -> bool:
    """Whether a file that is not Unicode shows any sign of a wrong encoding. If so, no accent is trusted."""
    return bool(LIKELY.search(text))
