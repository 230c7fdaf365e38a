from typing import Any

from django.contrib import admin
from django.db.models import Count, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext_lazy as _

from onboarding.models import Agent, Attention, State, Template, TemplateVariable, Tenant
from onboarding.models.tenant import TenantQuerySet
from onboarding.services import permissions, sync
from onboarding.services.tenant_requests import TemplateChoice
from onboarding.views.tenant import show
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.ui.admin import PortalAdmin, ReadOnlyAdmin
from portal.ui.tags import badge, moment

MAX_TENANTS_NAMED = 20


class RemoteChangesFilter(admin.SimpleListFilter):
    title = _("platform")
    parameter_name = "drift"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("yes", _("Changed on the platform"))]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Tenant]) -> QuerySet[Tenant]:
        return queryset.exclude(remote_changes={}) if self.value() else queryset


class NeedsFilter(admin.SimpleListFilter):
    title = _("needs")
    parameter_name = "attention__exact"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return list(Attention.choices)

    def queryset(self, request: HttpRequest, queryset: Any) -> QuerySet[Tenant]:
        section = self.value()
        tenants: TenantQuerySet = queryset
        if section in Attention.values:
            return tenants.in_section(Attention(section))
        return tenants if section is None else tenants.filter(attention=section)


@admin.register(Tenant)
class TenantAdmin(ReadOnlyAdmin[Tenant]):
    list_display = ["name", "status", "external_id", "needs", "template_name", "owner_name", "requested"]
    list_filter = ["state", NeedsFilter, RemoteChangesFilter]
    search_fields = ["search_text"]
    allowed_lookups = ("agent__id__exact", "template__id__exact")
    empty_title = _("No tenants yet")
    empty_text = _("Onboard your first customer, or sync to adopt the tenants that the platform already has.")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Tenant]:
        return super().get_queryset(request).select_related("template", "owner").defer("token", "conflicting_tenant")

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

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        job = sync.latest()
        working = (job and job.active) or Tenant.objects.filter(attention=Attention.RUNNING).exists()
        return super().changelist_view(request, {"sync": job, "refreshing": working})

    def detail(self, request: HttpRequest, tenant: Tenant) -> HttpResponse:
        return show(request, tenant)


class DedicatedFilter(admin.SimpleListFilter):
    """Lists only the shared agents unless asked or searched, since there is a dedicated one for each tenant."""

    title = _("kind")
    parameter_name = "dedicated__exact"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("all", _("All")), ("0", _("Shared")), ("1", _("Dedicated"))]

    def value(self) -> str | None:
        return super().value() or ("all" if self.request.GET.get("q") else "0")

    def choices(self, changelist: Any) -> Any:
        return list(super().choices(changelist))[1:]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Agent]) -> QuerySet[Agent]:
        return queryset if self.value() == "all" else queryset.filter(dedicated=self.value() == "1")


@admin.register(Agent)
class AgentAdmin(ReadOnlyAdmin[Agent]):
    list_display = ["name", "kind", "installed"]
    list_filter = [DedicatedFilter]
    ordering = ["dedicated", "-pk"]
    search_fields = ["search_text"]
    empty_title = _("No shared agents yet")
    empty_text = _(
        "Register a shared agent here. Dedicated agents are made with their tenants: choose them under Kind."
    )

    @admin.display(description=_("kind"), ordering="dedicated")
    def kind(self, agent: Agent) -> str:
        return badge(_("Dedicated")) if agent.dedicated else badge(_("Shared"), "info")

    @admin.display(description=_("marked as installed"), ordering="installed_at")
    def installed(self, agent: Agent) -> str:
        return moment(agent.installed_at)

    def detail(self, request: HttpRequest, agent: Agent) -> HttpResponse:
        if agent.dedicated and (tenant := agent.tenants.first()):
            return redirect("onboarding:handover", tenant.pk)
        return render(request, "onboarding/agent.html", {"title": agent.name, "agent": agent})


class ExpectedVariables(admin.TabularInline[TemplateVariable, Template]):
    model = TemplateVariable
    extra = 0
    max_num = 200


@admin.register(Template)
class TemplateAdmin(PortalAdmin[Template]):
    list_display = ["name", "platform_template", "platform_group", "variable_count"]
    ordering = ["name"]
    search_fields = ["search_text"]
    inlines = [ExpectedVariables]
    empty_title = _("The catalogue is empty")
    empty_text = _("HorusBI does not list templates. Add each one with its id and the variables that it expects.")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Template]:
        return super().get_queryset(request).annotate(variable_count=Count("variables"))

    @admin.display(description=_("variables"), ordering="variable_count")
    def variable_count(self, template: Any) -> int:
        return int(template.variable_count)

    def save_model(self, request: HttpRequest, obj: Template, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        trail.record(
            trail.Actor.of(request), AuditAction.TEMPLATE_SAVED, target=obj, template=TemplateChoice.of(obj).code
        )

    def render_delete_form(self, request: HttpRequest, context: dict[str, Any]) -> HttpResponse:
        users = Tenant.objects.filter(template=context["object"]).exclude(state=State.DISCARDED)
        named = (
            users.only("name").order_by("name")[:MAX_TENANTS_NAMED]
            if request.user.has_perm(permissions.VIEW_TENANT)
            else []
        )
        return super().render_delete_form(request, context | {"tenants": list(named), "tenant_count": users.count()})

    def delete_model(self, request: HttpRequest, obj: Template) -> None:
        trail.record(trail.Actor.of(request), AuditAction.TEMPLATE_DELETED, target=obj)
        super().delete_model(request, obj)
