"""The one way in which a tenant's row changes, so that everything derived from it follows."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from django.conf import settings
from django.db import transaction
from django.utils.translation import gettext_lazy as _

from onboarding.models import Attention, Load, Tenant
from onboarding.models.needs import BEFORE_A_LOAD
from onboarding.services import lifecycle, next_step
from portal.audit.trail import Actor
from portal.core.errors import ServiceError
from portal.core.messages import Message
from portal.jobs.models import Job
from portal.jobs.queueing import enqueue
from portal.jobs.runner import JobRun
from portal.jobs.types import JOB_TYPES

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise


# TRANSITION: until every caller imports these from `lifecycle`.
set_state, move_requests, derive = lifecycle.set_state, lifecycle.bulk_set_state, lifecycle.update_derived_fields
free_external_id, erase_secrets = lifecycle.free_external_id, lifecycle.erase_secrets


@contextmanager
def lock_tenant(tenant_id: int, *, by_worker: bool = False) -> Iterator[Tenant]:
    """Lock the row, yield it as it is now, and save it."""
    with transaction.atomic():
        tenant = Tenant.objects.select_for_update().get(pk=tenant_id)
        yield tenant
        if tenant.in_use:
            tenant.missing_required = next_step.missing_required(tenant)
            if not tenant.variables_unconfirmed:
                erase_secrets(tenant)
            if _first_load_is_due(tenant):
                tenant.load = Load.QUEUED
                enqueue(JOB_TYPES["load"], tenant, Actor.system(tenant.owner))
        derive(tenant)
        if by_worker:
            _tell_owner(tenant)
        tenant.save()


@contextmanager
def lock_idle_tenant(tenant: Tenant) -> Iterator[Tenant]:
    """`lock_tenant`, for a person's request that must not cross a running job."""
    with lock_tenant(tenant.pk) as current:
        if current.jobs().active().exists():
            raise ServiceError(_("A job is still working on this tenant. Wait for it to end, then try again."))
        yield current


@contextmanager
def lock_tenant_for_job(run: JobRun) -> Iterator[Tenant]:
    """`lock_tenant`, for a job that still holds its lease."""
    with run.atomic() as job, lock_tenant(job.subject_id, by_worker=True) as tenant:
        yield tenant


@contextmanager
def as_shown(tenant: Tenant, version: str) -> Iterator[None]:
    """A transaction that goes ahead only if the tenant is still as the person saw it."""
    with transaction.atomic():
        # Workers lock a job before its tenant, and a held job may be cancelled in here.
        list(tenant.jobs().filter(held=True).select_for_update().only("pk"))
        if Tenant.objects.select_for_update().only("updated_at").get(pk=tenant.pk).version != version:
            raise ServiceError(
                _("This tenant has changed since that page was shown, so nothing was done. Look again first.")
            )
        yield


def take_back_note(run: JobRun, text: "StrOrPromise") -> None:
    """Remove the timeline's last step if it announced a call that then did not leave."""
    if run.job.timeline and run.job.timeline[-1]["what"] == Message(text):
        run.job.timeline.pop()


def note_outcome(job: Job) -> None:
    """A kind's `on_end`: keep the job's failure on its tenant, or clear the earlier one that it has mended.

    A job about some `keys` mends the failure only for those.
    """
    with lock_tenant(job.subject_id, by_worker=True) as tenant:
        earlier, keys = tenant.failures.get(job.kind, {}), job.arguments.get("keys", [])
        unmended = set(earlier.get("keys", [])) - set(keys)
        # A failure that has changed the tenant's state is told there.
        if job.error and job.error != tenant.problem:
            unmended.update(job.progress.get("differing", keys))
            tenant.failures[job.kind] = job.error | ({"keys": sorted(unmended)} if unmended else {})
        elif job.state == Job.State.CANCELLED:
            return
        elif unmended:
            earlier["keys"] = sorted(unmended)
        else:
            tenant.failures.pop(job.kind, None)


def _first_load_is_due(tenant: Tenant) -> bool:
    wanted = tenant.first_load and tenant.load == Load.NONE and not tenant.load_held
    ready = tenant.token and tenant.agent and not tenant.agent.awaits_installation
    return bool(wanted and ready) and not tenant.jobs().active().filter(kind__in=BEFORE_A_LOAD).exists()


def _tell_owner(tenant: Tenant) -> None:
    untold = sorted({need.section for need in tenant.needs} - set(tenant.told))
    reachable = settings.SEND_MAIL and tenant.mail_language and tenant.owner and tenant.owner.email
    if untold and reachable and tenant.attention != Attention.RUNNING:
        tenant.told += untold
        enqueue(JOB_TYPES["tell_owner"], tenant, Actor.system(tenant.owner))
