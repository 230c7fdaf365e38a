"""The sidebar and its tabs. A model that is registered with the admin and is not listed here goes under Settings."""

from typing import Any, NamedTuple

from django.apps import apps
from django.contrib import admin
from django.http import HttpRequest
from django.utils.text import capfirst
from django.utils.translation import gettext_lazy as _

from filesrepo.permissions import VIEW as VIEW_FILES
from onboarding.services.permissions import VIEW_TENANT
from portal.accounts.groups import (
    CHANGE_BRAND,
    CHECK_PLATFORM,
    MANAGE_API_KEYS,
    MANAGE_GROUPS,
    MANAGE_PEOPLE,
    MANAGE_WEBHOOKS,
    VIEW_EVENTS,
    VIEW_JOBS,
)
from portal.core.web import page_url


class Page(NamedTuple):
    label: object
    url_name: str
    permission: str


class Entry(NamedTuple):
    """A line of the sidebar. It leads to the first of its pages that the person may open, and the others are tabs."""

    icon: str
    pages: list[Page]
    # Without one, it is named after its first page.
    label: object = None


DAILY = [
    Entry("inbox", [Page(_("Worklist"), "admin:index", VIEW_TENANT)]),
    Entry("building", [Page(_("Tenants"), "admin:onboarding_tenant_changelist", VIEW_TENANT)]),
    Entry("table", [Page(_("Batches"), "admin:batches_batch_changelist", "batches.view_batch")]),
    Entry(
        "file",
        [
            Page(_("Files"), "admin:filesrepo_file_changelist", VIEW_FILES),
            Page(_("Uploads"), "admin:filesrepo_upload_changelist", VIEW_FILES),
            Page(_("Exposure"), "filesrepo:exposure", VIEW_FILES),
        ],
    ),
    Entry("chart", [Page(_("Reports"), "dashboard:reports", VIEW_TENANT)]),
    Entry("pulse", [Page(_("Status"), "status", VIEW_JOBS), Page(_("Jobs"), "admin:jobs_job_changelist", VIEW_JOBS)]),
    Entry("shield", [Page(_("Audit trail"), "audit:events", VIEW_EVENTS)]),
]
# What is set up once.
SETTINGS = [
    Page(_("Templates"), "admin:onboarding_template_changelist", "onboarding.view_template"),
    Page(_("Agents"), "admin:onboarding_agent_changelist", "onboarding.view_agent"),
    Page(_("People"), "admin:auth_user_changelist", MANAGE_PEOPLE),
    Page(_("Groups"), "admin:auth_group_changelist", MANAGE_GROUPS),
    Page(_("Set-up page"), "customer:brand", CHANGE_BRAND),
    Page(_("API keys"), "admin:api_apikey_changelist", MANAGE_API_KEYS),
    Page(_("Webhooks"), "webhooks:endpoints", MANAGE_WEBHOOKS),
    Page(_("Platform check"), "platform_check:show", CHECK_PLATFORM),
]


def _other_models() -> list[Page]:
    listed = {page.url_name for pages in (SETTINGS, *(entry.pages for entry in DAILY)) for page in pages}
    return [
        Page(capfirst(options.verbose_name_plural), url_name, f"{options.app_label}.view_{options.model_name}")
        for options in (model._meta for model in apps.get_models() if admin.site.is_registered(model))
        if (url_name := f"admin:{options.app_label}_{options.model_name}_changelist") not in listed
    ]


def for_request(request: HttpRequest) -> dict[str, Any]:
    """The entries that this person may open, and the entry that the page falls under.

    An entry's own pages show its `tabs`. A page below one of them has it as its `parent`, for the breadcrumbs.
    """
    home, entries = page_url("admin:index"), []
    above: dict[str, dict[str, Any]] = {}
    for icon, pages, label in [*DAILY, Entry("gear", SETTINGS + _other_models(), _("Settings"))]:
        tabs = {page_url(page.url_name): page.label for page in pages if request.user.has_perm(page.permission)}
        if tabs:
            entry = {"icon": icon, "label": label or pages[0].label, "url": next(iter(tabs)), "tabs": tabs}
            entries.append(entry)
            above |= {
                url: entry for url in tabs if request.path.startswith(url) and (url != home or request.path == url)
            }
    if not above:
        return {"entries": entries}
    current = above[url := max(above, key=len)]
    if url != request.path:
        return {"entries": entries, "current": current, "parent": {"url": url, "label": current["tabs"][url]}}
    return {"entries": entries, "current": current, "tabs": current["tabs"] if len(current["tabs"]) > 1 else {}}
