"""The menu and notices of every page. They are callables, so a page that does not show them makes no query."""

from typing import Any

from django.conf import settings
from django.http import HttpRequest

from portal.dashboard import menu
from portal.jobs.models import Worker
from portal.upstream import outages


def context(request: HttpRequest) -> dict[str, Any]:
    return {
        "sandbox": settings.SANDBOX,
        "menu": lambda: menu.for_request(request),
        "outage": outages.current,
        "unserved_queues": lambda: [queue.label for queue in Worker.objects.unserved_queues()],
    }
