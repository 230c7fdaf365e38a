"""Whether the parts that the portal needs are working."""

import os
import shutil
import tempfile
from datetime import timedelta
from pathlib import Path
from typing import Any

from django.db import Error, connection, transaction
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils import timezone
from django.utils.deprecation import MiddlewareMixin
from django.views.decorators.cache import never_cache

from filesrepo.uploads import spool
from portal.accounts.models import CacheEntry
from portal.core import pooling
from portal.jobs import broker
from portal.jobs.models import Job, Worker

STUCK_AFTER = timedelta(seconds=60)
# With less than this free, SQLite's next few writes may fail although a small one has just succeeded.
MIN_DATABASE_ROOM = 16 << 20


def parts() -> dict[str, str]:
    """Each part, with "ok" or what is wrong with it. The platform is none of them: restarting us would not mend it."""
    try:
        workers, database = _workers(), _database()
    except Error:
        workers, database = "unknown", "does not answer"
    reached = "ok" if broker.reachable() else "does not answer"
    return {"database": database, "spool": _spool(), "broker": reached, "workers": workers}


def _database() -> str:
    """Try a write, since a database on a full disk still answers reads."""
    try:
        if connection.vendor == "sqlite":
            if shutil.disk_usage(Path(connection.settings_dict["NAME"]).parent).free < MIN_DATABASE_ROOM:
                return "its disk is full"
            CacheEntry(cache_key="healthz", expires=timezone.now()).save()
        else:
            # A new table needs new space, where a new row may fit in a page that exists.
            with transaction.atomic(), connection.cursor() as cursor:
                cursor.execute("CREATE TEMPORARY TABLE healthz AS SELECT 1 AS one; DROP TABLE healthz")
    except Error:
        return "takes no writes"
    return "ok"


def _spool() -> str:
    try:
        folder = spool.folder()
        if shutil.disk_usage(folder).free <= spool.KEEP_FREE:
            return "its disk is full"
        with tempfile.TemporaryFile(dir=folder) as probe:
            os.write(probe.fileno(), b"ok")
    except OSError:
        return "takes no writes"
    return "ok"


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
    with pooling.direct_connection():
        found = parts()
    return JsonResponse(found, status=200 if set(found.values()) == {"ok"} else 503)


class HealthCheckFirst(MiddlewareMixin):
    """Answers /healthz before other middleware reads the session, which needs the database that may be down."""

    def process_view(self, request: HttpRequest, view: Any, *arguments: Any) -> HttpResponse | None:
        return healthz(request) if view is healthz else None
