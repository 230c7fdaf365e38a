import re
import unicodedata

INVISIBLE = re.compile("[\x00-\x08\x0e-\x1f\x7f\u00ad\u200b-\u200f\u202a-\u202e\u2060\ufeff]")
TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[@-~]")
ACCENTS = re.compile("[\u0300-\u036f]")


def tidy(text: str) -> str:
    """A name as it was meant: composed accents, no invisible characters, single plain spaces."""
    return " ".join(unicodedata.normalize("NFC", INVISIBLE.sub("", TERMINAL_CODES.sub("", text))).split())


def fold(text: str) -> str:
    """The form in which text is compared and searched: no case, no accents."""
    return ACCENTS.sub("", unicodedata.normalize("NFKD", tidy(text))).casefold()


def is_token(text: str) -> bool:
    """Whether the text can travel in an Authorization header."""
    return bool(re.fullmatch(r"[!-~]{1,4096}", text))
