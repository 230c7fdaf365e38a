"""Cuts long lists into pages. `portal/_pagination.html` draws the links of any `Page`."""

from collections.abc import Iterable
from math import ceil
from typing import Any, NamedTuple

from django.core.paginator import Paginator
from django.http import HttpRequest
from django.template.defaultfilters import floatformat
from django.utils.functional import cached_property
from django.utils.translation import gettext as _
from django.utils.translation import ngettext


class PageLink(NamedTuple):
    label: object
    # Empty for the gap between page numbers.
    url: str
    # Lets the link keep the focus when a live part refreshes.
    id: str = ""
    current: bool = False


class Page(list[Any]):
    """The rows of one page, with a line about them and the links to other pages."""

    def __init__(self, rows: Iterable[Any], links: list[PageLink], summary: str = "") -> None:
        super().__init__(rows)
        self.links, self.summary = links, summary


def page_number(request: HttpRequest, name: str = "p") -> int:
    text = request.GET.get(name, "")
    return max(int(text[:7]), 1) if text.isdecimal() else 1


def url_with(request: HttpRequest, name: str, value: object) -> str:
    """This page's query with one parameter changed, so that the search and filters stay."""
    query = request.GET.copy()
    query[name] = str(value)
    return f"?{query.urlencode()}"


def paginate(request: HttpRequest, rows: Any, per_page: int, *, count: int | None = None, section: str = "") -> Page:
    """The requested page of a list or queryset. It never counts: one extra row tells whether more follow.

    Pass `count` if it is already known: the page then says "1 to 50 of 120", and a number past the end gives the last
    page. Where lists share a screen, `section` names this one's query parameter and the element that its links lead to.
    """
    name, anchor = (section, f"#{section}") if section else ("p", "")
    number = page_number(request, name)
    if count is not None:
        number = min(number, ceil(count / per_page) or 1)
    start = (number - 1) * per_page
    found = list(rows[start : start + per_page + 1])
    page = Page(found[:per_page], [])
    if number > 1:
        page.links.append(PageLink(_("Previous"), url_with(request, name, number - 1) + anchor, f"{name}-previous"))
    if len(found) > per_page:
        page.links.append(PageLink(_("Next"), url_with(request, name, number + 1) + anchor, f"{name}-next"))
    if count and page.links:
        figures = {"first": start + 1, "last": start + len(page), "total": count}
        page.summary = _("%(first)s to %(last)s of %(total)s") % {k: floatformat(n, "g") for k, n in figures.items()}
    return page


class CappedPaginator(Paginator[Any]):
    """For admin lists. It counts only a few pages past the current one, since a full count is their slowest part."""

    cap = 1000

    @cached_property
    def count(self) -> int:
        return int(self.object_list.order_by().values("pk")[: self.cap + 1].count())  # type: ignore[attr-defined]

    def validate_number(self, number: Any) -> int:
        """Give the last page for a number past the end. The stock list would drop the search instead."""
        return min(max(int(number), 1), self.num_pages)


def changelist_page(changelist: Any) -> Page:
    """An admin list's page, with numbered links."""
    paginator, count = changelist.paginator, changelist.result_count
    if isinstance(paginator, CappedPaginator) and count > paginator.cap:
        summary = _("More than %(count)s results") % {"count": floatformat(paginator.cap, "g")}
    else:
        summary = ngettext("%(count)s result", "%(count)s results", count) % {"count": floatformat(count, "g")}
    current, url = min(changelist.page_num, paginator.num_pages), changelist.get_query_string
    # As text, because a template is slow to localise a number.
    links = [
        PageLink(str(number), "" if number == paginator.ELLIPSIS else url({"p": number}), current=number == current)
        for number in (paginator.get_elided_page_range(current) if changelist.multi_page else ())
    ]
    return Page(changelist.result_list, links, summary)
