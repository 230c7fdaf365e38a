"""Locks under which a tenant's row is changed. Where a job is locked too, it is locked first."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy

from django.db import transaction
from django.utils.translation import gettext_lazy as _

from onboarding.models import Tenant
from onboarding.services.lifecycle import update_derived_fields
from portal.core.errors import ServiceError
from portal.jobs.runner import JobRun


@contextmanager
def lock_tenant(tenant_id: int, *, savepoint: bool = True) -> Iterator[Tenant]:
    """Lock the row, yield it as it is now, and save it with its derived fields up to date.

    A caller whose own transaction fails with this one needs no `savepoint`, which costs two statements.
    """
    with transaction.atomic(savepoint=savepoint):
        tenant = Tenant.objects.select_for_update().get(pk=tenant_id)
        before = {
            name: deepcopy(value) if isinstance(value, dict | list) else value for name, value in _columns(tenant)
        }
        yield tenant
        update_derived_fields(tenant)
        # Writing every column would rewrite every index, while other writers wait.
        tenant.save(update_fields=["updated_at", *(name for name, value in _columns(tenant) if value != before[name])])


def _columns(tenant: Tenant) -> Iterator[tuple[str, object]]:
    return ((field.attname, getattr(tenant, field.attname)) for field in Tenant._meta.fields)


@contextmanager
def lock_idle_tenant(tenant: Tenant) -> Iterator[Tenant]:
    """`lock_tenant`, for a person's request that must not cross a running job."""
    with lock_tenant(tenant.pk) as current:
        require_idle(current)
        yield current


def require_idle(tenant: Tenant) -> None:
    if tenant.jobs().active().exists():
        raise ServiceError(
            "tenant_busy", _("A job is still working on this tenant. Wait for it to end, then try again.")
        )


@contextmanager
def lock_tenant_for_job(run: JobRun) -> Iterator[Tenant]:
    """`lock_tenant`, for a job that still holds its lease."""
    with run.atomic() as job, lock_tenant(job.subject_id, savepoint=False) as tenant:
        yield tenant


@contextmanager
def as_shown(tenant: Tenant, version: str) -> Iterator[None]:
    """Open a transaction that goes ahead only if the tenant is still as the person saw it."""
    with transaction.atomic():
        # Workers lock a job before its tenant, and a held job may be cancelled in here.
        list(tenant.jobs().filter(held=True).select_for_update().only("pk"))
        if Tenant.objects.select_for_update().only("updated_at").get(pk=tenant.pk).version != version:
            raise ServiceError(
                "tenant_changed",
                _("This tenant has changed since that page was shown, so nothing was done. Look again first."),
            )
        yield
