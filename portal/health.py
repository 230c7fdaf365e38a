"""Whether the parts that the portal needs are working."""

from datetime import timedelta

from django.db import Error
from django.http import HttpRequest, JsonResponse
from django.utils import timezone
from django.views.decorators.cache import never_cache

from portal.jobs import broker
from portal.jobs.models import Job, Worker

STUCK_AFTER = timedelta(seconds=60)


def parts() -> dict[str, str]:
    """Each part, with "ok" or what is wrong with it."""
    found = {"database": "ok", "broker": "ok" if broker.reachable() else "does not answer"}
    try:
        found["workers"] = _workers()
    except Error:
        found |= {"database": "does not answer", "workers": "unknown"}
    return found


def _workers() -> str:
    if unserved := Worker.objects.unserved_queues():
        return f"none for the queues {', '.join(unserved)}"
    # A worker can be alive and yet take nothing from the broker.
    waiting = Job.objects.due().filter(due_at__lt=timezone.now() - STUCK_AFTER).values("queue")
    alive = Worker.objects.alive()
    idle = alive.filter(queue__in=waiting).exclude(queue__in=alive.filter(busy__gt=0).values("queue"))
    if stuck := set(idle.values_list("queue", flat=True)):
        return f"idle while jobs wait in the queues {', '.join(sorted(stuck))}"
    return "ok"


@never_cache
def healthz(request: HttpRequest) -> JsonResponse:
    found = parts()
    return JsonResponse(found, status=200 if set(found.values()) == {"ok"} else 503)
