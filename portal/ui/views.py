"""Decorators and helpers that the portal's views share."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db.models import Model
from django.forms import BaseForm
from django.http import HttpRequest, HttpResponse, HttpResponseNotAllowed
from django.http.response import HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render, resolve_url
from django.template.loader import render_to_string
from django_stubs_ext import StrOrPromise

from portal.audit.trail import Actor
from portal.core.errors import ServiceError
from portal.ui.returning import came_from, with_search

View = Callable[..., HttpResponseBase]
Service = Callable[[Any, Actor], None]


def staff_view(*permissions: str) -> Callable[[View], View]:
    """Admit only signed-in staff who hold all of the permissions, and never cache the response."""

    def decorate(view: View) -> View:
        @functools.wraps(view)
        def guarded(request: HttpRequest, **kwargs: Any) -> HttpResponseBase:
            request.sensitive_post_parameters = "__ALL__"  # type: ignore[attr-defined]
            if not request.user.has_perms(permissions):
                raise PermissionDenied
            return view(request, **kwargs)

        guarded.permissions = permissions  # type: ignore[attr-defined]
        return admin.site.admin_view(guarded)

    return decorate


def staff_post_view(*permissions: str) -> Callable[[View], View]:
    """Like `staff_view`, for POST only. A GET, as after signing in or changing language, gets a 405 page."""

    def decorate(view: View) -> View:
        @functools.wraps(view)
        def post_only(request: HttpRequest, **kwargs: Any) -> HttpResponseBase:
            if request.method != "POST":
                return HttpResponseNotAllowed(["POST"], render_to_string("405.html", request=request))
            return view(request, **kwargs)

        return staff_view(*permissions)(post_only)

    return decorate


def max_body_size(size: int | None) -> Callable[[View], View]:
    """Let a page take a body of up to `size` bytes, in place of 2.5 MB, from those who may use it.

    None is for a view that streams the body itself: it takes any size, but no larger forms, which are read into memory.
    """

    def decorate(view: View) -> View:
        view.max_body_size = size  # type: ignore[attr-defined]
        return view

    return decorate


@contextmanager
def reporting_errors(request: HttpRequest, success: StrOrPromise = "") -> Iterator[None]:
    """Turn a service's refusal, or its success, into a message on the next page."""
    try:
        yield
    except ServiceError as error:
        messages.error(request, str(error))
    else:
        if success:
            messages.success(request, str(success))


def confirm(
    request: HttpRequest,
    title: StrOrPromise,
    *,
    back: Any,
    submit: StrOrPromise,
    form: BaseForm | None = None,
    template: str = "portal/confirm.html",
    **context: Any,
) -> HttpResponse:
    """Show a confirmation or a small form. `back` is a row or a URL name.

    Context: `text`, `warnings`, `danger`, and `back_label` where "Cancel" would be ambiguous.
    """
    context |= {
        "back": with_search(request, resolve_url(back)),
        "about": "" if isinstance(back, str) else str(back),
        "came_from": came_from(request),
    }
    return render(request, template, {"title": title, "submit": submit, "form": form, **context})


def run_action(request: HttpRequest, row: Any, service: Service) -> HttpResponse:
    """Run a service on a row as the signed-in person, and go back to the row's page."""
    with reporting_errors(request):
        service(row, Actor.of(request))
    return redirect(row)


def action_view(model: type[Model], service: Service, permission: str) -> View:
    """A POST view that runs a service on the row named by `pk`."""
    return staff_post_view(permission)(
        lambda request, pk: run_action(request, get_object_or_404(model, pk=pk), service)
    )
