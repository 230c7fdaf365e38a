"""Notices what happens in the apps below, and turns it into events.

A save is compared with the stored row, so no service has to remember to report its change. Each event names its
fields one by one: nothing secret or personal can join by being added to a model.
"""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import Q, QuerySet
from django.db.models.signals import post_save, pre_save
from django.dispatch import receiver
from django.utils import translation

from onboarding.batches.models import OWN, Batch, Row
from onboarding.batches.progress import Progress
from onboarding.models import Agent, State, Tenant
from onboarding.services import stages
from onboarding.services.signals import tenants_written
from portal.api.webhooks.events import BATCH_PATH, STATUS_PATH, TENANT_PATH, Event, listening, store
from portal.api.webhooks.models import Endpoint, EventType
from portal.audit import models as audit
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.core.messages import render_message
from portal.upstream import outages
from portal.upstream.models import Outage

TENANT_EVENTS = (EventType.STATE, EventType.NEEDS, EventType.STAGE)
CUSTOMER_STEPS: dict[str, str] = {
    AuditAction.SETUP_OPENED: "opened",
    AuditAction.SETUP_LINK_LOCKED: "link_locked",
    AuditAction.TENANT_VALUES_GIVEN: "values_given",
    AuditAction.AGENT_TOKEN_REVEALED: "token_revealed",
    AuditAction.AGENT_INSTALLED: "agent_installed",
    AuditAction.FILE_UPLOADED: "file_sent",
}
STORED = (AuditAction.FILE_UPLOADED, AuditAction.FILE_REPLACED)
# A batch's tile -> its name in an event, where the two differ.
COUNT_NAMES = {"asking": "waiting_for_customer", "flying": "running", "discarded": "cancelled", "other": "skipped"}


class Standing(NamedTuple):
    """What is reported about a tenant. The defaults are those of one that does not exist yet."""

    state: str | None = None
    need_codes: str = ""
    dates: dict[stages.Stage, datetime | None] = {}

    @classmethod
    def of(cls, tenant: Tenant) -> "Standing":
        return cls(tenant.state, tenant.need_codes, stages.dates(tenant))


def _read(**where: Any) -> QuerySet[Tenant]:
    columns = ["name", "external_id", "platform_id", "state", "need_codes", *stages.FIELDS]
    return Tenant.objects.filter(**where).select_related("agent").only(*columns).order_by("pk")


def _tenants_of(row: Tenant | Agent) -> QuerySet[Tenant]:
    """A dedicated agent's row dates one of its tenant's stages."""
    return _read(pk=row.pk) if isinstance(row, Tenant) else _read(agent=row.pk, agent__dedicated=True)


def _about(tenant: Tenant, event_type: EventType, *, quiet: bool = False, **data: Any) -> Event:
    described: dict[str, Any] = {"id": tenant.pk, "reference": tenant.reference or None}
    described |= {"name": tenant.name, "state": tenant.state, "needs": tenant.needs}
    return Event(event_type, TENANT_PATH.format(tenant.pk), {"tenant": described, **data}, tenant.pk, quiet)


@receiver(pre_save, sender=Tenant)
@receiver(pre_save, sender=Agent)
def before_saving(instance: Tenant | Agent, raw: bool, **kwargs: Any) -> None:
    concerns_tenants = isinstance(instance, Tenant) or instance.pk
    if concerns_tenants and not raw and (endpoints := listening(*TENANT_EVENTS)):
        before = {tenant.pk: Standing.of(tenant) for tenant in _tenants_of(instance)} if instance.pk else {}
        vars(instance)["_watched"] = endpoints, before


@receiver(post_save, sender=Tenant)
@receiver(post_save, sender=Agent)
def after_saving(instance: Tenant | Agent, **kwargs: Any) -> None:
    if watched := vars(instance).pop("_watched", None):
        endpoints, before = watched
        _report(endpoints, {tenant: before.get(tenant.pk, Standing()) for tenant in _tenants_of(instance)})


@receiver(tenants_written)
def after_writing_many(before: dict[int, tuple[str, str] | None], **kwargs: Any) -> None:
    if before and (endpoints := listening(*TENANT_EVENTS)):
        standings = {
            tenant: Standing(*old, stages.dates(tenant)) if (old := before[tenant.pk]) else Standing()
            for tenant in _read(pk__in=before)
        }
        _report(endpoints, standings)


