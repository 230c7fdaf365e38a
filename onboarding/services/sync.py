"""Adopts tenants made outside the portal, and notes what has changed on the platform."""

import random
import time
from collections import Counter
from contextlib import suppress
from datetime import datetime

from django.db import IntegrityError, transaction
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from onboarding.models import State, Tenant
from onboarding.services import lifecycle, loads, lookup, mail, mirror, sync_plan, verification
from onboarding.services.locks import lock_tenant
from onboarding.services.permissions import ONBOARD
from onboarding.services.sync_plan import Pair
from portal import horusbi
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.core.db import letting_others_write
from portal.core.messages import Message
from portal.jobs.models import Job
from portal.jobs.queueing import enqueue
from portal.jobs.runner import JobRun
from portal.jobs.types import Queue
from portal.upstream import platform
from portal.upstream.jobs import PlatformJobType

# Short transactions, so that a first sync of thousands never holds up a page.
ROWS_PER_TRANSACTION = 50
SECONDS_FOR_TOKEN_CHECKS = 30
MAX_NAMED_IN_REPORT = 10


def request_sync(actor: trail.Actor) -> Job:
    actor.require(ONBOARD)
    return enqueue(SYNC, None, actor)


def latest() -> Job | None:
    return Job.objects.about(None).filter(kind=SYNC.name).order_by("-pk").first()


def acknowledge_remote_changes(tenant: Tenant, actor: trail.Actor) -> None:
    actor.require(ONBOARD)
    with lock_tenant(tenant.pk) as tenant:
        trail.record(actor, AuditAction.TENANT_DRIFT_SEEN, tenant=tenant, target=", ".join(tenant.remote_changes))
        tenant.remote_changes = {}
        loads.start_first_load_if_due(tenant)


def _sync(run: JobRun) -> None:
    began = timezone.now()
    listing = lookup.listing()
    verification.confirm_statuses(listing.tenants)
    plan = sync_plan.make(listing)
    _check_tokens(run, plan.pairs)
    work = [pair for pair in plan.pairs if sync_plan.needs_a_write(pair)]

    counts = Counter[str]()
    for start in range(0, len(work), ROWS_PER_TRANSACTION):
        with letting_others_write(), run.atomic():
            counts.update(_reconcile(run, pair, began) for pair in work[start : start + ROWS_PER_TRANSACTION])
    report = Message(
        "sync_report",
        _("The platform lists %(listed)s tenants. Adopted: %(adopted)s. Changed: %(changed)s."),
        listed=len(listing.tenants) + listing.skipped,
        adopted=counts["adopted"],
        changed=counts["changed"],
    )
    for remark in _remarks(listing, plan):
        report = Message("sync_report_continued", _("%(first)s %(second)s"), first=report, second=remark)
    run.job.add_step(report)


def _remarks(listing: horusbi.Listing, plan: sync_plan.Plan) -> list[Message]:
    """What the sync could not read or left out."""
    remarks = plan.left_out[:MAX_NAMED_IN_REPORT]
    if more := len(plan.left_out) - len(remarks):
        remarks.append(Message("sync_more_left_out", _("Others left out in the same way: %(count)s."), count=more))
    if listing.skipped:
        remarks.append(
            Message(
                "sync_ids_unreadable", _("Left out because their id is unreadable: %(count)s."), count=listing.skipped
            )
        )
    closed = {pair.tenant.platform_id for pair in plan.pairs if pair.tenant and pair.tenant.state == State.CLOSED}
    if unreadable := [remote for remote in listing.tenants if remote.unreadable and remote.id not in closed]:
        names = [remote.name or remote.external_id or remote.id for remote in unreadable[:MAX_NAMED_IN_REPORT]]
        remarks.append(
            Message(
                "sync_fields_unreadable",
                _("With unreadable or masked fields, which their pages name: %(count)s (%(names)s)."),
                count=len(unreadable),
                names=", ".join(names) + ("…" if len(unreadable) > len(names) else ""),
            )
        )
    return remarks


