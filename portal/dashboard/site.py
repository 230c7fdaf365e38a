from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import path

from portal.ui.admin import PortalAdmin

# The stock site's other pages are a password form with no limit on attempts, and generic look-ups.
UNUSED_URLS = ("password_change", "password_change_done", "autocomplete", "view_on_site")
# Their pages would show authenticators, and change people and groups unaudited.
LIBRARY_ADMINS = ("django.contrib.auth.", "allauth.")


class PortalSite(admin.AdminSite):
    site_title = site_header = "Horus Portal"
    site_url = None
    enable_nav_sidebar = False
    final_catch_all_view = False

    def register(self, model_or_iterable: Any, admin_class: Any = None, **options: Any) -> None:
        """Register a model, with `PortalAdmin` unless another class is given."""
        admin_class = admin_class or PortalAdmin
        if not admin_class.__module__.startswith(LIBRARY_ADMINS):
            # The address of "View on site" is among the unused ones.
            super().register(model_or_iterable, admin_class, **options | {"view_on_site": False})

    def get_urls(self) -> list[Any]:
        stock = [url for url in super().get_urls() if getattr(url, "name", None) not in UNUSED_URLS]
        return [path("notices/", self.admin_view(self.notices), name="notices"), *stock]

    def notices(self, request: HttpRequest) -> HttpResponse:
        """The strip at the top of every page, alone, so that an idle page can keep it current cheaply."""
        return render(request, "portal/_notice_strip.html")

    def login(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        """Sign in through allauth. The stock form would skip both the limit on attempts and the second factor."""
        # Imported late, here and in `index`: the site is made before the models are loaded.
        from portal.accounts.login_views import sign_in

        return sign_in(request)

    def get_app_list(self, request: HttpRequest, app_label: str | None = None) -> list[Any]:
        """No apps: `menu.py` draws the sidebar, and building the stock list would slow every page."""
        return []

    def index(self, request: HttpRequest, extra_context: Any = None) -> Any:
        from portal.dashboard.worklist import show

        return show(request)

    def app_index(self, request: HttpRequest, app_label: str, extra_context: Any = None) -> HttpResponse:  # type: ignore[override]
        return redirect("admin:index")
