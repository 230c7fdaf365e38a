"""Puts the API together, with its schema and the page that shows it."""

import functools
from pathlib import Path
from typing import Any, NoReturn

import ninja
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string
from django.urls import path, re_path
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_safe
from django.views.static import serve
from ninja import NinjaAPI, errors
from ninja.operation import Operation
from ninja.renderers import BaseRenderer
from pydantic_core import to_json

from onboarding.services import validation
from portal.api.problems import CONTENT_TYPE, NOT_FOUND, UNKNOWN_FIELD, ApiError
from portal.api.v1 import files, steps, tenants
from portal.api.v1.common import Problem
from portal.core.messages import Message

ROOT = "api/v1/"
SWAGGER_FOLDER = Path(ninja.__file__).parent / "static" / "ninja"
DESCRIPTION = """\
Request tenants, follow them, and manage their files.

Send a key as `Authorization: Bearer hp_…`. Every error is `application/problem+json`, with a stable `code` and the
`field` at fault. A JSON body may be 2.5 MB. Past a key's requests per minute, the answer is 429 with `Retry-After`.
"""
NOT_JSON = Message("body_not_json", _("The body is not valid JSON. Send one JSON object, in UTF-8."))
# Pydantic's own reasons are only in English.
UNREADABLE = _("check it against the API's documentation")
REASONS = {
    "string_type": _("send text, in quotes"),
    "list_type": _("send a list, in square brackets"),
    **dict.fromkeys(["model_type", "model_attributes_type", "dict_type"], _("send an object, in curly brackets")),
    **dict.fromkeys(["bool_type", "bool_parsing"], _("send true or false")),
    **dict.fromkeys(["int_type", "int_parsing"], _("send a whole number")),
    **dict.fromkeys(["enum", "literal_error"], _("send one of these: %(expected)s")),
    "string_too_short": _("it is empty, so fill it in or leave the field out"),
    "string_too_long": _("send at most %(max_length)s characters"),
    "too_long": _("send at most %(max_length)s items"),
    "greater_than_equal": _("send a number no smaller than %(ge)s"),
    "less_than_equal": _("send a number no larger than %(le)s"),
}


class Renderer(BaseRenderer):
    media_type = "application/json"

    def render(self, request: HttpRequest, data: Any, *, response_status: int) -> bytes:
        return to_json(data)


class PortalApi(NinjaAPI):
    def get_openapi_operation_id(self, operation: Operation) -> str:
        return operation.view_func.__name__


api = PortalApi(
    title="Horus Portal API", version="1", description=DESCRIPTION, renderer=Renderer(), openapi_url=None, docs_url=None
)
for module in (tenants, steps, files):
    api.add_router("", module.router)


@api.exception_handler(errors.ValidationError)
def _invalid(request: HttpRequest, error: Any) -> NoReturn:
    found = {problem.field: problem for problem in map(_problem, reversed(error.errors[:100]))}
    raise ApiError.invalid(list(found.values())[::-1])


def _problem(error: dict[str, Any]) -> validation.Problem:
    """Says what was expected. What was sent is in `input`, which is left out."""
    source, *place = error["loc"]
    # After the argument's name come the fields, and last the member of a union that was tried.
    parts = [str(part)[:100] for part in place[source == "body" :] if part not in ("bool", "str", "query")]
    if not parts:
        raise ApiError(400, NOT_JSON)
    limits = {name: str(value).replace(" or ", ", ") for name, value in error.get("ctx", {}).items()}
    why = Message("field_reason", REASONS.get(error["type"], UNREADABLE), **limits)
    invalid = Message("field_invalid", _("This value is not accepted: %(why)s."), why=why)
    known = {"missing": validation.REQUIRED, "extra_forbidden": UNKNOWN_FIELD}
    return validation.Problem(known.get(error["type"], invalid), ".".join(parts))


@api.exception_handler(errors.HttpError)
def _unparsed(request: HttpRequest, error: Any) -> NoReturn:
    raise ApiError(400, NOT_JSON)


@api.exception_handler(Http404)
def _missing(request: HttpRequest, error: Any) -> NoReturn:
    raise ApiError(404, NOT_FOUND)


@functools.cache
def schema() -> dict[str, Any]:
    """django-ninja's schema, and what the middleware adds to every operation: the key and the errors."""
    document: dict[str, Any] = dict(api.get_openapi_schema(path_prefix=ROOT), security=[{"key": []}])
    components = document["components"]
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    problem = Problem.model_json_schema(ref_template="#/components/schemas/{model}")
    components["schemas"] |= problem.pop("$defs") | {"Problem": problem}
    content = {CONTENT_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    for operation in (each for methods in document["paths"].values() for each in methods.values()):
        operation["responses"]["4XX"] = {"description": "Refused. `code` says why.", "content": content}
        operation["responses"]["5XX"] = {"description": "Try again later.", "content": content}
    return document


urlpatterns = [
    path(f"{ROOT}openapi.json", require_safe(lambda request: JsonResponse(schema()))),
    path(f"{ROOT}docs", require_safe(lambda request: HttpResponse(render_to_string("api/docs.html")))),
    # As static files they would need django-ninja among the installed apps, which every worker imports.
    re_path(
        rf"^{ROOT}docs/(?P<path>swagger-ui\.css|swagger-ui-bundle\.js)$",
        require_safe(serve),
        {"document_root": SWAGGER_FOLDER},
    ),
    path(ROOT, api.urls),
]
