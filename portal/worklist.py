"""The home page: what needs a person, oldest first."""

import statistics
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.translation import gettext as _

from onboarding.models import Attention, Tenant
from onboarding.next_step import next_step

ROWS_PER_SECTION = 6
COUNT_CAP = 999
CHART_BARS = 30
TONES = {
    Attention.DECISION: "bad",
    Attention.INCOMPLETE: "warn",
    Attention.VARIABLES: "warn",
    Attention.RUNNING: "busy",
}


def show(request: HttpRequest) -> HttpResponse:
    context: dict[str, Any] = {"title": _("Worklist")}
    if request.user.has_perm("onboarding.view_tenant"):
        sections = [_section(attention) for attention in Attention]
        context |= {"sections": sections, "busy": any(s["count"] for s in sections), "chart": _chart()}
        context["pace"] = 2 if sections[-1]["count"] else 15
    return render(request, "portal/worklist.html", context)


def _section(attention: Attention) -> dict[str, Any]:
    tenants = Tenant.objects.filter(attention=attention)
    oldest = tenants.select_related("owner").defer("token", "found").order_by("attention_since")[:ROWS_PER_SECTION]
    count = tenants.values("pk")[: COUNT_CAP + 1].count()
    return {
        "attention": attention,
        "tone": TONES.get(attention, "info"),
        "count": f"{COUNT_CAP}+" if count > COUNT_CAP else count,
        "more": count > ROWS_PER_SECTION,
        "rows": [(tenant, next_step(tenant)) for tenant in oldest],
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
