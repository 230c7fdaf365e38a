"""Pages about all of a tenant's files, and about every tenant's."""

from typing import Any

from django.db.models import prefetch_related_objects
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext as _

from filesrepo import overview
from filesrepo.mirror import records, refreshing
from filesrepo.models import NEWEST_FIRST, File, Link, files_url
from onboarding.models import Tenant
from portal.audit.trail import Actor
from portal.ui.admin import containing
from portal.ui.views import staff_post_view, staff_view

VIEW = "filesrepo.view_file"
ROWS = 25
TENANT_CHOICES = 10


@staff_view(VIEW)
def status(request: HttpRequest, pk: int) -> HttpResponse:
    tenant = get_object_or_404(Tenant, pk=pk)
    context = {"tenant": tenant, "now": overview.of_tenant(tenant, request.user.pk), "panel": "panel" in request.GET}
    return render(request, "filesrepo/_status.html", context)


@staff_view(VIEW)
def links(request: HttpRequest, pk: int) -> HttpResponse:
    return render(request, "filesrepo/_live_links.html", {"tenant": get_object_or_404(Tenant, pk=pk)})


@staff_view(VIEW)
def tenant_choices(request: HttpRequest) -> HttpResponse:
    """The first tenants that match `tenant_name`, as links that filter the list whose query this request repeats."""
    matching = containing(Tenant.objects.on_platform(), request.GET.get("tenant_name", "")[:200])
    found = list(matching.only("name", "external_id").order_by("search_text")[: TENANT_CHOICES + 1])
    context = {"tenants": found[:TENANT_CHOICES], "more": len(found) > TENANT_CHOICES}
    return render(request, "filesrepo/_tenant_choices.html", context)


@staff_post_view(VIEW)
def refresh(request: HttpRequest, pk: int) -> HttpResponse:
    """With `if_stale`, a page that has just been opened is asking, and not a person."""
    tenant = get_object_or_404(Tenant.objects.on_platform(), pk=pk)
    if "if_stale" in request.GET:
        refreshing.request_if_stale(records.shelf_of(tenant))
    else:
        refreshing.request(tenant, Actor.of(request))
    return refresh_page() if "HX-Request" in request.headers else redirect(files_url(pk))


def refresh_page() -> HttpResponse:
    """The answer to a button that must not leave its page, which may be sending files."""
    return HttpResponse(status=204, headers={"HX-Trigger": "live:refresh"})


@staff_post_view(VIEW)
def refresh_all(request: HttpRequest) -> HttpResponse:
    refreshing.request_round(Actor.of(request))
    return redirect("filesrepo:exposure" if "exposure" in request.GET else "admin:filesrepo_file_changelist")


def _section(request: HttpRequest, name: str, rows: Any) -> dict[str, Any]:
    """One page of a list that shares the screen with others, found without counting."""
    text = request.GET.get(name, "")
    number = max(int(text[:6]), 1) if text.isdecimal() else 1
    found = list(rows[(number - 1) * ROWS : number * ROWS + 1])
    query = request.GET.copy()
    links = {}
    for way, other, exists in (("previous", number - 1, number > 1), ("next", number + 1, len(found) > ROWS)):
        query[name] = str(other)
        links[way] = f"?{query.urlencode()}#{name}" if exists else ""
    return {"rows": found[:ROWS], **links}


@staff_view(VIEW)
def exposure(request: HttpRequest) -> HttpResponse:
    # The work first, and then its results: see the `live` tag.
    job, work = refreshing.request_round_if_stale(), overview.file_work()
    totals = overview.of_everyone()
    exposed = File.objects.filter(public=True).only(*overview.LISTED_FIELDS).order_by(*NEWEST_FIRST)
    public = _section(request, "public", exposed)
    links = _section(request, "links", Link.objects.for_display())
    prefetch_related_objects(public["rows"], overview.tenant_names())
    prefetch_related_objects(links["rows"], overview.tenant_names())
    unknown = _section(request, "unknown", totals["uninspected"])
    unknown["rows"] = Tenant.objects.filter(pk__in=unknown["rows"]).select_related("shelf").defer("token", "found")
    context = {"public": public, "links": links, "unknown": unknown, "link_count": Link.objects.live().count()}
    context |= {"title": _("Exposure"), "totals": totals, "round": job, "changes": work["changes"]}
    context["pace"] = overview.pace(job.active or work["working"])
    return render(request, "filesrepo/exposure.html", context)
