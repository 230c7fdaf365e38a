"""Copies what the platform said onto a tenant's row.

What an answer leaves out never overwrites what we know, and only a person can change a known id or token.
"""

from typing import Any

from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from onboarding.models import Agent, State, TemplateVariable, Tenant
from onboarding.models.catalogue import KEY, KEY_LENGTH
from onboarding.services.lifecycle import mark_apply_failed, set_state
from portal import horusbi
from portal.core.messages import Message
from portal.core.redaction import redact
from portal.crypto.keys import fingerprint

# The fields that the platform calls otherwise than we do.
PLATFORM_NAMES = {
    "name": "nome",
    "domain": "dominio",
    "dedicated": "dedicado",
    "step": "statusDetail.step",
    "created_at": "criado_em",
    "variables": "development_variables",
    "empty_variables": "variaveisVazias",
}
FOREIGN_TOKEN = Message(
    "answer_foreign_token",
    _("The platform gave this tenant a token that belongs to another. The portal did not take it."),
)
OTHER_AGENT_TOKEN = Message(
    "answer_other_agent_token",
    _(
        "The platform lists another token for the agent, and the portal kept its own. "
        "If HorusETL › Agentes shows a new one, enter it here."
    ),
)


def unreadable_warnings(record: horusbi.Tenant | horusbi.Outcome) -> list[Message]:
    """A sentence that names the unreadable fields of an answer, if it had any."""
    names = sorted(".".join(PLATFORM_NAMES.get(part, part) for part in path.split(".")) for path in record.unreadable)
    warning = Message(
        "answer_fields_unreadable",
        _("Unreadable or masked in the platform's answer, and so ignored: %(fields)s."),
        fields=", ".join(names),
    )
    return [warning] if names else []


def update_tenant(tenant: Tenant, remote: horusbi.Tenant) -> None:
    """Copy a record of this tenant. One that contradicts a known id is only offered to a person."""
    hold_new_ids_for_review(tenant, remote)
    if not is_same_tenant(tenant, remote):
        return
    tenant.platform_id, tenant.platform_name = remote.id, remote.name or tenant.platform_name
    tenant.platform_domain = remote.domain or tenant.platform_domain
    if remote.status:
        _update_status(tenant, remote)
    tenant.answer_warnings = unreadable_warnings(remote)
    store_token(tenant, remote.token)
    add_warnings(tenant, _link_agent(tenant, remote.agent))


def add_warnings(tenant: Tenant, *warnings: Message | None) -> None:
    for warning in warnings:
        if warning and wording(warning) not in map(wording, tenant.answer_warnings):
            tenant.answer_warnings.append(warning)


def wording(warning: Message) -> tuple[str, Any]:
    """What warnings are compared by, since the first release stored them without codes."""
    return warning["text"], warning["values"]


def _update_status(tenant: Tenant, answer: horusbi.Tenant | horusbi.Outcome) -> None:
    tenant.platform_status = answer.status or ""
    tenant.failed_step = redact(answer.step or tenant.failed_step)[:255] if answer.failed else ""


def update_from_outcome(tenant: Tenant, outcome: horusbi.Outcome) -> None:
    """Copy what a create or apply call says about the status, the agent and the empty variables."""
    if not outcome.unclear:
        _update_status(tenant, outcome)
    if outcome.agent and outcome.agent.id and tenant.platform_id:
        hold_new_ids_for_review(tenant, horusbi.Tenant(id=tenant.platform_id, agent=outcome.agent))
    add_warnings(tenant, *unreadable_warnings(outcome), _link_agent(tenant, outcome.agent))
    if outcome.empty_variables is not None and not outcome.failed:
        tenant.empty_variables = outcome.empty_variables
        _add_to_catalogue(tenant, outcome.empty_variables)


def _add_to_catalogue(tenant: Tenant, keys: list[str]) -> None:
    """Add keys to the tenant's catalogue entry. Nobody has said whether they are secret, so they are."""
    if tenant.template_id:
        usable = [key for key in keys if len(key) <= KEY_LENGTH and KEY.match(key)]
        learned = [TemplateVariable(template_id=tenant.template_id, key=key, secret=True) for key in usable]
        TemplateVariable.objects.bulk_create(learned, ignore_conflicts=True)


def adopt(tenant: Tenant, remote: horusbi.Tenant) -> None:
    """Make the row the mirror of a tenant that was not created here."""
    tenant.adopted, tenant.requested_at = True, remote.created_at or timezone.now()
    tenant.name = remote.name or remote.external_id or remote.id
    tenant.template = tenant.shared_agent = tenant.conflicting_tenant = None
    tenant.domain = tenant.platform_template = tenant.platform_group = tenant.mail_language = ""
    tenant.first_load = False
    update_tenant(tenant, remote)
    if remote.failed:
        mark_apply_failed(tenant)
    else:
        set_state(tenant, State.ADOPTED)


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


def hold_new_ids_for_review(tenant: Tenant, remote: horusbi.Tenant) -> None:
    """Keep a contradicting answer for a person to accept, or withdraw an offer that this answer does not repeat."""
    tenant.offered_ids = new_ids(tenant, remote)
    tenant.conflicting_tenant = serialize(remote) if tenant.offered_ids else None


def serialize(remote: horusbi.Tenant) -> dict[str, Any]:
    """A record in the form that `Tenant.conflicting_tenant` keeps until a person decides."""
    return remote.model_dump(mode="json", exclude={"variables"}, exclude_defaults=True)


def is_token_free(token: str) -> bool:
    """Whether no tenant or agent has this token."""
    same = Q(token_fingerprint=fingerprint(token))
    return not (Tenant.objects.filter(same).exists() or Agent.objects.filter(same).exists())


def store_token(tenant: Tenant, token: str | None) -> None:
    """Store a Tenant Token if there is none, or warn that it belongs to another."""
    if token and token != tenant.token:
        if is_token_free(token):
            tenant.token = tenant.token or token
        else:
            add_warnings(tenant, FOREIGN_TOKEN)


def _link_agent(tenant: Tenant, remote: horusbi.Agent | None) -> Message | None:
    """Link the agent that an answer names, unless another is known. Return a warning about its token, if any."""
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

    warning = None
    if token and (_serves_others(holder, tenant) if holder else token == tenant.token or not is_token_free(token)):
        holder, token, warning = None, None, FOREIGN_TOKEN
    agent = (
        tenant.agent if tenant.agent and tenant.agent.dedicated else holder or Agent(name=remote.name or tenant.name)
    )
    if token and agent.token and token != agent.token:
        warning = OTHER_AGENT_TOKEN
    elif not agent.dedicated or (token and not holder):
        agent.dedicated, agent.token = True, agent.token or token
        agent.save()
    tenant.agent = agent
    return warning


def _serves_others(agent: Agent, tenant: Tenant) -> bool:
    others = Tenant.objects.filter(agent=agent).exclude(pk=tenant.pk)
    shared = agent.pk == tenant.shared_agent_id or Tenant.objects.filter(shared_agent=agent).on_platform().exists()
    return others.exists() or (shared and not agent.dedicated)
