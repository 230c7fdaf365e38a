"""Reads a tenant from the platform again, where what the portal knows may no longer hold."""

import functools
from datetime import datetime, timedelta

from django.utils import timezone

from onboarding.models import Tenant
from portal import horusbi
from portal.jobs.models import Job
from portal.upstream import platform

FRESH_FOR = timedelta(seconds=10)
# The keys that a listing shows with a value, hidden or not. None if it does not tell.
Filled = frozenset[str] | None


def after_waiting(job: Job, tenant: Tenant) -> horusbi.Tenant | None:
    """The tenant as it is listed now, if the job did not start at once. None if it did, or if it is unlisted."""
    if job.attempts <= 1 and abs(timezone.now() - job.created_at) < FRESH_FOR:
        return None
    return platform.client().find(tenant.platform_id, tenant.external_id)


def filled_keys(tenant: Tenant, platform_id: str | None, *, restored: bool = False) -> Filled:
    """The tenant's filled variables as listed. None if that cannot be learned, or if we have none to compare.

    `restored` is for a request that only a lost copy of the database has sent, so that any later listing will do.
    """
    if not tenant.variables.filter(empty=False).exists():
        return None
    try:
        shared = _filled_after_restore(tenant.requested_at) if restored else {}
        if (filled := shared.get((platform_id, tenant.external_id))) is not None:
            return filled
        return _filled(platform.client().find(platform_id, tenant.external_id))
    except horusbi.PlatformError:
        return None


@functools.lru_cache(maxsize=4)
def _filled_after_restore(requested_at: datetime) -> dict[tuple[str | None, str | None], Filled]:
    """One listing for all the rows of a batch, which share their `requested_at`."""
    return {(remote.id, remote.external_id): _filled(remote) for remote in platform.client().all() if not remote.failed}


def _filled(remote: horusbi.Tenant | None) -> Filled:
    if remote is None or remote.variables is None:
        return None
    return frozenset(variable.key for variable in remote.variables if variable.value != "")


def variables_lost(tenant: Tenant, reported_empty: list[str] | None, listed: Filled) -> bool:
    """Whether an answer shows that a value of ours is gone."""
    ours = set(tenant.variables.filter(empty=False, agent="").values_list("key", flat=True))
    kept = ours if listed is None else listed
    return bool(ours - kept or ours & set(reported_empty or []))


def variables_in_doubt(tenant: Tenant, reported_empty: list[str] | None = None, listed: Filled = None) -> bool:
    """After a failed apply: whether nothing shows that our values survived it.

    It takes both answers. `variaveisVazias` covers only the keys that the template reads, and the listing cannot show
    whether a secret is empty.
    """
    if reported_empty is None or listed is None or tenant.edited_after_sending:
        return tenant.variables.filter(empty=False).exists()
    return variables_lost(tenant, reported_empty, listed)
