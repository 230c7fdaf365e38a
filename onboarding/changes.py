"""The one way in which a tenant's row changes, so that everything derived from it follows."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings
from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from onboarding.likeness import likeness
from onboarding.models import Attention, Load, State, TemplateVariable, Tenant, Variable
from onboarding.models.tenant import UNDECIDED
from portal.audit.trail import Actor
from portal.core.phrases import Phrase, Refused
from portal.core.text import fold
from portal.jobs.kinds import KINDS
from portal.jobs.queueing import enqueue
from portal.jobs.running import Run
from portal.vault.keys import fingerprint
from portal.vault.models import Draft


@contextmanager
def editing(tenant_id: int, *, by_worker: bool = False) -> Iterator[Tenant]:
    """Lock the row, yield it as it is now, and save it."""
    with transaction.atomic():
        tenant = Tenant.objects.select_for_update().get(pk=tenant_id)
        yield tenant
        if tenant.in_use:
            tenant.missing_required = _missing_required(tenant)
            if not tenant.variables_unconfirmed:
                erase_secrets(tenant)
            if _first_load_is_due(tenant):
                tenant.load = Load.QUEUED
                enqueue(KINDS["load"], tenant, Actor.system(tenant.owner))
        derive(tenant)
        if by_worker:
            _tell_owner(tenant)
        tenant.save()


@contextmanager
def deciding(tenant: Tenant) -> Iterator[Tenant]:
    """`editing`, for a person's request that must not cross a running job."""
    with editing(tenant.pk) as current:
        if current.jobs().active().exists():
            raise Refused(_("A job is still working on this tenant. Wait for it to end, then try again."))
        yield current


@contextmanager
def recording(run: Run) -> Iterator[Tenant]:
    """`editing`, for a job that still holds its lease."""
    with run.writing() as job, editing(job.subject_id, by_worker=True) as tenant:
        yield tenant


def set_state(tenant: Tenant, state: State, problem: Phrase | None = None, kind: str = "", message: str = "") -> None:
    tenant.state, tenant.problem, tenant.problem_kind, tenant.platform_message = state, problem, kind, message


def erase_secrets(*tenants: Tenant) -> None:
    Variable.objects.filter(tenant__in=tenants, secret=True, value__isnull=False).update(value=None)
    # An open "correct and resend" form holds copies.
    Draft.objects.filter(subject__in=[tenant.draft_subject for tenant in tenants]).delete()


def derive(tenant: Tenant) -> None:
    """Fill in the columns that follow from the others. Call it before a bulk insert too."""
    tenant.search_text = fold(f"{tenant.name} {tenant.external_id or ''} {tenant.platform_domain or tenant.domain}")
    if tenant.platform_name != tenant.name:
        tenant.search_text += f" {fold(tenant.platform_name)}"
    tenant.likeness = likeness(tenant.platform_name or tenant.name, tenant.external_id)
    tenant.token_fingerprint = fingerprint(tenant.token) if tenant.token else None
    if (attention := _attention(tenant)) != tenant.attention:
        tenant.attention, tenant.attention_since = attention, timezone.now()


def _attention(tenant: Tenant) -> str:
    if tenant.under_way or tenant.load == Load.QUEUED:
        return Attention.RUNNING
    if tenant.state in UNDECIDED:
        return Attention.DECISION
    if tenant.state == State.INCOMPLETE or tenant.lacks_agent:
        return Attention.INCOMPLETE
    if tenant.state != State.PROVISIONED:
        return ""
    if tenant.variables_unconfirmed or (tenant.missing_required and not tenant.empties_accepted):
        return Attention.VARIABLES
    if tenant.agent and tenant.agent.awaits_installation:
        return Attention.AGENT
    if tenant.empty_variables and not tenant.empties_accepted:
        return Attention.VARIABLES
    return "" if tenant.load in (Load.REQUESTED, Load.SCHEDULED) else Attention.LOAD


def _missing_required(tenant: Tenant) -> list[str]:
    expected = TemplateVariable.objects.filter(template=tenant.template_id, required=True)
    # Deleting the catalogue entry must not release a held load.
    required = list(expected.values_list("key", flat=True)) if tenant.template_id else tenant.missing_required
    if not required:
        return []
    empty = dict(tenant.variables.filter(agent="").values_list("key", "empty"))
    reported = tenant.empty_variables
    return [key for key in required if empty.get(key, reported is None) or key in (reported or [])]


def _first_load_is_due(tenant: Tenant) -> bool:
    wanted = tenant.first_load and tenant.load == Load.NONE and not tenant.load_held
    return bool(wanted and tenant.token and tenant.agent and not tenant.agent.awaits_installation)


def _tell_owner(tenant: Tenant) -> None:
    needs_owner = tenant.attention not in ("", Attention.RUNNING, *tenant.told)
    if needs_owner and settings.SEND_MAIL and tenant.mail_language and tenant.owner and tenant.owner.email:
        tenant.told.append(tenant.attention)
        enqueue(KINDS["tell_owner"], tenant, Actor.system(tenant.owner))
