"""The types of job, and the queues that keep them from starving each other."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.db import models
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise


class Queue(models.TextChoices):
    TENANTS = "tenants", _("Tenants")
    BATCHES = "batches", _("Batches")
    UPLOADS = "uploads", _("Uploads")
    HOUSEKEEPING = "housekeeping", _("Housekeeping")


@dataclass(frozen=True)
class JobType:
    name: str
    label: StrOrPromise
    queue: Queue
    # Makes one attempt, given the `JobRun`. It may be cut anywhere and run again, so it starts from what is stored.
    work: Callable[[Any], None]
    # Called with the `Job` in the transaction that ends the job, however it ends.
    on_end: Callable[[Any], None] | None = None
    max_failures: int = 12
    # It changes what is already on the platform, so a restored database must not run it. See `restore_guard`.
    overwrites: bool = False

    def attempt(self, run: Any) -> None:
        """What the runner calls. A subclass may turn the errors of its work into the runner's."""
        self.work(run)


JOB_TYPES: dict[str, JobType] = {}


def register(*job_types: JobType) -> None:
    """Make these known to the runner. Each app does so in its tasks.py."""
    JOB_TYPES.update({job_type.name: job_type for job_type in job_types})
