"""The batch page, and the buttons on it."""

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.utils.translation import gettext as _

from onboarding.batches import controls
from onboarding.batches.mail import NEVER_CREATED
from onboarding.batches.models import RUN_BATCH, Batch, Row
from onboarding.batches.progress import GROUPS, Progress
from onboarding.services.decisions import RETRYABLE
from portal.ui.pagination import paginate
from portal.ui.views import action_view, confirm, run_action, staff_view
from portal.upstream import outages

ROWS_PER_PAGE = 50


def rows_of(batch: Batch, tile: str) -> QuerySet[Row]:
    """The rows of one of the page's tiles, or with any other word, all."""
    rows = batch.rows.select_related("tenant").defer("tenant__token", "tenant__conflicting_tenant").order_by("number")
    return GROUPS[tile].among(rows) if tile in GROUPS else rows


def show(request: HttpRequest, batch: Batch) -> HttpResponse:
    progress = Progress(batch)
    chosen = request.GET.get("show", "")
    group = GROUPS.get(chosen)
    count = progress.counts[chosen] if group else progress.stored
    outage = outages.current() if progress.counts["flying"] else None
    context = {
        "title": str(batch),
        "batch": batch,
        "progress": progress,
        "tiles": [(name, each, progress.counts[name]) for name, each in GROUPS.items()],
        "group": group,
        "rows": paginate(request, rows_of(batch, chosen), ROWS_PER_PAGE, count=count),
        "waiting_reason": outage and outage.reason,
        "never_created": NEVER_CREATED % {"count": progress.discarded_elsewhere},
        "retryable": any(progress.own[state] for state in RETRYABLE),
        "moving": not batch.over or progress.left,
    }
    return render(request, "batches/batch.html", context)


pause, resume, retry = (
    action_view(Batch, each, RUN_BATCH) for each in (controls.pause, controls.resume, controls.retry_failed)
)


@staff_view(RUN_BATCH)
def cancel(request: HttpRequest, pk: int) -> HttpResponse:
    batch = get_object_or_404(Batch, pk=pk)
    if request.method == "POST":
        return run_action(request, batch, controls.cancel)
    text = _(
        "Rows that have not started are discarded and their secrets erased. Rows in flight run to their end. "
        "To take the discarded rows up later, import the sheet again."
    )
    warning = _("The batch %(batch)s asks for some of the same tenants. They will not be created for it either.")
    warnings = [warning % {"batch": other} for other in controls.batches_relying_on(batch)]
    title = _("Cancel the rest")
    return confirm(
        request, title, back=batch, back_label=_("Go back"), submit=title, text=text, warnings=warnings, danger=True
    )
