"""Reads a tenant from the platform again, where what the portal knows may no longer hold."""

from datetime import timedelta

from django.utils import timezone

from onboarding.models import Tenant
from portal import horusbi
from portal.jobs.models import Job
from portal.upstream import platform

FRESH_FOR = timedelta(seconds=10)


def after_waiting(job: Job, tenant: Tenant) -> horusbi.Tenant | None:
    """The tenant as it is listed now, if the job did not start at once. None if it did, or if it is unlisted."""
    if job.attempts <= 1 and abs(timezone.now() - job.created_at) < FRESH_FOR:
        return None
    return platform.client().find(tenant.platform_id, tenant.external_id)


def listed_variables(tenant: Tenant, platform_id: str | None) -> list[horusbi.Variable] | None:
    """The tenant's variables as listed now. None if that cannot be learned, or if we have none to compare."""
    if not tenant.variables.filter(empty=False).exists():
        return None
    try:
        remote = platform.client().find(platform_id, tenant.external_id)
    except horusbi.PlatformError:
        return None
    return remote.variables if remote else None


def variables_lost(tenant: Tenant, reported_empty: list[str] | None, listed: list[horusbi.Variable] | None) -> bool:
    """Whether an answer shows that a value of ours is gone."""
    ours = set(tenant.variables.filter(empty=False, agent="").values_list("key", flat=True))
    kept = ours if listed is None else {variable.key for variable in listed if variable.value != ""}
    return bool(ours - kept or ours & set(reported_empty or []))


def variables_in_doubt(
    tenant: Tenant, reported_empty: list[str] | None = None, listed: list[horusbi.Variable] | None = None
) -> bool:
    """After a failed apply: whether nothing shows that our values survived it.

    It takes both answers. `variaveisVazias` covers only the keys that the template reads, and the listing cannot show
    whether a secret is empty.
    """
    if reported_empty is None or listed is None or tenant.edited_after_sending:
        return tenant.variables.filter(empty=False).exists()
    return variables_lost(tenant, reported_empty, listed)
