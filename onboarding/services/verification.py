"""Finds out what an answer leaves open: whether a tenant has changed, has kept its variables, and is done."""

import functools
from datetime import datetime, timedelta

from django.utils import timezone

from onboarding.models import StatusWord, Tenant
from onboarding.services import lookup
from portal import horusbi
from portal.jobs.models import Job

FRESH_FOR = timedelta(seconds=10)
# The keys that a listing shows with a value, hidden or not. None if it does not tell.
FilledKeys = frozenset[str] | None


def reread_if_delayed(job: Job, tenant: Tenant) -> horusbi.Tenant | None:
    """The tenant as it is listed now, if the job did not start at once. None if it did, or if it is unlisted."""
    if job.attempts <= 1 and abs(timezone.now() - job.created_at) < FRESH_FOR:
        return None
    return lookup.find(tenant.platform_id, tenant.external_id)


def filled_keys(tenant: Tenant, platform_id: str | None, *, restored: bool = False) -> FilledKeys:
    """The tenant's filled variables as listed. None if that cannot be learned, or if we have none to compare.

    `restored` is for a request that only a lost copy of the database has sent, so that any later listing will do.
    """
    if not tenant.variables.filter(empty=False).exists():
        return None
    try:
        shared = _filled_after_restore(tenant.requested_at) if restored else {}
        if (filled := shared.get((platform_id, tenant.external_id))) is not None:
            return filled
        return _filled(lookup.find(platform_id, tenant.external_id))
    except horusbi.PlatformError:
        return None


@functools.lru_cache(maxsize=4)
def _filled_after_restore(requested_at: datetime) -> dict[tuple[str | None, str | None], FilledKeys]:
    """One listing for all the rows of a batch, which share their `requested_at`."""
    return {
        (remote.id, remote.external_id): _filled(remote) for remote in lookup.listing().tenants if not remote.failed
    }


def _filled(remote: horusbi.Tenant | None) -> FilledKeys:
    if remote is None or remote.variables is None:
        return None
    return frozenset(variable.key for variable in remote.variables if variable.value != "")


def variables_lost(tenant: Tenant, reported_empty: list[str] | None, filled: FilledKeys) -> bool:
    """Whether an answer shows that a value of ours is gone."""
    ours = set(tenant.variables.filter(empty=False, agent="").values_list("key", flat=True))
    kept = ours if filled is None else filled
    return bool(ours - kept or ours & set(reported_empty or []))


def variables_in_doubt(tenant: Tenant, reported_empty: list[str] | None = None, filled: FilledKeys = None) -> bool:
    """Whether our values may have been lost in a failed apply.

    Ruling that out takes two answers: `variaveisVazias` covers only the keys that the template reads, and the listing
    cannot show whether a secret is empty.
    """
    if reported_empty is None or filled is None or tenant.edited_after_sending:
        return tenant.variables.filter(empty=False).exists()
    return variables_lost(tenant, reported_empty, filled)


def remember_status(remote: horusbi.Tenant) -> None:
    """Remember the status of a tenant whose creation has just succeeded."""
    if remote.status and not status_means_done(remote):
        StatusWord.objects.bulk_create(
            [StatusWord(word=remote.status, platform_id=remote.id)],
            update_conflicts=True,
            update_fields=["platform_id"],
            unique_fields=["word"],
        )


def is_status_unconfirmed(remote: horusbi.Tenant) -> bool:
    return not remote.done and StatusWord.objects.filter(word=remote.status, confirmed=False).exists()


def confirm_statuses(listing: list[horusbi.Tenant]) -> None:
    """Confirm each remembered status that its tenant still has, since it was then no passing stage."""
    statuses = {remote.id: remote.status for remote in listing}
    for candidate in list(StatusWord.objects.filter(confirmed=False)):
        if statuses.get(candidate.platform_id) == candidate.word:
            StatusWord.objects.filter(pk=candidate.pk).update(confirmed=True)


def status_means_done(remote: horusbi.Tenant) -> bool:
    """Whether the status means "done". The platform does not document its word for that, so the portal learns it."""
    return remote.done or StatusWord.objects.filter(word=remote.status, confirmed=True).exists()
