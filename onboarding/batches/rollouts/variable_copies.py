"""Brings the portal's copy of many tenants' variables up to date, from one listing, or two if the first surprises."""

from collections import defaultdict
from functools import cache

from django.utils import timezone

from onboarding.batches.models import Batch
from onboarding.batches.rollouts.rollout_rows import ROWS_AT_ONCE
from onboarding.models import Tenant
from onboarding.models.tenant import IN_USE
from onboarding.services import lookup, remote_variables
from onboarding.services.locks import lock_tenant
from onboarding.services.remote_variables import RemoteVariables
from portal import horusbi
from portal.core.errors import ServiceError
from portal.core.messages import Message
from portal.jobs.runner import JobRun


def refresh(batch: Batch, run: JobRun) -> dict[int, Message]:
    """Return by id the rollout's tenants whose variables could not be read, and why."""
    began, unreadable = timezone.now(), {}
    listed, listed_again = _listed_by_id(), cache(_listed_by_id)
    tenants = Tenant.objects.filter(batch_rows__batch=batch, state__in=IN_USE).defer("token", "conflicting_tenant")
    for tenant in tenants.prefetch_related("variables").iterator(ROWS_AT_ONCE):
        run.check()
        try:
            variables = _read(tenant, listed)
            if remote_variables.hides_known_value(tenant, variables):
                variables = _read(tenant, listed_again())
        except ServiceError as error:
            unreadable[tenant.pk] = error.message
            continue
        if _is_stale(tenant, variables):
            with run.atomic(), lock_tenant(tenant.pk) as current:
                # A job of its own knows better, and compares with the copy that its person saw.
                if not current.jobs().exclude(finished_at__lt=began).exists():
                    remote_variables.update_copy(current, variables, {})
    return unreadable


def _listed_by_id() -> dict[str, list[horusbi.Tenant]]:
    listed = defaultdict(list)
    for remote in lookup.listing().tenants:
        listed[remote.id].append(remote)
    return listed


def _read(tenant: Tenant, listed: dict[str, list[horusbi.Tenant]]) -> RemoteVariables:
    same_id = horusbi.Listing(listed.get(tenant.platform_id or "", []), skipped=0)
    return remote_variables.read(tenant, same_id.find(tenant.platform_id, tenant.external_id))


def _is_stale(tenant: Tenant, listed: RemoteVariables) -> bool:
    hidden = {(row.key, row.agent): row.secret and not row.withheld for row in tenant.variables.all()}
    same_slots = hidden == {slot: remote_variables.is_hidden(each) for slot, each in listed.slots.items()}
    return not same_slots or bool(remote_variables.differing(tenant, listed))
