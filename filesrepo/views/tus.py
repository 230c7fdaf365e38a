"""Receiving files: tus 1.0 (core, creation, termination), and two shortcuts for many files at once."""

import base64
import errno
import functools
import io
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from uuid import UUID

import pydantic
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, JsonResponse, UnreadablePostError
from django.http.response import HttpResponseBase
from django.shortcuts import get_object_or_404
from django.template.defaultfilters import filesizeformat
from django.urls import reverse
from django.utils.translation import gettext as _
from gunicorn.http.errors import ParseException

from filesrepo.links import PAGE_TIMEOUT
from filesrepo.mirror import refreshing
from filesrepo.models import Stage, Upload
from filesrepo.uploads import admission, services, spool
from filesrepo.uploads.admission import Choice, UploadRequest
from onboarding.models import Tenant
from portal import horusbi
from portal.audit.trail import Actor
from portal.core.db import release_connection
from portal.core.errors import ServiceError
from portal.core.messages import render_message
from portal.horusbi.files import LARGEST_FILE, Files
from portal.ui.tags import moment
from portal.ui.views import View, max_body_size, staff_post_view, staff_view

UPLOAD, REPLACE = "filesrepo.upload_file", "filesrepo.replace_file"
VERSION = "1.0.0"
CAPABILITIES = {"Tus-Version": VERSION, "Tus-Extension": "creation,termination", "Tus-Max-Size": str(LARGEST_FILE)}
# How long a request may spend listing before a worker takes that over.
LISTING_SECONDS = 3
SILENCE_SECONDS = 60
SHORT_BODY = 1 << 20
TOO_LONG = "The body goes past Upload-Length."


class Answer(Exception):
    """Ends the request with a status and a sentence."""

    def __init__(self, status: int, text: object = "", **headers: str) -> None:
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        self.response = HttpResponse(str(text), "text/plain; charset=utf-8", status, headers=headers)


def tus(*methods: str) -> Any:
    def decorate(view: View) -> View:
        @functools.wraps(view)
        def speak(request: HttpRequest, **kwargs: Any) -> HttpResponseBase:
            if connection := request.META.get("gunicorn.socket"):
                # Or a connection that died silently would keep its thread for ever.
                connection.settimeout(SILENCE_SECONDS)
            try:
                if request.method == "POST":
                    request.method = request.headers.get("X-HTTP-Method-Override", "POST")
                if request.method == "OPTIONS":
                    raise Answer(204, **CAPABILITIES)
                if request.method not in methods:
                    raise Answer(405, Allow=", ".join(["OPTIONS", *methods]))
                if request.headers.get("Tus-Resumable") != VERSION:
                    raise Answer(412, Tus_Version=VERSION)
                response = view(request, **kwargs)
            except Answer as answer:
                response = answer.response
                if int(request.META.get("CONTENT_LENGTH") or 0) <= SHORT_BODY:
                    # Left unread, it would make the server reset the connection, and the answer with it.
                    with suppress(OSError):
                        _body_reader(request)(SHORT_BODY)
            response["Tus-Resumable"] = VERSION
            return response

        return staff_view(UPLOAD)(speak)

    return decorate


def _body_reader(request: HttpRequest) -> Callable[[int], bytes]:
    """Call it just before reading, which may take long. Django would take a chunked body for an empty one."""
    release_connection()
    chunked = "Transfer-Encoding" in request.headers
    source = request.META["wsgi.input"] if chunked and request.META.get("wsgi.input_terminated") else request

    def read(size: int) -> bytes:
        try:
            return bytes(source.read(size))
        except (OSError, ParseException) as error:
            raise UnreadablePostError from error

    return read


def _within(limit: int, read: Callable[[int], bytes]) -> Callable[[int], bytes]:
    """A reader that withholds the last block of `limit` bytes if more follows: a chunked body states no length."""

    def limited(size: int) -> bytes:
        nonlocal limit
        block = read(size)
        limit -= len(block)
        if limit <= 0 and read(1):
            raise Answer(413, TOO_LONG)
        return block

    return limited


def _number(request: HttpRequest, header: str) -> int:
    text = request.headers.get(header, "")
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise Answer(400, f"{header} must be a whole number.")
    return int(text)


def _admit(request: HttpRequest, pk: int, offers: list[UploadRequest]) -> None:
    tenant, actor = get_object_or_404(Tenant.objects.on_platform(), pk=pk), Actor.of(request)
    if any(offer.choice == Choice.REPLACE for offer in offers) and not request.user.has_perm(REPLACE):
        raise PermissionDenied
    deadline = time.monotonic() + LISTING_SECONDS

    def check() -> None:
        if time.monotonic() > deadline:
            raise TimeoutError

    try:
        admission.inspect(Files(tenant.api(), PAGE_TIMEOUT), tenant, offers, check)
    except TimeoutError:
        refreshing.request(tenant, actor)
        raise Answer(503, _("Reading this tenant's list of files, to check the names…"), Retry_After="2") from None
    except (horusbi.PlatformError, ServiceError) as error:
        text = _("The names could not be checked, so nothing was sent. %(why)s") % {
            "why": render_message(refreshing.why(error))
        }
        if isinstance(error, horusbi.Refusal | ServiceError):
            raise Answer(424, text) from None
        raise Answer(503, text, Retry_After="3") from None
    admission.admit(tenant, offers, actor)
    services.hand_over([offer.upload for offer in offers if offer.upload], actor)


