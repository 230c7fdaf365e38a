"""The stock changelist, made safe and quick for large tables."""

from typing import Any, TypeVar

from django.contrib import admin
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.core.exceptions import PermissionDenied
from django.db.models import Model, Q, QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.translation import gettext
from django_stubs_ext import StrOrPromise

from portal.core.text import fold
from portal.ui.pagination import CappedPaginator, page_number

M = TypeVar("M", bound=Model)


def search_words(term: str) -> list[str]:
    return fold(term).split()[:10]


def filter_by_words(rows: QuerySet[M], term: str) -> QuerySet[M]:
    return rows.filter(*(Q(search_text__contains=word) for word in search_words(term)))


class PortalAdmin(admin.ModelAdmin[M]):
    """The default admin. With `search_fields = ["search_text"]`, a folded column, search ignores case and accents."""

    list_per_page = 50
    list_max_show_all = 0
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER
    ordering = ["-pk"]
    actions: Any = None
    empty_value_display = "—"
    # Query parameters that may filter the list, besides those of `list_filter`.
    allowed_lookups: tuple[str, ...] = ()
    empty_title: StrOrPromise = ""
    empty_text: StrOrPromise = ""

    def get_paginator(self, request: HttpRequest, queryset: Any, per_page: int, *args: Any, **kwargs: Any) -> Any:
        paginator = CappedPaginator(queryset, per_page)
        paginator.cap += page_number(request) // 10 * 10 * per_page
        return paginator

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        """Django puts a colon after each label, which the portal's own forms do not."""
        context["adminform"].form.label_suffix = ""
        return super().render_change_form(request, context, *args, **kwargs)

    def action_checkbox(self, obj: M) -> SafeString:
        """The stock tick box, without rendering a form widget for each row."""
        label = f"{gettext('Select')} {obj}"
        box = '<input type="checkbox" name="{}" value="{}" class="action-select" aria-label="{}">'
        return format_html(box, ACTION_CHECKBOX_NAME, obj.pk, label)

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        """Allow only the declared filters. Django would let a query string probe any column."""
        fields = [each[0] if isinstance(each, tuple) else each for each in self.list_filter]
        allowed = {*self.allowed_lookups, *(getattr(each, "parameter_name", None) for each in fields)}
        allowed |= {f"{name}__{how}" for name in fields if isinstance(name, str) for how in ("exact", "id__exact")}
        return lookup in allowed

    def get_search_results(self, request: HttpRequest, queryset: QuerySet[M], search_term: str) -> Any:
        if list(self.search_fields) != ["search_text"]:
            return super().get_search_results(request, queryset, search_term)
        return filter_by_words(queryset, search_term), False

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        title = str(self.opts.verbose_name_plural)
        return super().changelist_view(request, {"title": title[:1].upper() + title[1:], **(extra_context or {})})


class ReadOnlyAdmin(PortalAdmin[M]):
    """A list of rows that only services may change: a stock form would alter the copy and not the platform."""

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_delete_permission = has_change_permission

    def get_urls(self) -> list[URLPattern]:
        return [url for url in super().get_urls() if (url.name or "").endswith(("_changelist", "_change"))]

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        if (row := self.get_object(request, object_id)) is None:
            raise Http404
        return self.detail(request, row)

    def detail(self, request: HttpRequest, row: M, /) -> HttpResponse:
        return redirect(row.get_absolute_url())  # type: ignore[attr-defined]
