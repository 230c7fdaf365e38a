"""Requesting a tenant. `submit` checks a request, stores it and queues the job that `creation.attempt` runs."""

import re
import secrets
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple, Self

from django.db import IntegrityError, transaction
from django.db.models import Q
from django.utils import timezone, translation
from django.utils.translation import gettext_lazy as _

from onboarding.models import Agent, State, Template, TemplateVariable, Tenant, Variable
from onboarding.models.tenant import BY_PLATFORM_ID
from onboarding.services import creation, lifecycle, locks, records, tied_cnpj, validation
from onboarding.services.permissions import ONBOARD
from onboarding.services.record_changes import RecordChange, Records
from onboarding.services.similarity import branch_numbers, similarity_key
from onboarding.services.validation import Problem, VariableInput
from portal import horusbi
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.audit.models import Event
from portal.core.errors import ServiceError
from portal.core.messages import Message
from portal.core.text import fold
from portal.jobs import restore_guard
from portal.jobs.queueing import enqueue

MAX_LENGTHS = {"name": 200, "external_id": 100}
DOMAIN = re.compile(r"(?=.{1,253}\Z)(?:[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?\.)+[a-z][a-z0-9-]{1,62}", re.IGNORECASE)
ID_FIXED = Message(
    "external_id_fixed", _("A tenant may already exist under this request's external_id, so it is fixed.")
)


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

    @property
    def for_the_record(self) -> str:
        """For the audit trail: its name as it is today, since the catalogue may change, and its code."""
        return f"{self.entry.name} ({self.code})" if self.entry else self.code

    def __str__(self) -> str:
        if self.entry:
            return self.entry.name
        return str(_("The client's default template")) if self.code == "default" else self.code


@dataclass
class TenantRequest:
    """Everything that is asked for a new tenant, by the form or by a row of a sheet."""

    name: str
    external_id: str
    template: TemplateChoice
    # None asks for a dedicated agent.
    shared_agent: Agent | None
    domain: str = ""
    variables: list[VariableInput] = field(default_factory=list)
    first_load: bool = False
    # The person was asked about each invisible character in a value, and kept it.
    allow_invisible: bool = False
    # For a request that is stored some time after it was made: when, and the `restore_guard.stamp()` taken then.
    requested_at: datetime | None = None
    stamp: str | None = None

    # `store` writes it. A caller that saves rows itself uses `records.fill_columns` and `records.insert_related`.
    record: RecordChange = field(default_factory=RecordChange)
    # The variables that were asked of the customer in the request that this one corrects, by key.
    asked_before: Mapping[str, Variable] = field(default_factory=dict)

    @property
    def asked_keys(self) -> list[str]:
        """The keys whose values the customer has still to give."""
        given = {key for key, row in self.asked_before.items() if row.value is not None}
        return [each.key for each in self.variables if each.ask_customer and each.key not in given]

    def fill(self, tenant: Tenant, actor: trail.Actor, state: State) -> Tenant:
        """Write the request onto a new or corrected tenant row, without saving it.

        While a value is asked of the customer, it is ASKING instead of `state`. A proposal is confirmed first.
        """
        state = State.ASKING if self.asked_keys and state != State.PROPOSED else state
        tenant.request_stamp = restore_guard.stamp() if self.stamp is None else self.stamp
        tenant.name, tenant.external_id, tenant.domain = self.name, self.external_id, self.domain
        tenant.template, tenant.shared_agent = self.template.entry, self.shared_agent
        tenant.first_load = self.first_load
        tenant.platform_template, tenant.platform_group = self.template.ref.template_id, self.template.ref.group_id
        if tenant.owner_id is None:
            tenant.owner = actor.user
        # A correction does not restart the lead time.
        if tenant.pk is None or tenant.state == State.DISCARDED:
            tenant.requested_at, tenant.credentials_at = self.requested_at or timezone.now(), None
        if state != State.ASKING and tenant.state == State.ASKING:
            tenant.credentials_at = tenant.credentials_at or timezone.now()
        tenant.edited_after_sending = tenant.may_exist
        tenant.conflicting_tenant, tenant.notified_sections, tenant.failures = None, [], {}
        # A batch sends one mail for all of its rows.
        tenant.mail_language = "" if state == State.WAITING else translation.get_language() or "en"
        lifecycle.set_state(tenant, state)
        lifecycle.update_derived_fields(tenant)
        return tenant

    def variable_rows(self, tenant: Tenant) -> list[Variable]:
        rows = [Variable(tenant_id=tenant.pk, **vars(variable)) for variable in self.variables]
        for row in rows:
            if row.ask_customer:
                # What the customer typed, or is typing, as a secret stays one.
                earlier = self.asked_before.get(row.key) or Variable(secret=False)
                row.value, row.secret = earlier.value, row.secret or earlier.secret
            row.empty = not row.value
        return rows

    def audit_event(self, tenant: Tenant, actor: trail.Actor) -> Event:
        action = AuditAction.TENANT_PROPOSED if tenant.state == State.PROPOSED else AuditAction.TENANT_REQUESTED
        return trail.event(actor, action, tenant=tenant, target=self.external_id, template=self.template.for_the_record)


