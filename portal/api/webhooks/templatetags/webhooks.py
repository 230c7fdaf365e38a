from typing import Any

from django import template
from django.utils import timezone

from portal.api.webhooks.models import FAILING_AFTER, Endpoint
from portal.core.prepared import prepared

register = template.Library()


@register.simple_tag
def failing_endpoints() -> list[Endpoint]:
    return _failing(timezone.now() - FAILING_AFTER)


@prepared
def _failing(since: Any) -> Any:
    return Endpoint.objects.failing(since).only("name", "failing_since").order_by("pk")
