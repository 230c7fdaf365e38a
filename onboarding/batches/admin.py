from typing import Any

from django.contrib import admin
from django.db.models import Count, OuterRef, QuerySet, Subquery
from django.db.models.functions import Coalesce
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext_lazy as _

from onboarding.batches.models import Batch, Row
from onboarding.batches.progress import GROUPS
from onboarding.batches.views.batch import show
from portal.ui.admin import ReadOnlyAdmin
from portal.ui.tags import badge, moment


@admin.register(Batch)
class BatchAdmin(ReadOnlyAdmin[Batch]):
    list_display = ["title", "status", "size", "failed_rows", "requester", "requested"]
    list_filter = ["state"]
    list_select_related = ["owner"]
    empty_title = _("No batches yet")
    empty_text = _("Import a spreadsheet to onboard many tenants at once. You see a preview before anything is sent.")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Batch]:
        failed = GROUPS["failed"].among(Row.objects.filter(batch=OuterRef("pk")))
        count = failed.values("batch").annotate(n=Count("pk")).values("n")
        return super().get_queryset(request).annotate(failed=Coalesce(Subquery(count), 0))

    @admin.display(description=_("batch"), ordering="pk")
    def title(self, batch: Batch) -> str:
        return str(batch)

    @admin.display(description=_("state"), ordering="state")
    def status(self, batch: Batch) -> str:
        return badge(batch.get_state_display(), batch.tone)

    @admin.display(description=GROUPS["failed"].label, ordering="failed")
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
        return show(request, batch)
