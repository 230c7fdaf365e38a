"""Finds the page that a person came from, so that an action can return to the same search."""

from urllib.parse import parse_qsl, urlsplit

from django.http import HttpRequest
from django.utils.http import url_has_allowed_host_and_scheme


def current_page(request: HttpRequest) -> str:
    """The path and query of the portal's page that made this request, or an empty string."""
    return _local(request, request.headers.get("HX-Current-URL") or request.headers.get("Referer", ""))


def came_from(request: HttpRequest) -> str:
    """The page on which an action began. A confirmation in between passes it on in a hidden field."""
    return _local(request, request.POST.get("came_from", "")) or current_page(request)


def with_search(request: HttpRequest, url: str) -> str:
    """`url` with the search, filters, order and page number that it had when the action began there."""
    origin, target = urlsplit(came_from(request)), urlsplit(url)
    if target.netloc or origin.path != target.path or not set(parse_qsl(target.query)) <= set(parse_qsl(origin.query)):
        return url
    return target._replace(query=origin.query).geturl()


def _local(request: HttpRequest, url: str) -> str:
    if not url_has_allowed_host_and_scheme(url, {request.get_host()}):
        return ""
    return urlsplit(url)._replace(scheme="", netloc="", fragment="").geturl()
