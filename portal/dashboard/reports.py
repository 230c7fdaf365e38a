"""The Reports page: onboardings by month, and how long they take by stage and by owner."""

import math
from bisect import bisect
from collections import Counter, defaultdict
from datetime import datetime
from statistics import median
from typing import Any, NamedTuple

from django.contrib.auth.models import User
from django.db.models import Min, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.template.defaultfilters import floatformat
from django.utils import timezone
from django.utils.translation import gettext as _

from onboarding.models import State, Tenant
from onboarding.services.permissions import VIEW_TENANT
from onboarding.services.stages import TIMED, Stage, Timing
from portal.ui.views import staff_view

# In pixels. Widths are percentages, so that a chart fits any screen and its text keeps its size.
PLOT_TOP, PLOT_HEIGHT, ROW_HEIGHT = 20, 160, 46


class Median(NamedTuple):
    label: object
    days: float | None
    tenants: int

    @classmethod
    def of(cls, label: object, samples: list[float]) -> "Median":
        return cls(label, median(samples) if samples else None, len(samples))

    @property
    def text(self) -> str:
        if self.days is None:
            return "—"
        if self.days < 1 / 24:
            return _("under an hour")
        return (
            f"{self.days * 24:.0f} h" if self.days < 1 else _("%(number)s days") % {"number": floatformat(self.days, 1)}
        )


@staff_view(VIEW_TENANT)
def show(request: HttpRequest) -> HttpResponse:
    given_up = Q(state=State.DISCARDED) | Q(state=State.CLOSED, provisioned_at=None)
    onboarded = Tenant.objects.filter(adopted=False).exclude(given_up)
    today, first = timezone.localdate(), onboarded.aggregate(first=Min("requested_at"))["first"]
    years = range(today.year, timezone.localtime(first).year - 1, -1) if first else range(0)
    year = next((each for each in years if str(each) == request.GET.get("year")), None)
    # Months are counted from year 0, so that twelve in a row are a range.
    start = year * 12 if year else today.year * 12 + today.month - 12
    *months, end = [timezone.make_aware(datetime(n // 12, n % 12 + 1, 1)) for n in range(start, start + 13)]
    period = onboarded.filter(requested_at__gte=months[0], requested_at__lt=end)
    tenants = Timing.read(period)
    context: dict[str, Any] = {"title": _("Reports"), "years": years, "year": year}
    if tenants:
        context |= _lead_times(tenants) | {"by_month": _columns(months, tenants)}
    return render(request, "reports/reports.html", context)


def _lead_times(tenants: list[Timing]) -> dict[str, Any]:
    # Owner -> a stage, or None for the whole -> the days that each tenant took.
    samples: dict[int | None, dict[Stage | None, list[float]]] = defaultdict(lambda: defaultdict(list))
    for tenant in tenants:
        owners, days = samples[tenant.owner_id], tenant.days_by_stage()
        for stage, taken in days.items():
            owners[stage].append(taken)
        if tenant.finished:
            owners[None].append(sum(days.values()))

    def overall(stage: Stage | None) -> Median:
        return Median.of(stage and stage.label, [taken for owners in samples.values() for taken in owners[stage]])

    names = dict(User.objects.filter(pk__in=filter(None, samples)).values_list("pk", "username"))
    named = [(names.get(owner or 0, ""), taken) for owner, taken in samples.items()]
    table = [
        (Median.of(owner or _("No owner"), taken[None]), [Median.of(stage.label, taken[stage]) for stage in TIMED])
        for owner, taken in sorted(named, key=lambda pair: (not pair[0], pair[0].casefold()))
    ]
    return {
        "requested": len(tenants),
        "whole": overall(None),
        "by_stage": _bars([overall(stage) for stage in TIMED]),
        "by_owner": _bars([whole for whole, _stages in table]),
        "table": table,
    }


def _ticks(largest: float) -> range:
    """Round whole numbers from 0 to at least `largest`, five steps at most."""
    size = 10 ** math.floor(math.log10(max(largest / 5, 1)))
    step = next(size * factor for factor in (1, 2, 5, 10) if size * factor * 5 >= largest)
    return range(0, max(math.ceil(largest / step), 1) * step + 1, step)


def _percent(share: float) -> str:
    return f"{100 * share:.2f}%"


def _bars(medians: list[Median]) -> dict[str, Any]:
    ticks = _ticks(max(each.days or 0 for each in medians))
    return {
        "rows": [
            {"median": each, "y": row * ROW_HEIGHT, "width": _percent(max((each.days or 0) / ticks[-1], 0.005))}
            for row, each in enumerate(medians)
        ],
        "ticks": [(tick, _percent(tick / ticks[-1])) for tick in ticks],
        "bottom": len(medians) * ROW_HEIGHT,
    }


def _columns(months: list[datetime], tenants: list[Timing]) -> dict[str, Any]:
    ends = [month.timestamp() for month in months[1:]]
    counts = Counter((bisect(ends, tenant.requested), tenant.finished) for tenant in tenants)
    totals = [counts[place, True] + counts[place, False] for place in range(12)]
    ticks = _ticks(max(totals))

    def height(count: int) -> int:
        return math.ceil(PLOT_HEIGHT * count / ticks[-1])

    bottom, columns = PLOT_TOP + PLOT_HEIGHT, []
    for place, (month, total) in enumerate(zip(months, totals, strict=True)):
        finished = counts[place, True]
        column = {"month": month.date(), "total": total, "finished": finished, "top": bottom - height(total)}
        column |= {"left": _percent((place + 0.2) / 12), "middle": _percent((place + 0.5) / 12)}
        parts = [("open", bottom - height(total), height(total)), ("done", bottom - height(finished), height(finished))]
        columns.append(column | {"parts": parts})
    return {"columns": columns, "ticks": [(tick, bottom - height(tick)) for tick in ticks], "bottom": bottom}
