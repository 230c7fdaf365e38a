"""The sidebar. Each app adds its own entries."""

from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, Any

from django.http import HttpRequest
from django.urls import reverse
from django.utils.translation import gettext_lazy as _

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

ONBOARDING, FILES, SYSTEM = range(3)
SECTIONS = [_("Onboarding"), _("Files"), _("Administration")]


@dataclass(frozen=True, order=True)
class Entry:
    section: int
    position: int
    label: "StrOrPromise"
    url_name: str
    icon: str
    permission: str


_entries: list[Entry] = []


def add(section: int, position: int, label: "StrOrPromise", url_name: str, icon: str, permission: str) -> None:
    _entries.append(Entry(section, position, label, url_name, icon, permission))
    _entries.sort()


def for_request(request: HttpRequest) -> list[tuple[Any, list[tuple[Entry, str, bool]]]]:
    """Each section's label with its (entry, url, is current) triples."""
    urls = {entry: reverse(entry.url_name) for entry in _entries if request.user.has_perm(entry.permission)}
    home = reverse("admin:index")
    parents = [url for url in urls.values() if request.path == url or (url != home and request.path.startswith(url))]
    current = max(parents, key=len, default=None)
    return [
        (SECTIONS[section], [(entry, urls[entry], urls[entry] == current) for entry in entries])
        for section, entries in groupby(urls, lambda entry: entry.section)
    ]