def new_external_id() -> str:
    return f"hp-{secrets.token_hex(5)}"


def submit(request: TenantRequest, actor: trail.Actor, *, correcting: Tenant | None = None) -> Tenant:
    """Check the request, store it and, unless it waits for the customer, queue its job.

    `correcting` is an earlier request that this one replaces.
    """
    actor.require(ONBOARD)
    validation.require_valid(Validator([request]).check(request, correcting=correcting.pk if correcting else None))
    with transaction.atomic():
        tenant = store(request, actor, correcting=correcting)
        if tenant.state == State.QUEUED:
            enqueue(creation.CREATE, tenant, actor)
    return tenant


def store(
    request: TenantRequest, actor: trail.Actor, *, correcting: Tenant | None = None, state: State = State.QUEUED
) -> Tenant:
    """Store a request that has been checked, with its audit event, and queue nothing."""
    try:
        with transaction.atomic():
            # A discarded request keeps its history. Only the same customer's is taken up again.
            discarded = Tenant.objects.filter(pk=correcting.pk, state=State.DISCARDED).first() if correcting else None
            if discarded and fold(discarded.name) != fold(request.name):
                correcting = None
            lifecycle.free_external_id(request.external_id, keeping=correcting)
            if correcting:
                tenant = _overwrite(correcting, request, actor, state)
            else:
                tenant = request.fill(Tenant(), actor, state)
                tenant.save()
                Variable.objects.bulk_create(request.variable_rows(tenant))
            request.audit_event(tenant, actor).save()
            if records.write_records([(tenant.pk, request.record)], actor):
                tenant.refresh_from_db()
    except IntegrityError:
        others = Tenant.objects.exclude(pk=correcting.pk if correcting else 0)
        if not others.filter(external_id=request.external_id).exists():
            raise
        raise ServiceError(
            "external_id_just_taken",
            _("Another request has just taken the external_id “%(id)s”. Look it up in the tenant list."),
            id=request.external_id,
        ) from None
    return tenant


def _overwrite(earlier: Tenant, request: TenantRequest, actor: trail.Actor, state: State) -> Tenant:
    with locks.lock_idle_tenant(earlier) as tenant:
        if not (tenant.correctable or tenant.state == State.DISCARDED):
            raise ServiceError(
                "not_correctable", _("This request has moved on and can no longer be corrected. Open it to see.")
            )
        creation.assume_sent_if_restored(tenant)
        if tenant.may_exist and tenant.external_id != request.external_id:
            raise ServiceError.because(ID_FIXED)
        request = replace(request, asked_before=asked_variables(tenant))
        tenant.variables.all().delete()
        Variable.objects.bulk_create(request.variable_rows(tenant))
        return request.fill(tenant, actor, state)


def asked_variables(tenant: Tenant) -> dict[str, Variable]:
    """What an open request asks of the customer. A correction keeps their values, without a form holding them."""
    rows = tenant.variables.filter(ask_customer=True)
    return {} if tenant.state == State.DISCARDED else {row.key: row for row in rows}


class KnownTenant(NamedTuple):
    pk: int
    external_id: str | None
    name: str
    platform_name: str
    state: str
    similarity_key: str