def _check_tokens(run: JobRun, pairs: list[Pair]) -> None:
    """Where the listed Tenant Token is not the stored one, ask the platform which of them it accepts."""
    disputed = [
        (pair, pair.tenant, pair.remote.token)
        for pair in pairs
        if pair.tenant and pair.tenant.token and pair.remote and pair.remote.token not in (None, pair.tenant.token)
        if mirror.is_same_tenant(pair.tenant, pair.remote)
    ]
    # If time runs out, the next sync begins with others.
    random.shuffle(disputed)
    deadline = time.monotonic() + SECONDS_FOR_TOKEN_CHECKS
    for pair, tenant, listed in disputed:
        run.check()
        if time.monotonic() < deadline:
            with suppress(horusbi.Refusal, horusbi.UnknownOutcome):
                rejected = not horusbi.token_works(tenant.api())
                pair.token_replaced = rejected and horusbi.token_works(platform.api(str(listed)))


def _reconcile(run: JobRun, pair: Pair, began: datetime) -> str:
    try:
        with transaction.atomic():
            if pair.tenant is None and pair.remote:
                _adopt(run, pair, pair.remote)
                return "adopted"
            if pair.tenant and _untouched(pair.tenant, began):
                with lock_tenant(pair.tenant.pk) as tenant:
                    _update(run, tenant, pair)
                    lifecycle.erase_sent_secrets(tenant)
                    loads.start_first_load_if_due(tenant, unattended=True)
                    mail.notify_owner_of_new_needs(tenant)
                return "changed"
    except IntegrityError:
        # A request took this id after the rows were read.
        pass
    return "left alone"


def _adopt(run: JobRun, pair: Pair, remote: horusbi.Tenant) -> None:
    lifecycle.free_external_id(remote.external_id)
    tenant = Tenant(external_id=remote.external_id)
    mirror.adopt(tenant, remote)
    mirror.add_warnings(tenant, *pair.warnings)
    lifecycle.update_derived_fields(tenant)
    tenant.save()
    trail.record(run.actor, AuditAction.TENANT_ADOPTED, tenant=tenant, target=tenant.external_id or "")


def _untouched(row: Tenant, began: datetime) -> bool:
    """Whether no job is active, and nothing newer than the listing has been written."""
    current = Tenant.objects.select_for_update().get(pk=row.pk)
    # A time in the future was written before the clock stepped back.
    newer = began <= current.updated_at <= timezone.now()
    return current.on_platform and not newer and not current.jobs().active().exists()


def _update(run: JobRun, tenant: Tenant, pair: Pair) -> None:
    remote = pair.remote
    if remote is None:
        # Absence proves nothing, so it is only shown.
        tenant.remote_changes["listed"] = [True, False]
        return
    if not mirror.is_same_tenant(tenant, remote):
        return mirror.hold_new_ids_for_review(tenant, remote)
    had_failed = tenant.apply_failed
    tenant.remote_changes = sync_plan.remote_changes(tenant, remote)
    if pair.token_replaced and mirror.is_token_free(str(remote.token)):
        tenant.token = remote.token
        trail.record(run.actor, AuditAction.TENANT_TOKEN_RENEWED, tenant=tenant)
    mirror.update_tenant(tenant, remote)
    mirror.add_warnings(tenant, *pair.warnings)
    if not tenant.external_id and not Tenant.objects.filter(external_id=remote.external_id or "").exists():
        tenant.external_id = remote.external_id
    if tenant.adopted:
        tenant.name = tenant.platform_name or tenant.name
    if filled := sync_plan.filled_in(tenant, remote):
        tenant.empty_variables = [key for key in tenant.empty_variables or [] if key not in filled]
        # Their values may be secrets, so they are not copied.
        tenant.variables.filter(key__in=filled, agent="").delete()
    repaired = tenant.state == State.INCOMPLETE and (had_failed or tenant.problem_cause == "apply")
    if remote.failed:
        lifecycle.mark_apply_failed(tenant)
    elif repaired and verification.status_means_done(remote):
        lifecycle.put_in_use(tenant, run.actor, variables_unconfirmed=verification.variables_in_doubt(tenant))


SYNC = PlatformJobType("sync_tenants", _("Sync the tenants"), Queue.HOUSEKEEPING, _sync, max_failures=3)
