"""What `celery -A portal worker` and `celery -A portal beat` load."""

import django
from django.db import connections

from portal.cli import starting

with starting():
    django.setup()

    # Importing `worker` connects it to Celery's signals.
    from portal.jobs import worker
    from portal.jobs.broker import app
    from portal.ops.commands import require_installation

    require_installation()
    connections.close_all()

__all__ = ["app", "worker"]
