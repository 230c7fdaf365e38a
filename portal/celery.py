"""What `celery -A portal worker` and `celery -A portal beat` load."""

import django

from portal.cli import starting

with starting():
    django.setup()

    from portal.jobs import worker
    from portal.jobs.broker import app
    from portal.ops.commands import require_installation

    require_installation()

__all__ = ["app", "worker"]
