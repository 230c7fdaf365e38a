"""What the file repository adds to other apps' pages."""

from datetime import datetime
from typing import Any

from django import template
from django.utils.safestring import SafeString
from django.utils.translation import gettext_lazy as _

from filesrepo import overview, visibility
from filesrepo.models import STOPPED, File, Link, LinkQuerySet, Origin, TenantFileStats, Upload
from onboarding.models import Tenant
from portal.jobs.models import Job
from portal.ui.tags import badge, column_heading

register = template.Library()
register.filter(visibility.cancellable)
ORIGIN_LABELS = dict(Origin.choices)
# Where no person is known, the platform repeats the origin in these words.
NOBODY = ("API", "ETL", "Sistema")
FIELD_LABELS = {
    "name": _("Name"),
    "size": _("Size"),
    "mime": _("Type"),
    "origin": _("Origin"),
    "public": _("Visibility"),
    "created_at": _("Created"),
    "url": _("Public address"),
    "uploader": _("Uploaded by"),
}


@register.simple_tag(takes_context=True)
def files_overview(context: template.Context, tenant: Tenant) -> dict[str, Any]:
    return overview.of_tenant(tenant, context["request"].user.pk)


@register.simple_tag
def count_stopped_uploads(tenant: Tenant) -> int:
    return Upload.objects.filter(tenant=tenant, state__in=STOPPED).count()


@register.filter
def change_of(changes: dict[int, Job], file: File) -> Job | None:
    return changes.get(file.pk)


@register.simple_tag
def public_badge(file: File) -> SafeString:
    return badge(_("May be public") if "public" in file.unreadable else _("Public"), "warn")


@register.simple_tag
def sort_links(changelist: Any) -> list[dict[str, Any]]:
    """The column headings of a list that is not drawn as a table."""
    return [column_heading(changelist, name) for name in changelist.list_display]


@register.filter
def unreadable_fields(file: File) -> str:
    return ", ".join(str(FIELD_LABELS[name]) for name in file.unreadable)


@register.filter
def sender(file: File) -> str:
    """The person who uploaded the file, if one is known."""
    return file.uploaded_by or (file.uploader if file.uploader not in NOBODY else "") or "—"


@register.filter
def origin_label(file: File) -> str:
    """Where the file came from. The platform gives our own uploads the origins of people and of other systems."""
    if file.sent_through_portal and file.origin in (Origin.HEC, Origin.API):
        return str(_("This portal"))
    return str(ORIGIN_LABELS.get(file.origin) or file.origin or "—")


@register.filter
def last_seen(file: File) -> datetime:
    """When the platform last vouched for the row. A listing that finds no change leaves `as_of` alone."""
    listed_at = TenantFileStats.objects.filter(pk=file.tenant_id).values_list("refreshed_at", flat=True).first()
    return max(file.as_of, listed_at or file.as_of)


@register.simple_tag
def live_links(tenant: Tenant) -> LinkQuerySet:
    return Link.objects.filter(tenant=tenant).for_display()[:21]
