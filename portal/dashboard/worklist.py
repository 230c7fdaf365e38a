"""The home page: what needs a person, oldest first."""

import statistics
from typing import Any

from django.db.models import Count, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.translation import gettext as _

from filesrepo.overview import stopped_uploads
from filesrepo.permissions import VIEW as VIEW_FILES
from onboarding.models import Attention, Tenant
from onboarding.models.needs import unpack
from onboarding.services.needs import progress_text, steps
from onboarding.services.permissions import VIEW_TENANT
from portal.upstream import outages

ROWS_PER_SECTION = 6
COUNT_CAP = 999
CHART_BARS = 30
# Their tiles are shown only while they count something.
RARE = (Attention.FAILED, Attention.TOKEN)


def show(request: HttpRequest) -> HttpResponse:
    context: dict[str, Any] = {"title": _("Worklist")}
    if request.user.has_perm(VIEW_TENANT):
        sections = _sections()
        stopped = stopped_uploads() if request.user.has_perm(VIEW_FILES) else {}
        busy = stopped or any(section["count"] for section in sections)
        context |= {"sections": sections, "stopped": stopped, "rare": RARE, "busy": busy, "chart": _chart()}
        context["pace"] = 2 if sections[-1]["count"] else 15
    return render(request, "portal/worklist.html", context)


def _sections() -> list[dict[str, Any]]:
    """The worklist's sections. A tenant is in each one in which it has a need."""
    # Few combinations of needs occur, so tenants are counted by combination.
    needy = Tenant.objects.filter(need_codes__gt="")
    counts = dict(needy.values_list("need_codes").annotate(Count("pk")).order_by())
    sections = []
    for attention in Attention:
        if attention == Attention.RUNNING:
            tenants = Tenant.objects.in_section(attention)
            count = tenants.values("pk")[: COUNT_CAP + 1].count()
        else:
            lists = [codes for codes in counts if any(need.section == attention for need in unpack(codes))]
            tenants, count = Tenant.objects.filter(need_codes__in=lists), sum(counts[codes] for codes in lists)
        sections.append(_section(attention, tenants, count))
    return sections


def _section(attention: Attention, tenants: QuerySet[Tenant], count: int) -> dict[str, Any]:
    # The index alone picks the oldest, so only their rows are read.
    first = tenants.order_by("attention_since").values("pk")[:ROWS_PER_SECTION]
    oldest = Tenant.objects.filter(pk__in=first).select_related("owner").defer("token", "conflicting_tenant")
    held = attention == Attention.RUNNING and bool(count and outages.current())
    return {
        "attention": attention,
        "tone": attention.tone,
        "count": f"{COUNT_CAP}+" if count > COUNT_CAP else count,
        "more": count > ROWS_PER_SECTION,
        "rows": [
            (tenant, steps(tenant, attention), progress_text(tenant, held=held))
            for tenant in oldest.order_by("attention_since")
        ],
    }


def _chart() -> dict[str, Any] | None:
    recent = Tenant.objects.filter(provisioned_at__isnull=False).order_by("-provisioned_at")
    rows = recent.values_list("name", "provisioned_at", "first_sent_at")[:CHART_BARS]
    timed = [(name, done, (done - sent).total_seconds()) for name, done, sent in reversed(rows) if done and sent]
    if not timed:
        return None
    longest = max(seconds for *_row, seconds in timed)
    heights = [max(round(100 * seconds / (longest or 1)), 3) for *_row, seconds in timed]
    return {
        "bars": [
            (*row, 10 * i, 100 - height, height) for i, (row, height) in enumerate(zip(timed, heights, strict=True))
        ],
        "width": 10 * max(len(timed), 12),
        "median": statistics.median(seconds for *_row, seconds in timed),
        "longest": longest,
    }
