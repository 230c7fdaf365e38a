"""Guards who a tenant is: its ids and its tokens. No answer changes one that is known; only a person does."""

from typing import Any

from django.db.models import Q
from django.utils.translation import gettext_lazy as _

from onboarding.models import Agent, Tenant
from portal import horusbi
from portal.core.messages import Message
from portal.crypto.keys import fingerprint

LABELS = {"id": "id", "external_id": "external_id", "agent": _("Agent id")}
FOREIGN_TOKEN = _("The platform gave this tenant a token that belongs to another. The portal did not take it.")
OTHER_AGENT_TOKEN = _(
    "The platform lists another token for the agent, and the portal kept its own. "
    "If HorusETL › Agentes shows a new one, enter it here."
)


def known_ids(tenant: Tenant) -> dict[str, str | None]:
    return {"id": tenant.platform_id, "external_id": tenant.external_id, "agent": tenant.platform_agent_id}


def new_ids(tenant: Tenant, remote: horusbi.Tenant) -> dict[str, str]:
    """The ids in an answer that contradict those we know."""
    given = {"id": remote.id, "external_id": remote.external_id, "agent": remote.agent and remote.agent.id}
    return {
        name: str(given[name])
        for name, known in known_ids(tenant).items()
        if known and given[name] not in (None, known)
    }


def is_same_tenant(tenant: Tenant, remote: horusbi.Tenant) -> bool:
    return not new_ids(tenant, remote).keys() & {"id", "external_id"}


def offer_new_ids(tenant: Tenant, remote: horusbi.Tenant) -> None:
    """Keep a contradicting answer for a person to accept, or withdraw an offer that this answer does not repeat."""
    tenant.offered_ids = new_ids(tenant, remote)
    tenant.found = to_store(remote) if tenant.offered_ids else None


def to_store(remote: horusbi.Tenant) -> dict[str, Any]:
    """A record in the form that `Tenant.found` keeps until a person decides."""
    return remote.model_dump(mode="json", exclude={"variables"}, exclude_defaults=True)


def is_free(token: str) -> bool:
    """Whether no tenant or agent has this token."""
    same = Q(token_fingerprint=fingerprint(token))
    return not (Tenant.objects.filter(same).exists() or Agent.objects.filter(same).exists())


def take_token(tenant: Tenant, token: str | None) -> Message | None:
    """Store a Tenant Token if there is none. Returns what was odd about it, if anything."""
    if not token or token == tenant.token:
        return None
    if not is_free(token):
        return Message(FOREIGN_TOKEN)
    tenant.token = tenant.token or token
    return None


def take_agent(tenant: Tenant, remote: horusbi.Agent | None) -> Message | None:
    """Link the agent that an answer names, unless another is known. Returns what was odd about it, if anything."""
    if remote is None or (tenant.platform_agent_id and remote.id not in (None, tenant.platform_agent_id)):
        return None
    tenant.platform_agent_id = remote.id or tenant.platform_agent_id
    token = remote.token
    holder = Agent.objects.filter(token_fingerprint=fingerprint(token)).first() if token else None
    # Where we sent no agent's token, there is none for the answer to echo.
    asked_for_own = not (tenant.adopted or tenant.shared_agent_id or tenant.edited_after_sending)
    if not (remote.dedicated or (asked_for_own and "dedicated" in remote.unreadable)):
        # The token may be the echo of a shared agent's: it is never stored from here.
        if holder and not holder.dedicated:
            tenant.agent = tenant.agent or holder
        return None

    oddity = None
    if token and (_serves_others(holder, tenant) if holder else token == tenant.token or not is_free(token)):
        holder, token, oddity = None, None, Message(FOREIGN_TOKEN)
    agent = (
        tenant.agent if tenant.agent and tenant.agent.dedicated else holder or Agent(name=remote.name or tenant.name)
    )
    if token and agent.token and token != agent.token:
        oddity = Message(OTHER_AGENT_TOKEN)
    elif not agent.dedicated or (token and not holder):
        agent.dedicated, agent.token = True, agent.token or token
        agent.save()
    tenant.agent = agent
    return oddity


def _serves_others(agent: Agent, tenant: Tenant) -> bool:
    others = Tenant.objects.filter(agent=agent).exclude(pk=tenant.pk)
    shared = agent.pk == tenant.shared_agent_id or Tenant.objects.filter(shared_agent=agent).on_platform().exists()
    return others.exists() or (shared and not agent.dedicated)
