"""An order is everything that staff ask for a new tenant, whether by the form or by a spreadsheet row."""

import secrets
from dataclasses import dataclass, field
from datetime import datetime
from typing import Self

from django.db import IntegrityError, transaction
from django.utils import timezone, translation
from django.utils.translation import gettext_lazy as _

from onboarding.models import Agent, State, Template, Tenant, Variable
from onboarding.services import creation, locks
from portal import horusbi
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.core.errors import ServiceError
from portal.core.text import fold
from portal.jobs import restore_guard
from portal.jobs.queueing import enqueue


@dataclass(frozen=True)
class TemplateChoice:
    """A template or a product line, in the catalogue or not; with neither, the client's default template."""

    ref: horusbi.TemplateRef = field(default_factory=horusbi.TemplateRef)
    entry: Template | None = None

    @classmethod
    def of(cls, entry: Template) -> Self:
        return cls(horusbi.TemplateRef(entry.platform_template, entry.platform_group), entry)

    @classmethod
    def asked_for(cls, tenant: Tenant) -> Self:
        return cls(tenant.template_ref, tenant.template)

    @property
    def code(self) -> str:
        """As a spreadsheet writes it."""
        if self.ref.template_id:
            return f"id:{self.ref.template_id}"
        return f"group:{self.ref.group_id}" if self.ref.group_id else "default"

    def __str__(self) -> str:
        if self.entry:
            return self.entry.name
        return str(_("The client's default template")) if self.code == "default" else self.code


@dataclass
class VariableInput:
    key: str
    value: str = field(repr=False)
    secret: bool
    description: str = ""
    # The platform's id of an agent, on a per-agent value.
    agent: str = ""

    def row(self, tenant: Tenant) -> Variable:
        return Variable(tenant=tenant, empty=self.value == "", **vars(self))


@dataclass
class TenantRequest:
    name: str
    external_id: str
    template: TemplateChoice
    # None asks for a dedicated agent.
    shared_agent: Agent | None
    domain: str = ""
    variables: list[VariableInput] = field(default_factory=list)
    first_load: bool = False
    # For an order that is stored some time after it was given: when, and the `restore_guard.stamp()` taken then.
    requested_at: datetime | None = None
    stamp: str | None = None

    def fill(self, tenant: Tenant, actor: trail.Actor) -> Tenant:
        """Write the order onto a new or corrected request, without saving it."""
        tenant.request_stamp = restore_guard.stamp() if self.stamp is None else self.stamp
        tenant.name, tenant.external_id, tenant.domain = self.name, self.external_id, self.domain
        tenant.template, tenant.shared_agent, tenant.first_load = (
            self.template.entry,
            self.shared_agent,
            self.first_load,
        )
        tenant.platform_template, tenant.platform_group = self.template.ref.template_id, self.template.ref.group_id
        tenant.owner, tenant.requested_at = actor.user, self.requested_at or timezone.now()
        tenant.edited_after_sending = tenant.may_exist
        tenant.found, tenant.told, tenant.failures = None, [], {}
        locks.set_state(tenant, State.QUEUED)
        return tenant


def new_external_id() -> str:
    return f"hp-{secrets.token_hex(5)}"


def place(order: TenantRequest, actor: trail.Actor, *, correcting: Tenant | None = None) -> Tenant:
    """Store the request and queue its job. The order must have passed `rules.check`."""
    with transaction.atomic():
        tenant = store(order, actor, correcting=correcting)
        enqueue(creation.CREATE, tenant, actor)
    return tenant


def store(
    order: TenantRequest, actor: trail.Actor, *, correcting: Tenant | None = None, waiting: bool = False
) -> Tenant:
    """Store the request alone. `waiting` is for a row that its batch will release."""
    try:
        with transaction.atomic():
            # A discarded request keeps its history. Only the same customer's is taken up again.
            discarded = Tenant.objects.filter(pk=correcting.pk, state=State.DISCARDED).first() if correcting else None
            if discarded and fold(discarded.name) != fold(order.name):
                correcting = None
            locks.free_external_id(order.external_id, keeping=correcting)
            # A new request starts as a blank discarded one, so that both cases are filled in alike.
            row = correcting or Tenant.objects.create(state=State.DISCARDED)
            with locks.lock_idle_tenant(row) as tenant:
                if not (tenant.correctable or tenant.state == State.DISCARDED):
                    raise ServiceError(_("This request has moved on and can no longer be corrected. Open it to see."))
                creation.allow_for_restore(tenant)
                if tenant.may_exist and tenant.external_id != order.external_id:
                    raise ServiceError(
                        _("A tenant may already exist under this request's external_id, so it is fixed.")
                    )
                order.fill(tenant, actor)
                tenant.state = State.WAITING if waiting else State.QUEUED
                tenant.mail_language = "" if waiting else translation.get_language() or "en"
                tenant.variables.all().delete()
                Variable.objects.bulk_create(value.row(tenant) for value in order.variables)
                trail.record(
                    actor,
                    AuditAction.TENANT_REQUESTED,
                    tenant=tenant,
                    target=order.external_id,
                    template=order.template.code,
                )
    except IntegrityError:
        raise ServiceError(
            _("Another request has just taken the external_id “%(id)s”. Look it up in the tenant list."),
            id=order.external_id,
        ) from None
    return tenant
