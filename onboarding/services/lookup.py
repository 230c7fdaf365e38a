"""Reads tenants from the platform's listing. The platform has no call for one tenant, so its place is remembered."""

from django.utils import timezone

from onboarding.models import ListingOrder, Tenant
from portal import horusbi
from portal.upstream import platform


def listing() -> horusbi.Listing:
    """Read every tenant, and remember their order if they took more than one page."""
    began, listed = timezone.now(), platform.client().listing()
    if listed.page_size and listed.tenants:
        order = {"platform_ids": [remote.id for remote in listed.tenants], "page_size": listed.page_size}
        ListingOrder.objects.update_or_create(order | {"newest_first": listed.newest_first, "read_at": began}, pk=1)
    elif ListingOrder.objects.exists():
        ListingOrder.objects.all().delete()
    return listed


def find(platform_id: str | None, external_id: str | None) -> horusbi.Tenant | None:
    """The tenant as it is listed now, usually from one page. Only the whole listing can say that it is not there."""
    offset = _likely_offset(platform_id)
    nearby = None if offset is None else platform.client().listing(offset, one_page=True).find(platform_id, external_id)
    return nearby or listing().find(platform_id, external_id)


def _likely_offset(platform_id: str | None) -> int | None:
    """Where a page with this tenant in its middle should begin. None if the whole listing must be read."""
    if not (order := ListingOrder.objects.first()):
        return None
    known = set(order.platform_ids)
    since = Tenant.objects.filter(provisioned_at__gte=order.read_at).order_by("provisioned_at")
    new = [each for each in (*since.values_list("platform_id", flat=True), platform_id) if each not in known]
    new = list(dict.fromkeys(new))
    expected = [*reversed(new), *order.platform_ids] if order.newest_first else [*order.platform_ids, *new]
    # One page cannot show that an id is still listed twice.
    if expected.count(platform_id) > 1:
        return None
    return max(expected.index(platform_id) - order.page_size // 2, 0)