def _report(endpoints: list[Endpoint], before: dict[Tenant, Standing]) -> None:
    changes = [event for tenant, old in before.items() for event in _changes(tenant, old)]
    if changes and any(endpoint.service for endpoint in endpoints):
        # In a chat, a batch's end or pause speaks for its rows.
        working = (Batch.State.PREPARING, Batch.State.RUNNING)
        # A sheet goes on storing its rows while it is paused.
        new = Q(tenant__in=[tenant for tenant, old in before.items() if old.state is None])
        rows = Row.objects.filter(
            Q(tenant__in=before, batch__state__in=working) | new, stage__in=[*OWN, Row.Stage.STARTED]
        )
        in_batches = set(rows.values_list("tenant", flat=True))
        # Only a batch puts a tenant in this state, and may do so before it has a row for it.
        in_batches |= {tenant.pk for tenant, old in before.items() if State.WAITING in (old.state, tenant.state)}
        changes = [event._replace(quiet=True) if event.tenant_id in in_batches else event for event in changes]
    if changes:
        store(endpoints, changes)


def _changes(tenant: Tenant, old: Standing) -> Iterator[Event]:
    if tenant.state != old.state:
        yield _about(tenant, EventType.STATE, previous_state=old.state)
    for stage, at in stages.dates(tenant).items():
        if at and at != old.dates.get(stage):
            yield _about(tenant, EventType.STAGE, stage=stage, reached_at=at)
    had, has = old.need_codes.split(), tenant.need_codes.split()
    if had != has:
        added, removed = [need for need in has if need not in had], [need for need in had if need not in has]
        yield _about(tenant, EventType.NEEDS, added=added, removed=removed, quiet=not added)


@receiver(trail.recorded)
def after_auditing(events: list[audit.Event], **kwargs: Any) -> None:
    files = [each for each in events if each.action in STORED]
    steps = [each for each in events if each.via == audit.Via.CUSTOMER and each.action in CUSTOMER_STEPS]
    if not ((files or steps) and (endpoints := listening(EventType.FILE, EventType.CUSTOMER))):
        return
    tenants: dict[Any, Tenant] = _read(pk__in={each.tenant_id for each in files + steps}).in_bulk()
    found = [_about(tenants[each.tenant_id], EventType.FILE, file=_file(each)) for each in files]
    found += [_about(tenants[each.tenant_id], EventType.CUSTOMER, step=CUSTOMER_STEPS[each.action]) for each in steps]
    store(endpoints, found)


def _file(stored: audit.Event) -> dict[str, Any]:
    return {
        "id": stored.detail["file"],
        "name": stored.target,
        "size": stored.detail["size"],
        "replaced": stored.action == AuditAction.FILE_REPLACED,
        "from_customer": stored.via == audit.Via.CUSTOMER,
    }


@receiver(pre_save, sender=Batch)
def before_saving_batch(instance: Batch, raw: bool, **kwargs: Any) -> None:
    if raw or not (instance.over or instance.state == Batch.State.PAUSED):
        return
    event_type = EventType.BATCH_ENDED if instance.over else EventType.BATCH_PAUSED
    stored = Batch.objects.filter(pk=instance.pk)
    if (endpoints := listening(event_type)) and stored.exclude(state=instance.state).exists():
        with translation.override(instance.mail_language):
            name = render_message(instance.title) or instance.name
        batch = {
            "id": instance.pk,
            "name": name,
            "action": instance.action or None,
            "state": instance.state,
            "rows": _row_counts(Progress(instance)),
        }
        store(endpoints, [Event(event_type, BATCH_PATH.format(instance.pk), {"batch": batch})])


def _row_counts(progress: Progress) -> dict[str, int]:
    counts = {COUNT_NAMES.get(tile, tile): count for tile, count in progress.counts.items()}
    # A sheet may pause, or be cancelled, before all of its rows are stored.
    counts["waiting" if progress.to_store else "cancelled"] += progress.unstored_requests
    return counts


@receiver(outages.began_or_ended)
def after_outage(outage: Outage, **kwargs: Any) -> None:
    event_type = EventType.PLATFORM_BACK if outage.ended_at else EventType.PLATFORM_DOWN
    cause = "token_rejected" if outage.rejects_token else "no_answer"
    data = {"outage": {"cause": cause, "began_at": outage.began_at, "ended_at": outage.ended_at}}
    store(listening(event_type), [Event(event_type, STATUS_PATH, data)])
