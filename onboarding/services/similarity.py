"""Tells which names may be the same customer's."""

import re

from portal.core.text import fold

FILLER = {"id", "ltda", "sa", "me", "epp", "eireli"}


def likeness(name: str, external_id: str | None) -> str:
    """What is left of a name without case, accents, punctuation, ids and the legal form. Look-alikes share it."""
    folded = fold(name)
    text = folded.replace(fold(external_id), " ") if external_id and len(external_id) > 3 else folded
    words = re.findall(r"[^\W_]+", re.sub(r"\bs[./]a\b|['’]|\(.*?\)|\[.*?\]", "", text))
    kept = [word for word in words if word not in FILLER and not re.search(r"\d", word)]
    return ("".join(kept) or folded)[:255]


def branch_numbers(name: str, external_id: str | None) -> str:
    """The numbers in a name, such as the 40 of "Loja 40", but for its own id and those in brackets."""
    text = name.replace(external_id, " ") if external_id and len(external_id) > 3 else name
    return " ".join(re.findall(r"\b0*(\d+)\b", re.sub(r"\(.*?\)|\[.*?\]", "", text)))
