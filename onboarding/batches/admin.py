from typing import Any

from django.contrib import admin
from django.db.models import Count, OuterRef, QuerySet, Subquery
from django.db.models.functions import Coalesce
from django.http import HttpRequest, HttpResponse
from django.template.defaultfilters import floatformat
from django.utils.translation import gettext_lazy as _

from onboarding.batches.models import PREVIEWS, Batch, Row
from onboarding.batches.progress import GROUPS
from onboarding.batches.views.batch import show
from onboarding.batches.views.rollout import preview
from portal.ui.admin import ReadOnlyAdmin
from portal.ui.tags import badge, moment


class StateFilter(admin.SimpleListFilter):
    """Leaves out the rollouts that nobody has confirmed."""

    title = _("state")
    parameter_name = "state__exact"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [choice for choice in Batch.State.choices if choice[0] not in PREVIEWS]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Batch]) -> QuerySet[Batch]:
        confirmed = queryset.exclude(state__in=PREVIEWS)
        return confirmed.filter(state=self.value()) if self.value() else confirmed


@admin.register(Batch)
class BatchAdmin(ReadOnlyAdmin[Batch]):
    list_display = ["heading", "status", "row_count", "failed_rows", "requester", "requested"]
    list_filter = [StateFilter]
    list_select_related = ["owner"]
    empty_title = _("No batches yet")
    empty_text = _(
        "Import a spreadsheet to onboard many tenants at once, or tick tenants in their list to roll a change out. "
        "You see a preview before anything is sent."
    )

    def get_queryset(self, request: HttpRequest) -> QuerySet[Batch]:
        rows = Row.objects.filter(batch=OuterRef("pk"))
        failed = GROUPS["failed"].among(rows) | GROUPS["unsettled"].among(rows)
        count = failed.values("batch").annotate(n=Count("pk")).values("n")
        return super().get_queryset(request).annotate(failed=Coalesce(Subquery(count), 0))

    @admin.display(description=_("batch"), ordering="pk")
    def heading(self, batch: Batch) -> str:
        return str(batch)

    @admin.display(description=_("state"), ordering="state")
    def status(self, batch: Batch) -> str:
        return badge(batch.get_state_display(), batch.tone)

    @admin.display(description=_("rows"), ordering="size")
    def row_count(self, batch: Batch) -> str:
        return floatformat(batch.size, "g")

    @admin.display(description=_("failed or unknown"), ordering="failed")
    def failed_rows(self, batch: Any) -> str:
        return badge(batch.failed, "bad") if batch.failed else ""

    @admin.display(description=_("owner"), ordering="owner__username")
    def requester(self, batch: Batch) -> object:
        return batch.owner

    @admin.display(description=_("requested"), ordering="created_at")
    def requested(self, batch: Batch) -> str:
        return moment(batch.created_at)

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        moving = Batch.objects.filter(state__in=[Batch.State.PREPARING, Batch.State.RUNNING]).exists()
        return super().changelist_view(request, {"refreshing": moving})

    def detail(self, request: HttpRequest, batch: Batch) -> HttpResponse:
        return preview(request, batch) if batch.state in PREVIEWS else show(request, batch)
