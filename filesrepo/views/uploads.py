"""Watching, cancelling and retrying uploads."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext as _

from filesrepo import names, overview, uploads
from filesrepo.admission import Choice
from filesrepo.models import Stage, Upload
from filesrepo.views.tus import REPLACE, UPLOAD
from portal.audit.trail import Actor
from portal.jobs.models import Job
from portal.ui.pages import button, reporting


def show(request: HttpRequest, upload: Upload) -> HttpResponse:
    its = Job.objects.about(upload) | Job.objects.filter(pk=upload.parcel_id or 0)
    jobs = its.defer("secret").select_related("requester").order_by("-pk")[:10]
    context = {"title": upload.name, "upload": overview.with_progress([upload])[0], "jobs": jobs}
    if upload.state == Stage.CLASHED:
        holders = names.holders(upload.tenant, [upload.name])[upload.name]
        context |= {"holders": holders, "obstacle": holders.obstacle(upload.size)}
    return render(request, "filesrepo/upload.html", context)


def _back(request: HttpRequest, upload: Upload) -> HttpResponse:
    """Leaving the page would stop the files that it is still sending, so only a refusal does."""
    if "HX-Request" in request.headers and not messages.get_messages(request):
        return HttpResponse(status=204, headers={"HX-Trigger": "files-changed"})
    return redirect(upload)


@button(UPLOAD)
def cancel(request: HttpRequest, pk: int) -> HttpResponse:
    upload = get_object_or_404(Upload, pk=pk)
    with reporting(request):
        uploads.cancel(upload, Actor.of(request))
    return _back(request, upload)


@button(UPLOAD)
def retry(request: HttpRequest, pk: int) -> HttpResponse:
    upload = get_object_or_404(Upload, pk=pk)
    target = request.POST.get("replace", "")
    choice = Choice.REPLACE if target else Choice.KEEP_BOTH if "keep_both" in request.POST else Choice.ASK
    if target and not request.user.has_perm(REPLACE):
        messages.error(request, _("Your account may not replace files. Keep both, or ask an administrator."))
    else:
        with reporting(request):
            uploads.retry(upload, Actor.of(request), choice, target)
    return _back(request, upload)
