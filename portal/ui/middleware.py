"""Middleware that corrects redirects and skips unchanged refreshes, for every view."""

import hashlib
import re
from collections.abc import Callable
from urllib.parse import parse_qsl, urlsplit

from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse
from django.middleware.csrf import get_token
from django.urls import reverse
from django_htmx.http import HttpResponseClientRedirect

from portal.ui.returning import current_page, with_search

Handler = Callable[[HttpRequest], HttpResponse]
# A token is masked anew each time that a page is drawn.
CSRF_TOKENS = re.compile(rb'(?:name="csrfmiddlewaretoken" value|data-csrf)="\w+"')


def whole_page_redirects(get_response: Handler) -> Handler:
    """Make each redirect lead to a whole page, as the person left it.

    Signing in returns to the page that they were on, not to the address of its button or live part. An action returns
    to the search that it began in. And a redirect replaces the page, rather than the live part that met it.
    """

    def middleware(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        is_htmx = "HX-Request" in request.headers
        if response.status_code != 302 or not (is_htmx or request.method == "POST"):
            return response
        target = urlsplit(response["Location"])
        if target.path == reverse("admin:login") and "next" in dict(parse_qsl(target.query)):
            response["Location"] = redirect_to_login(current_page(request) or reverse("admin:index"))["Location"]
        elif request.method == "POST":
            response["Location"] = with_search(request, response["Location"])
        return HttpResponseClientRedirect(response["Location"]) if is_htmx else response

    return middleware


def live_refreshes(get_response: Handler) -> Handler:
    """Answer a live part's refresh with 204 when the browser already has this version. See live.js."""

    def middleware(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        known = request.headers.get("X-Live-Version")
        if not known or request.method != "GET" or response.status_code != 200 or response.streaming:
            return response
        version = hashlib.sha256(CSRF_TOKENS.sub(b"", response.content)).hexdigest()
        if version == known:
            response.status_code, response.content = 204, b""
        response["X-Live-Version"], response["X-CSRFToken"] = version, get_token(request)
        return response

    return middleware
