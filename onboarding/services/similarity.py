"""Tells which names may be the same customer's."""

import re

from portal.core.text import fold

FILLER = {"id", "ltda", "sa", "me", "epp", "eireli"}
BRACKETED = r"\(.*?\)|\[.*?\]"


def similarity_key(name: str, external_id: str | None) -> str:
    """What is left of a name without case, accents, punctuation, ids and the legal form. Look-alikes share it."""
    folded = fold(name)
    text = _without_id(folded, fold(external_id or ""))
    words = re.findall(r"[^\W_]+", re.sub(rf"\bs[./]a\b|['’]|{BRACKETED}", "", text))
    kept = [word for word in words if word not in FILLER and not re.search(r"\d", word)]
    return ("".join(kept) or folded)[:255]


def branch_numbers(name: str, external_id: str | None) -> str:
    """The numbers in a name, such as the 40 of "Loja 40", but for its own id and those in brackets."""
    text = _without_id(name, external_id or "")
    return " ".join(number.lstrip("0") or "0" for number in re.findall(r"\b\d+\b", re.sub(BRACKETED, "", text)))


def _without_id(name: str, external_id: str) -> str:
    # A short id could be a part of any word.
    return name.replace(external_id, " ") if len(external_id) > 3 else name
