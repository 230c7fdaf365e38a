"""What surrounds every page. Templates call these only when they show them."""

from typing import Any

from django.conf import settings
from django.http import HttpRequest

from portal.jobs.models import Worker
from portal.ui import navigation
from portal.upstream import outages


def context(request: HttpRequest) -> dict[str, Any]:
    return {
        "sandbox": settings.SANDBOX,
        "sidebar": lambda: navigation.for_request(request),
        "outage": outages.current,
        "unserved_queues": lambda: [queue.label for queue in Worker.objects.unserved_queues()],
    }
