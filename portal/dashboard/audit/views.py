"""Reading the trail. Pages are cut at an event rather than an offset, so the last is as quick as the first."""

from typing import Any

from django.contrib import messages
from django.contrib.auth.models import User
from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils import timezone
from django.utils.http import urlencode
from django.utils.translation import gettext as _

from portal.accounts.groups import VIEW_EVENTS
from portal.audit import trail
from portal.audit.actions import ACTIONS, AuditAction
from portal.audit.models import Event
from portal.dashboard.audit import details, export_rows
from portal.dashboard.audit.forms import EXPOSING_CODES, EventFilterForm, older_than
from portal.ui.export import download
from portal.ui.pagination import Page, PageLink, url_with
from portal.ui.views import staff_post_view, staff_view

PAGE_SIZE = 50
# A workbook is written whole before its first byte leaves; a CSV is streamed, and has no limit.
MAX_WORKBOOK_ROWS = 20_000


def _render_events(request: HttpRequest, filters: EventFilterForm, **context: Any) -> HttpResponse:
    events, links = filters.events(), []
    if last := Event.objects.filter(pk=filters.cleaned_data.get("after") or 0).first():
        events = older_than(events, last)
        links.append(PageLink(_("Newest"), url_with(request, "after", ""), "newest"))
    # The ids come from an index alone; only the rows that are shown are read.
    ids = list(events.values_list("pk", flat=True)[: PAGE_SIZE + 1])
    if len(ids) > PAGE_SIZE:
        links.append(PageLink(_("Older") + " ›", url_with(request, "after", ids[PAGE_SIZE - 1]), "older"))
    shown = Event.objects.filter(pk__in=ids[:PAGE_SIZE]).order_by("-at", "-id")
    rows = [(event, ACTIONS.get(event.action), details.subject(event), details.readable(event)) for event in shown]
    context |= {
        "filters": filters,
        "filtered": any(value for name, value in filters.data.items() if name != "after"),
        "rows": Page(rows, links, _("Events can be neither changed nor removed.")),
    }
    return render(request, "audit/events.html", context)


@staff_view(VIEW_EVENTS)
def events(request: HttpRequest) -> HttpResponse:
    return _render_events(request, EventFilterForm(request.GET), title=_("Audit trail"))


@staff_view(VIEW_EVENTS)
def seen_by(request: HttpRequest, pk: int) -> HttpResponse:
    person = get_object_or_404(User, pk=pk)
    filters = EventFilterForm(request.GET, seen_by=person)
    counts = dict(filters.events(any_action=True).order_by().values_list("action").annotate(Count("pk")))
    title = _("What %(name)s saw or shared") % {"name": person.username}
    tiles = [(ACTIONS[code], counts[code]) for code in EXPOSING_CODES if code in counts]
    return _render_events(request, filters, title=title, person=person, tiles=tiles)


@staff_post_view(VIEW_EVENTS)
def export(request: HttpRequest, pk: int | None = None) -> HttpResponseBase:
    filters = EventFilterForm(request.GET, seen_by=get_object_or_404(User, pk=pk) if pk else None)
    events, workbook = filters.events(), request.POST.get("format") == "xlsx"
    too_long = workbook and events[MAX_WORKBOOK_ROWS : MAX_WORKBOOK_ROWS + 1].exists()
    if too_long:
        messages.error(request, _("That is too many events for a workbook. Narrow the filters, or export CSV."))
    if too_long or filters.errors:
        back = reverse("audit:seen_by", args=[pk]) if pk else reverse("audit:events")
        return redirect(f"{back}?{request.GET.urlencode()}")
    chosen = {name: value for name in filters.fields if name != "after" and (value := request.GET.get(name))}
    trail.record(
        trail.Actor.of(request), AuditAction.AUDIT_EXPORTED, target=filters.seen_by or "", filters=urlencode(chosen)
    )
    name = f"audit-{timezone.localdate()}"
    return download(name, export_rows.header(), export_rows.rows(events), "xlsx" if workbook else "csv")
