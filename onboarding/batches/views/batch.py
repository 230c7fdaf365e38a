"""The batch page, and the buttons on it."""

from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext as _

from onboarding.batches import controls
from onboarding.batches.mail import NEVER_CREATED
from onboarding.batches.models import RUN_BATCH, Batch, Row
from onboarding.batches.progress import GROUPS, Progress
from onboarding.batches.rollouts.forms import ResumeForm
from onboarding.services.decisions import RETRYABLE
from portal.audit.trail import Actor
from portal.core.messages import Message, render_message
from portal.jobs.models import Job
from portal.jobs.types import Queue
from portal.ui.pagination import paginate
from portal.ui.views import action_view, confirm, reporting_errors, run_action, staff_view
from portal.upstream import outages

ROWS_PER_PAGE = 50


def rows_of(batch: Batch, tile: str) -> QuerySet[Row]:
    """The rows of one of the page's tiles, or with any other word, all."""
    rows = (
        batch.rows.select_related("tenant")
        .defer("secret", "tenant__token", "tenant__conflicting_tenant")
        .order_by("number")
    )
    return GROUPS[tile].among(rows) if tile in GROUPS else rows


def _waiting_reason(batch: Batch) -> Message | None:
    """Why nothing moves, if the platform is down or every row in flight has had to wait. No estimate holds then."""
    if outage := outages.current():
        return outage.reason
    ours = Q(arguments__rollout=batch.pk) | Q(arguments__batch=batch.pk)
    jobs = list(Job.objects.active().filter(ours, queue=Queue.BATCHES).only("state", "attempts", "timeline"))
    # A job that waits is queued again after its attempt, and has had several by the time that it runs.
    if all(job.attempts > (job.state == Job.State.RUNNING) for job in jobs):
        return next((job.timeline[-1]["what"] for job in jobs if job.timeline), None)
    return None


def show(request: HttpRequest, batch: Batch) -> HttpResponse:
    progress = Progress(batch)
    chosen = request.GET.get("show", "")
    group = progress.groups.get(chosen)
    count = progress.counts[chosen] if group else progress.stored
    may_start = Actor.of(request).may(*controls.required(batch))
    failed = progress.counts["failed"] if batch.action else sum(progress.own[state] for state in RETRYABLE)
    context = {
        "title": str(batch),
        "batch": batch,
        "progress": progress,
        "group": group,
        "rows": paginate(request, rows_of(batch, chosen), ROWS_PER_PAGE, count=count),
        "waiting_reason": _waiting_reason(batch) if progress.counts["flying"] else None,
        "never_created": NEVER_CREATED % {"count": progress.discarded_elsewhere},
        "may_start": may_start,
        "retryable": may_start and controls.may_run_again(batch) and failed,
        "repeatable": may_start and controls.may_run_again(batch) and progress.counts["unsettled"],
        "input_erased": not controls.may_run_again(batch),
        "unapplied": 0 if batch.action else batch.rows.filter(unapplied=True).count(),
        "moving": not batch.over or progress.left,
    }
    return render(request, "batches/batch.html", context)


pause, resume, retry = (
    action_view(Batch, each, RUN_BATCH) for each in (controls.pause, controls.resume, controls.retry_failed)
)


@staff_view(RUN_BATCH)
def schedule(request: HttpRequest, pk: int) -> HttpResponse:
    batch = get_object_or_404(Batch.objects.exclude(action=""), pk=pk)
    form = ResumeForm(
        request.POST or None, initial={"starts_at": batch.future_start, "max_failures": batch.max_failures}
    )
    if form.is_valid():
        with reporting_errors(request):
            controls.reschedule(batch, Actor.of(request), **form.cleaned_data)
        return redirect(batch)
    why_paused = render_message(batch.reason)
    return confirm(request, _("Set the time and pace"), back=batch, submit=_("Resume"), form=form, text=why_paused)


@staff_view(RUN_BATCH)
def repeat(request: HttpRequest, pk: int) -> HttpResponse:
    batch = get_object_or_404(Batch.objects.exclude(action=""), pk=pk)
    if request.method == "POST":
        return run_action(request, batch, controls.repeat_unsettled)
    text = _("Nothing shows whether these tenants were changed, so it may be done twice. Check them in HEC first.")
    title = _("Repeat the unknown outcomes")
    return confirm(request, title, back=batch, submit=_("Repeat them"), warnings=[text], danger=True)


@staff_view(RUN_BATCH)
def cancel(request: HttpRequest, pk: int) -> HttpResponse:
    batch = get_object_or_404(Batch, pk=pk)
    if request.method == "POST":
        return run_action(request, batch, controls.cancel)
    text = _(
        "Rows that have not started are discarded and their secrets erased. Rows in flight run to their end. "
        "To take the discarded rows up later, import the sheet again."
    )
    if batch.action:
        text = _(
            "Tenants that have not started are left as they are, and any values or files kept for them are erased. "
            "Tenants in flight run to their end."
        )
    warning = _("The batch %(batch)s asks for some of the same tenants. They will not be created for it either.")
    warnings = [warning % {"batch": other} for other in controls.batches_relying_on(batch)]
    title = _("Cancel the rest")
    return confirm(
        request, title, back=batch, back_label=_("Go back"), submit=title, text=text, warnings=warnings, danger=True
    )