class Validator:
    """Checks requests. It reads what it needs once, so that each row of a sheet costs no query."""

    def __init__(self, requests: Sequence[TenantRequest]) -> None:
        tenants = Tenant.objects.all()
        if len(requests) <= 100:
            # Text that the database cannot hold matches nothing, and `check` refuses it.
            sound = [each for each in requests if not validation.UNSTORABLE.search(each.name + each.external_id)]
            keys = [similarity_key(each.name, each.external_id) for each in sound]
            tenants = tenants.filter(
                Q(external_id__in=[each.external_id for each in sound]) | Q(similarity_key__in=keys)
            )
        self.by_external_id: dict[str | None, KnownTenant] = {}
        # Similarity key -> branch numbers -> tenants. Under None are those with any numbers or none.
        self._similar: dict[str, dict[str | None, list[KnownTenant]]] = defaultdict(lambda: defaultdict(list))
        for known in map(KnownTenant._make, tenants.values_list(*KnownTenant._fields)):
            self.by_external_id[known.external_id] = known
            if known.state != State.DISCARDED:
                for numbers in (branch_numbers(known.platform_name or known.name, known.external_id), None):
                    self._similar[known.similarity_key][numbers].append(known)
        self._expected: dict[int | None, list[TemplateVariable]] = defaultdict(list)
        for variable in TemplateVariable.objects.all():
            self._expected[variable.template_id].append(variable)
        self._records = Records()

    def check(self, request: TenantRequest, *, correcting: int | None = None) -> list[Problem]:
        """The request's errors and warnings. `correcting` is the id of the request that it replaces.

        It first completes the request: a CNPJ that was typed once goes into both its record and its variable.
        """
        expected = self._expected[request.template.entry.pk if request.template.entry else None]
        tied_cnpj.share(request.record, request.variables, expected, new=correcting is None)
        problems = [*_check_fields(request), *self._check_identity(request, correcting)]
        problems += self._records.check(None, request.record) if request.record else []
        problems += validation.check_variables(request.variables, expected, allow_invisible=request.allow_invisible)
        given = {variable.key for variable in request.variables}
        for key in (variable.key for variable in expected if variable.required and variable.key not in given):
            missing = Message("key_required", _("%(key)s is required by this template. Give it a value."), key=key)
            problems.append(Problem(missing, "variables", key))
        return problems

    def _check_identity(self, request: TenantRequest, correcting: int | None) -> Iterator[Problem]:
        holder = self.by_external_id.get(request.external_id)
        if holder and holder.state == State.CLOSED:
            closed = Message(
                "external_id_closed",
                _("This external_id belongs to “%(name)s”, a closed customer, and cannot be used again. Use another."),
                name=holder.name,
            )
            yield Problem(closed, "external_id")
        elif holder and holder.pk != correcting and holder.state != State.DISCARDED:
            taken = Message(
                "external_id_taken",
                _("This external_id belongs to “%(name)s”. Open that tenant, or use another id."),
                name=holder.name,
            )
            yield Problem(taken, "external_id")
        if not (alike := self._similar.get(similarity_key(request.name, request.external_id))):
            return
        # Names with different numbers are branches of a chain, not look-alikes.
        numbers = branch_numbers(request.name, request.external_id)
        candidates = alike[numbers][:4] + alike[""][:4] if numbers else alike[None][:4]
        if similar := [known for known in candidates if known.pk != correcting]:
            warning = Message(
                "name_similar",
                _("The name matches or resembles %(names)s. Is it another customer? A tenant cannot be deleted."),
                names=", ".join(f"“{known.platform_name or known.name}”" for known in similar[:3]),
            )
            yield Problem(warning, "name", blocking=False)


def _check_fields(request: TenantRequest) -> Iterator[Problem]:
    for name, limit in MAX_LENGTHS.items():
        if error := validation.name_error(getattr(request, name), limit):
            yield Problem(error, name)
    if request.external_id.lower().startswith(BY_PLATFORM_ID):
        reserved = Message(
            "external_id_reserved",
            _("An id like platform:42 names a tenant that exists, and cannot be given to a new one. Use another."),
        )
        yield Problem(reserved, "external_id")
    if request.domain and not DOMAIN.fullmatch(request.domain):
        advice = Message("bad_domain", _("Write the domain alone, like bi.example.com.br, with no https:// or path."))
        yield Problem(advice, "domain")
    if request.shared_agent and request.shared_agent.dedicated:
        yield Problem(Message("agent_not_shared", _("Choose a dedicated agent or a shared one.")), "agent")
