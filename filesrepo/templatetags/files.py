"""What the file repository adds to other apps' pages."""

from typing import Any

from django import template

from filesrepo import overview
from filesrepo.models import Link, LinkQuerySet
from onboarding.models import Tenant

register = template.Library()


@register.simple_tag
def files_overview(tenant: Tenant) -> dict[str, Any]:
    return overview.freshened(tenant)


@register.simple_tag
def live_links(tenant: Tenant) -> LinkQuerySet:
    return Link.objects.filter(tenant=tenant).for_display()[:21]


register.simple_tag(overview.stopped_uploads)
