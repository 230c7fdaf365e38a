from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext_lazy as _

from filesrepo import deleting, overview, refreshing, search
from filesrepo.models import NEWEST_FIRST, STOPPED, UNDER_WAY, File, Stage, Upload
from filesrepo.views import files, uploads
from filesrepo.views.shelves import VIEW
from onboarding.models import Tenant
from portal.ui import navigation
from portal.ui.admin import MirrorAdmin

navigation.add(navigation.FILES, 10, _("Files"), "admin:filesrepo_file_changelist", "file", VIEW)
navigation.add(navigation.FILES, 20, _("Uploads"), "admin:filesrepo_upload_changelist", "upload", VIEW)
navigation.add(navigation.FILES, 30, _("Exposure"), "filesrepo:exposure", "globe", VIEW)


def chosen_tenant(request: HttpRequest) -> Tenant | None:
    text = request.GET.get("tenant", "")
    return get_object_or_404(Tenant, pk=text[:18]) if text.isdecimal() else None


class VisibilityFilter(admin.SimpleListFilter):
    title = _("visibility")
    parameter_name = "visibility"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("public", _("Public")), ("private", _("Private"))]

    def queryset(self, request: HttpRequest, queryset: QuerySet[File]) -> QuerySet[File]:
        return queryset.filter(public=self.value() == "public") if self.value() else queryset


class StateFilter(admin.SimpleListFilter):
    """Each state, and the two groups of states that people act on."""

    title = _("state")
    parameter_name = "state__exact"
    groups = {"stopped": STOPPED, "under_way": UNDER_WAY}

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("stopped", _("Needs a person")), ("under_way", _("Under way")), *Stage.choices]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Upload]) -> QuerySet[Upload]:
        chosen = self.value()
        return queryset.filter(state__in=self.groups.get(chosen, [chosen])) if chosen else queryset


class RepositoryAdmin(MirrorAdmin[Any]):
    """Rows are drawn by a template of ours, in a third of the time that the stock cells take."""

    search_fields = ["search_text"]
    allowed_lookups = ("tenant",)

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.has_perm(VIEW)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return super().get_queryset(request).prefetch_related(overview.tenant_names())


@admin.register(File)
class FileAdmin(RepositoryAdmin):
    list_display = ["name", "size"]
    list_filter = ["origin", VisibilityFilter]
    empty_title = _("No files yet")
    empty_text = _("Files appear here as they are uploaded, or found on the platform by a refresh.")

    def get_ordering(self, request: HttpRequest) -> list[Any]:
        return ["-id"] if "o" in request.GET else NEWEST_FIRST

    def get_search_results(self, request: HttpRequest, queryset: QuerySet[File], search_term: str) -> Any:
        if search_term and "tenant" not in request.GET and (ids := search.few_candidates(search_term)) is not None:
            queryset = queryset.filter(pk__in=ids)
        return super().get_search_results(request, queryset, search_term)

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        context: dict[str, Any] = {}
        if self.has_view_permission(request):
            if tenant := chosen_tenant(request):
                context = {"tenant": tenant, "now": overview.freshened(tenant)}
            else:
                job = refreshing.request_round_if_stale()
                working = job.active or deleting.marked().exists()
                context = {"refreshing": working, "round": job, "totals": overview.of_everyone()}
        return super().changelist_view(request, context)

    def detail(self, request: HttpRequest, file: File) -> HttpResponse:
        return files.show(request, file)


@admin.register(Upload)
class UploadAdmin(RepositoryAdmin):
    list_display = ["name"]
    list_filter = [StateFilter]
    empty_title = _("No uploads yet")
    empty_text = _("Drop files on a tenant's page, or run the upload command.")

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        changelist = super().get_changelist_instance(request)
        overview.with_progress(list(changelist.result_list))
        return changelist

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        context = {"refreshing": Upload.objects.filter(state__in=UNDER_WAY).exists()}
        return super().changelist_view(request, context)

    def detail(self, request: HttpRequest, upload: Upload) -> HttpResponse:
        return uploads.show(request, upload)