@tus("POST")
def create(request: HttpRequest, pk: int) -> HttpResponse:
    """Metadata: `filename`, and optionally `filetype` and `choice` (replace or keep-both)."""
    size, header = _number(request, "Upload-Length"), request.headers.get("Upload-Metadata", "")
    try:
        pairs = (pair.strip().partition(" ") for pair in header.split(","))
        metadata = {key: base64.b64decode(value, validate=True).decode() for key, _space, value in pairs}
        offer = UploadRequest(metadata["filename"], size, metadata.get("filetype", ""), metadata=header)
        offer.choice = Choice(metadata.get("choice", ""))
    except (ValueError, KeyError):
        raise Answer(400, "Upload-Metadata needs a base64 filename; choice is replace or keep-both.") from None
    _admit(request, pk, [offer])
    if offer.refusal:
        raise Answer(413 if isinstance(offer.refusal, admission.TooLargeError) else 400, offer.refusal)
    if offer.upload is None:
        raise Answer(409, render_message(offer.holders.obstacle(size)) or _("A file with this name already exists."))
    return HttpResponse(status=201, headers={"Location": reverse("filesrepo:tus_upload", args=[offer.upload.key])})


@max_body_size(None)
@tus("HEAD", "PATCH", "DELETE")
def transfer(request: HttpRequest, key: UUID) -> HttpResponse:
    actor = Actor.of(request)
    upload = Upload.objects.filter(key=key, owner=actor.user).first()
    if upload is None or upload.state == Stage.CANCELLED:
        raise Answer(410 if upload else 404)
    if request.method == "DELETE":
        try:
            services.cancel(upload, actor)
        except ServiceError as reason:
            raise Answer(409, reason) from None
        return HttpResponse(status=204)
    if request.method == "PATCH":
        return HttpResponse(status=204, headers={"Upload-Offset": str(_receive(request, upload, actor))})
    services.hand_over([upload], actor)
    headers = {"Upload-Offset": str(_offset(upload)), "Upload-Length": str(upload.size)}
    return HttpResponse(headers=headers | ({"Upload-Metadata": upload.metadata} if upload.metadata else {}))


def _offset(upload: Upload) -> int:
    offset = spool.received(upload)
    if not offset:
        # A worker may have finished, and removed the spool file, since the row was read.
        upload.refresh_from_db(fields=["state"])
    return offset or spool.received(upload)


def _receive(request: HttpRequest, upload: Upload, actor: Actor) -> int:
    if request.content_type != "application/offset+octet-stream":
        raise Answer(415)
    offset = _number(request, "Upload-Offset")
    if offset != spool.received(upload):
        raise Answer(409)
    if offset + int(request.META.get("CONTENT_LENGTH") or 0) > upload.size:
        raise Answer(413, TOO_LONG)
    if upload.state != Stage.RECEIVING:
        return offset
    try:
        offset = services.receive(upload, offset, _within(upload.size - offset, _body_reader(request)), actor)
        services.hand_over([upload], actor)
        return offset
    except spool.Moved:
        raise Answer(409) from None
    except UnreadablePostError:
        raise Answer(408) from None
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise Answer(507, _("The portal's spool disk is full. Free some space, then choose the file again.")) from None


class Offered(pydantic.BaseModel):
    name: str
    size: pydantic.NonNegativeInt
    mime: str = ""
    version: str = ""
    choice: Choice = Choice.ASK
    target: str = ""
    drop: str = pydantic.Field("", pattern="^[0-9a-f]{0,32}$")


class Offers(pydantic.BaseModel):
    files: list[Offered] = pydantic.Field(max_length=500)


@staff_post_view(UPLOAD)
def offer(request: HttpRequest, pk: int) -> HttpResponse:
    """One check of the names for a whole drop. Each file gets a tus URL, a refusal or a question."""
    if request.content_type != "application/json":
        return HttpResponse(status=415)
    release_connection()
    try:
        offers = [UploadRequest(**dict(each)) for each in Offers.model_validate_json(request.body).files]
        _admit(request, pk, offers)
    except pydantic.ValidationError:
        return HttpResponse(status=400)
    except Answer as answer:
        return answer.response
    return JsonResponse({"files": [_verdict(each, request.user.has_perm(REPLACE)) for each in offers]})


def _verdict(offer: UploadRequest, may_replace: bool) -> dict[str, Any]:
    if offer.refusal:
        return {"refusal": str(offer.refusal)}
    if upload := offer.upload:
        url = reverse("filesrepo:tus_upload", args=[upload.key])
        return {"id": upload.pk, "url": url, "offset": spool.received(upload)}
    holders, obstacle = offer.holders, offer.holders.obstacle(offer.size)
    replaceable = may_replace and not obstacle
    return {
        "existing": "; ".join(f"{filesizeformat(file.size)}, {moment(file.modified_at)}" for file in holders.files),
        "offered": filesizeformat(offer.size),
        "target": holders.files[0].version if replaceable else "",
        "warnings": [render_message(each) for each in (holders.warnings() if replaceable else [obstacle]) if each],
    }


@staff_post_view(UPLOAD)
def bundle(request: HttpRequest) -> HttpResponse:
    """Small uploads' whole contents, end to end. On any refusal the browser sends them one by one over tus."""
    if request.content_type != "application/octet-stream":
        return HttpResponse(status=415)
    actor, ids = Actor.of(request), [int(each) for each in re.findall("[0-9]{1,18}", request.GET.get("uploads", ""))]
    found = Upload.objects.filter(owner=actor.user, state=Stage.RECEIVING).in_bulk(ids)
    release_connection()
    if len(found) != len(ids) or sum(each.size for each in found.values()) != len(request.body):
        return HttpResponse(status=409)
    body = io.BytesIO(request.body)
    try:
        for pk in ids:
            spool.append(found[pk], 0, body.read)
        services.hand_over(found.values(), actor)
    except (spool.Moved, OSError):
        return HttpResponse(status=409)
    return HttpResponse(status=204)
