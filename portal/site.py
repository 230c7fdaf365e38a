from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect


class PortalSite(admin.AdminSite):
    site_title = site_header = "Horus Portal"
    site_url = None
    enable_nav_sidebar = False
    final_catch_all_view = False

    def get_app_list(self, request: HttpRequest, app_label: str | None = None) -> list[Any]:
        """The sidebar has its own entries; building the stock list would slow every page."""
        return []

    def index(self, request: HttpRequest, extra_context: Any = None) -> Any:
        # Imported late: the site is made before the models are loaded.
        from portal.worklist import show

        return show(request)

    def app_index(self, request: HttpRequest, app_label: str, extra_context: Any = None) -> HttpResponse:  # type: ignore[override]
        return redirect("admin:index")
