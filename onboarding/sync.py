"""Adopts tenants made outside the portal, and notes where the platform has drifted from the mirror."""

from collections import Counter
from datetime import datetime
from typing import Any

from django.db import IntegrityError, transaction
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from onboarding import answers, changes
from onboarding.decisions import ADOPTED
from onboarding.models import State, Tenant
from portal import horusbi
from portal.audit import trail
from portal.jobs.kinds import Kind, Queue
from portal.jobs.models import Job
from portal.jobs.queueing import enqueue
from portal.jobs.running import Run
from portal.upstream import platform
from portal.vault.keys import fingerprint

DRIFT_SEEN = trail.action("tenant.drift_seen", _("Acknowledged changes made on the platform"))
DRIFT_LABELS = {"id": "id", "name": _("Name"), "domain": _("Domain"), "status": _("Status"), "listed": ""}
# Short transactions, so that a first sync of thousands never holds up a page.
ROWS_PER_TRANSACTION = 50


def request_sync(actor: trail.Actor) -> Job:
    return enqueue(SYNC, None, actor)


def latest() -> Job | None:
    return Job.objects.about(None).filter(kind=SYNC.name).order_by("-pk").first()


def acknowledge_drift(tenant: Tenant, actor: trail.Actor) -> None:
    with changes.editing(tenant.pk) as tenant:
        trail.record(actor, DRIFT_SEEN, tenant=tenant, target=", ".join(tenant.drift))
        tenant.drift = {}


def _sync(run: Run) -> None:
    began = timezone.now()
    listing = platform.client().all()
    rows = list(Tenant.objects.select_related("agent").defer("found", "agent__token"))
    by_id = {row.platform_id: row for row in rows if row.platform_id}
    by_external_id = {row.external_id: row for row in rows if row.external_id}
    sent_names = {name for row in rows if row.may_exist and not row.platform_id for name in row.sent_names}

    listed = {theirs.id for theirs in listing}
    work: list[tuple[Tenant | None, horusbi.Tenant | None]] = []
    for theirs in listing:
        row = by_id.pop(theirs.id, None) or by_external_id.get(theirs.external_id or "")
        # Deleted on the platform, and made again under the same external_id.
        remade = by_id.pop(row.platform_id or "", None) if row and row.platform_id not in listed else None
        if row is None and (theirs.external_id or theirs.name not in sent_names):
            work.append((None, theirs))
        elif row and (
            remade or row.state == State.DISCARDED or (row.platform_id == theirs.id and _differs(row, theirs))
        ):
            work.append((row, theirs))
    work += [(row, None) for row in by_id.values() if "listed" not in row.drift]

    counts = Counter[str]()
    for start in range(0, len(work), ROWS_PER_TRANSACTION):
        with run.writing():
            counts.update(_reconcile(run, *pair, began) for pair in work[start : start + ROWS_PER_TRANSACTION])
    run.note(
        _("The platform lists %(listed)s tenants. Adopted: %(adopted)s. Changed: %(changed)s."),
        listed=len(listing),
        adopted=counts["adopted"],
        changed=counts["changed"],
    )


def _differs(row: Tenant, theirs: horusbi.Tenant) -> bool:
    agent = theirs.agent or horusbi.Agent()
    return bool(
        _drift(row, theirs) != row.drift
        or (theirs.status or "") != row.platform_status
        or (theirs.token and theirs.token != row.token)
        or (agent.id and agent.id != row.platform_agent_id)
        or (
            agent.dedicated
            and agent.token
            and not (row.agent and row.agent.token_fingerprint == fingerprint(agent.token))
        )
        or _filled_in(row, theirs)
    )


def _drift(row: Tenant, theirs: horusbi.Tenant) -> dict[str, Any]:
    drift = {field: pair for field, pair in row.drift.items() if field != "listed"}
    for field, known, now in (
        ("id", row.platform_id, theirs.id),
        ("name", row.platform_name, theirs.name[:255]),
        ("domain", row.platform_domain, theirs.domain),
        ("status", row.platform_status, theirs.status if theirs.failed != row.apply_failed else None),
    ):
        if now and now != known:
            drift[field] = [drift.get(field, [known])[0], now]
    return {field: pair for field, pair in drift.items() if pair[0] != pair[1]}


def _filled_in(row: Tenant, theirs: horusbi.Tenant) -> set[str]:
    """Variables that were empty and that someone has since given a value in HEC."""
    empty = row.empty_variables or []
    return {v.key for v in theirs.variables or [] if v.key in empty and v.value}


def _reconcile(run: Run, row: Tenant | None, theirs: horusbi.Tenant | None, began: datetime) -> str:
    try:
        with transaction.atomic():
            if row is None and theirs:
                tenant = Tenant(external_id=theirs.external_id or None)
                answers.adopt(tenant, theirs)
                changes.derive(tenant)
                tenant.save()
            elif row and _untouched(row, began):
                with changes.editing(row.pk, by_worker=True) as tenant:
                    if tenant.state != State.DISCARDED or theirs is None:
                        _update(run, tenant, theirs)
                        return "changed"
                    tenant.variables.all().delete()
                    answers.adopt(tenant, theirs)
            else:
                return "left alone"
            trail.record(run.actor, ADOPTED, tenant=tenant, target=tenant.external_id or "")
            return "adopted"
    except IntegrityError:
        # A request took this id after the rows were read.
        return "left alone"


def _untouched(row: Tenant, began: datetime) -> bool:
    """No request is open, and nothing newer than the listing has been written."""
    current = Tenant.objects.select_for_update().get(pk=row.pk)
    settled = current.on_platform or current.state == State.DISCARDED
    return settled and current.updated_at < began and not current.jobs().active().exists()


def _update(run: Run, tenant: Tenant, theirs: horusbi.Tenant | None) -> None:
    if theirs is None:
        # Absence proves nothing, so it is only shown.
        tenant.drift["listed"] = [True, False]
        return
    had_failed = tenant.apply_failed
    tenant.drift = _drift(tenant, theirs)
    if tenant.platform_id != theirs.id:
        tenant.token = tenant.agent = None
    answers.take_tenant(tenant, theirs)
    answers.take_agent(tenant, theirs.agent)
    if tenant.adopted:
        tenant.name = tenant.platform_name
    if filled := _filled_in(tenant, theirs):
        tenant.empty_variables = [key for key in tenant.empty_variables or [] if key not in filled]
        # Their values may be secrets, so they are not copied.
        tenant.variables.filter(key__in=filled, agent="").delete()
    if theirs.failed:
        changes.set_state(tenant, State.INCOMPLETE, answers.apply_failed(tenant), "apply")
    elif theirs.done and tenant.state == State.INCOMPLETE and (had_failed or tenant.problem_kind == "apply"):
        answers.put_in_use(tenant, run.actor, unconfirmed=answers.variables_in_doubt(tenant, None))


SYNC = Kind("sync_tenants", _("Sync the tenants"), Queue.HOUSEKEEPING, _sync, max_setbacks=3)
