"""The tenant list."""

from typing import Any

from django.contrib import admin
from django.contrib.admin.views.main import ChangeList
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _

from onboarding.batches.models import RUN_BATCH
from onboarding.models import Attention, Tenant
from onboarding.services import sync, tenant_filters
from onboarding.services.record_changes import format_day
from onboarding.services.records import SECRETS
from onboarding.services.tenant_requests import TemplateChoice
from onboarding.views.tenant import show
from portal.ui.admin import ReadOnlyAdmin
from portal.ui.tags import badge, moment

LISTED_FIELDS = ["name", "state", "remote_changes", "external_id", "attention", "need_codes", "requested_at", "due"]
LISTED_FIELDS += ["adopted", "platform_template", "platform_group", "template", "owner__username"]


def list_filter(definition: tenant_filters.Filter) -> type[admin.SimpleListFilter]:
    """A filter's menu. `TenantList` does the filtering, with all of them at once."""

    class Menu(admin.SimpleListFilter):
        title, parameter_name = definition.title, definition.name

        def lookups(self, request: HttpRequest, model_admin: Any) -> tenant_filters.Choices:
            return definition.offered(self.value())

        def choices(self, changelist: Any) -> Any:
            everything, *others = super().choices(changelist)
            return [{**everything, "display": definition.everything}, *others]

        def queryset(self, request: HttpRequest, queryset: QuerySet[Tenant]) -> QuerySet[Tenant]:
            return queryset

    return Menu


class TenantList(ChangeList):
    def get_queryset(self, request: Any, exclude_parameters: Any = None) -> Any:
        tenants: Any = super().get_queryset(request)
        return tenant_filters.filter_tenants(request.GET, request.user, tenants)

    def get_results(self, request: HttpRequest) -> None:
        super().get_results(request)
        if self.multi_page and self.page_num > 1:
            # All the earlier pages' rows are sorted too, which is far quicker with ids alone.
            self.result_list = self.queryset.filter(pk__in=list(self.result_list.values_list("pk", flat=True)))
        self.result_list = self.result_list.defer(None).only(*LISTED_FIELDS).annotate(late=tenant_filters.late())

    def url_for_result(self, result: Any) -> Any:
        # Django's own works the address out anew for each row.
        return result.get_absolute_url()


@admin.register(Tenant)
class TenantAdmin(ReadOnlyAdmin[Tenant]):
    list_display = ["name", "status", "external_id", "needs", "template_name", "owner_name"]
    list_filter = [list_filter(each) for each in tenant_filters.FILTERS]
    list_display_links = ["name"]
    search_fields = ["search_text"]
    empty_title = _("No tenants yet")
    empty_text = _("Onboard your first customer, or sync to adopt the tenants that the platform already has.")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Tenant]:
        return super().get_queryset(request).select_related("template", "owner").defer(*SECRETS)

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return TenantList

    def get_search_results(self, request: HttpRequest, queryset: QuerySet[Tenant], search_term: str) -> Any:
        """`TenantList` searches."""
        return queryset, False

    def get_list_display(self, request: HttpRequest) -> Any:
        ticks = ["action_checkbox"] if request.user.has_perm(RUN_BATCH) else []
        # There is room for one date. The default order is that of the requests anyway.
        return [*ticks, *self.list_display, "due_date" if tenant_filters.DUE.choices() else "requested"]

    @admin.display(description=_("state"), ordering="state")
    def status(self, tenant: Tenant) -> str:
        state = badge(tenant.get_state_display(), tenant.tone)
        return state + badge(_("Changed on the platform"), "warn") if tenant.remote_changes else state

    @admin.display(description=_("needs"), ordering="attention")
    def needs(self, tenant: Tenant) -> str:
        return tenant.needs_display

    @admin.display(description=_("template"), ordering="template__name")
    def template_name(self, tenant: Tenant) -> str:
        return "" if tenant.adopted and not tenant.template else str(TemplateChoice.asked_for(tenant))

    @admin.display(description=_("owner"), ordering="owner__username")
    def owner_name(self, tenant: Tenant) -> str:
        return str(tenant.owner or "")

    @admin.display(description=_("requested"), ordering="requested_at")
    def requested(self, tenant: Tenant) -> str:
        return moment(tenant.requested_at)

    @admin.display(description=_("due date"), ordering="due")
    def due_date(self, tenant: Any) -> str:
        late = badge(_("Late"), "bad") if tenant.late else ""
        return format_html("<time>{}</time> {}", format_day(tenant.due), late) if tenant.due else ""

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        job = sync.latest()
        working = (job and job.active) or Tenant.objects.filter(attention=Attention.RUNNING).exists()
        return super().changelist_view(request, {"sync": job, "refreshing": working})

    def detail(self, request: HttpRequest, tenant: Tenant) -> HttpResponse:
        return show(request, tenant)
