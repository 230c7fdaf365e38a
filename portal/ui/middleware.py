from collections.abc import Callable

from django.http import HttpRequest, HttpResponse
from django_htmx.http import HttpResponseClientRedirect

Handler = Callable[[HttpRequest], HttpResponse]


def whole_page_redirects(get_response: Handler) -> Handler:
    """A redirect, to the sign-in page for one, replaces the page rather than the live part that met it."""

    def middleware(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        if response.status_code == 302 and "HX-Request" in request.headers:
            return HttpResponseClientRedirect(response["Location"])
        return response

    return middleware
