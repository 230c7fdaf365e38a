"""The kinds of job, and the queues that keep them from starving each other."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from django.db import models
from django.utils.translation import gettext_lazy as _

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

    from portal.jobs.models import Job
    from portal.jobs.runner import JobRun


class Queue(models.TextChoices):
    TENANTS = "tenants", _("Tenants")
    BATCHES = "batches", _("Batches")
    UPLOADS = "uploads", _("Uploads")
    HOUSEKEEPING = "housekeeping", _("Housekeeping")


@dataclass(frozen=True)
class JobType:
    name: str
    label: "StrOrPromise"
    queue: Queue
    # One attempt. It may be cut anywhere and run again, so it must start from what the database says.
    work: Callable[["JobRun"], None]
    # Called in the transaction that ends the job, however it ends.
    on_end: Callable[["Job"], None] | None = None
    max_failures: int = 12
    # It changes what is already on the platform, so a restored database must not run it. See `consent`.
    overwrites: bool = False


JOB_TYPES: dict[str, JobType] = {}


def register(*job_types: JobType) -> None:
    """Make these known to the runner. Each app does so in its tasks.py."""
    JOB_TYPES.update({job_type.name: job_type for job_type in job_types})
