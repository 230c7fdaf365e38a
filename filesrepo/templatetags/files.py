"""What the file repository adds to other apps' pages."""

from typing import Any

from django import template

from filesrepo import mirror, overview, refreshing
from filesrepo.models import NEWEST_FIRST, File, Link, LinkQuerySet
from onboarding.models import Tenant

register = template.Library()


@register.simple_tag
def refresh_if_stale(tenant: Tenant) -> str:
    refreshing.request_if_stale(mirror.shelf_of(tenant))
    return ""


@register.simple_tag
def files_overview(tenant: Tenant) -> dict[str, Any]:
    return overview.of_tenant(tenant) | {"newest": File.objects.filter(tenant=tenant).order_by(*NEWEST_FIRST)[:5]}


@register.simple_tag
def live_links(tenant: Tenant) -> LinkQuerySet:
    return Link.objects.filter(tenant=tenant).for_display()[:21]
