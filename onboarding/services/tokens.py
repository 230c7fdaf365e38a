"""Agents, and tokens entered by hand."""

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from onboarding.models import Agent, Load, Tenant
from onboarding.services.locks import lock_tenant
from portal import horusbi
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.core.errors import ServiceError, require
from portal.crypto.keys import fingerprint


def check_agent_token(token: str, agent: Agent | None) -> None:
    """No call can try an agent's token, and the one that it replaces is lost, so refuse whatever cannot be right."""
    stored = agent.token if agent else None
    if not horusbi.is_whole_token(token) or len(token) < len(stored or "") / 2:
        raise ServiceError(
            _("This is too short or partly hidden, so it is not a whole token. Copy it again from HorusETL › Agentes.")
        )
    if tenant := Tenant.objects.filter(token_fingerprint=fingerprint(token)).first():
        raise ServiceError(_("This is the Tenant Token of “%(name)s”. Copy the right one."), name=tenant.name)
    holder = Agent.objects.filter(token_fingerprint=fingerprint(token)).first()
    if holder and holder != agent:
        raise ServiceError(_("This is the token of the agent “%(name)s”. Copy the right one."), name=holder.name)


def refuse_known_tenant_token(token: str, tenant: Tenant) -> None:
    holder = Tenant.objects.filter(token_fingerprint=fingerprint(token)).first()
    if holder and holder != tenant:
        raise ServiceError(_("This is the Tenant Token of “%(name)s”. Copy the right one."), name=holder.name)


@transaction.atomic
def save_shared_agent(agent: Agent, name: str, token: str, actor: trail.Actor) -> Agent:
    """A blank token leaves the stored one."""
    if token:
        check_agent_token(token, agent)
    agent.name, agent.token = name, token or agent.token
    agent.save()
    trail.record(actor, AuditAction.AGENT_SAVED, target=name, new_token=bool(token))
    return agent


def enter_agent_token(tenant: Tenant, token: str, actor: trail.Actor) -> None:
    with lock_tenant(tenant.pk) as tenant:
        require(tenant.on_platform and (tenant.agent is None or tenant.agent.dedicated))
        check_agent_token(token, tenant.agent)
        agent = tenant.agent or Agent(name=tenant.name, dedicated=True)
        agent.token = token
        agent.save()
        tenant.agent = agent
        trail.record(actor, AuditAction.AGENT_TOKEN_ENTERED, tenant=tenant, target=agent)


def enter_tenant_token(tenant: Tenant, token: str, actor: trail.Actor) -> None:
    with lock_tenant(tenant.pk) as tenant:
        require(tenant.on_platform)
        refuse_known_tenant_token(token, tenant)
        tenant.token = token
        trail.record(actor, AuditAction.TENANT_TOKEN_ENTERED, tenant=tenant)


def mark_installed(tenant: Tenant, actor: trail.Actor) -> None:
    with lock_tenant(tenant.pk) as tenant:
        require(tenant.agent and tenant.agent.dedicated)
        if tenant.agent and tenant.agent.awaits_installation:
            tenant.agent.installed_at, tenant.agent.installed_by = timezone.now(), actor.user
            tenant.agent.save()
            if tenant.load == Load.OFFLINE:
                tenant.load = Load.NONE
            trail.record(actor, AuditAction.AGENT_INSTALLED, tenant=tenant, target=tenant.agent)
