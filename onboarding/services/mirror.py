"""Copies what the platform said into the mirror. What it left out never overwrites what we know."""

from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from onboarding.models import Agent, State, TemplateVariable, Tenant
from onboarding.models.catalogue import KEY, KEY_LENGTH
from onboarding.services import identity, locks
from portal import horusbi
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.core.messages import Message
from portal.core.redaction import redact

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


def unreadable(record: horusbi.Tenant | horusbi.Outcome) -> list[Message]:
    """A sentence that names the unreadable fields of an answer, if it had any."""
    names = sorted(".".join(PLATFORM_NAMES.get(part, part) for part in path.split(".")) for path in record.unreadable)
    text = _("Unreadable or masked in the platform's answer, and so ignored: %(fields)s.")
    return [Message(text, fields=", ".join(names))] if names else []


def take_tenant(tenant: Tenant, theirs: horusbi.Tenant) -> None:
    """Copy a record of this tenant. One that contradicts a known id is only offered to a person."""
    identity.offer_new_ids(tenant, theirs)
    if not identity.is_same_tenant(tenant, theirs):
        return
    tenant.platform_id, tenant.platform_name = theirs.id, theirs.name or tenant.platform_name
    tenant.platform_domain = theirs.domain or tenant.platform_domain
    if theirs.status:
        _take_status(tenant, theirs)
    tenant.oddities = unreadable(theirs)
    add_oddities(tenant, identity.take_token(tenant, theirs.token), identity.take_agent(tenant, theirs.agent))


def add_oddities(tenant: Tenant, *oddities: Message | None) -> None:
    for oddity in oddities:
        if oddity and oddity not in tenant.oddities:
            tenant.oddities.append(oddity)


def _take_status(tenant: Tenant, answer: horusbi.Tenant | horusbi.Outcome) -> None:
    tenant.platform_status = answer.status or ""
    tenant.failed_step = redact(answer.step or tenant.failed_step)[:255] if answer.failed else ""


def take_outcome(tenant: Tenant, outcome: horusbi.Outcome) -> None:
    if not outcome.unclear:
        _take_status(tenant, outcome)
    if outcome.agent and outcome.agent.id and tenant.platform_id:
        identity.offer_new_ids(tenant, horusbi.Tenant(id=tenant.platform_id, agent=outcome.agent))
    add_oddities(tenant, *unreadable(outcome), identity.take_agent(tenant, outcome.agent))
    if outcome.empty_variables is not None and not outcome.failed:
        tenant.empty_variables = outcome.empty_variables
        _learn(tenant, outcome.empty_variables)


def _learn(tenant: Tenant, keys: list[str]) -> None:
    """Nobody has said whether a learned key is secret, so it is."""
    if tenant.template_id:
        usable = [key for key in keys if len(key) <= KEY_LENGTH and KEY.match(key)]
        learned = [TemplateVariable(template_id=tenant.template_id, key=key, secret=True) for key in usable]
        TemplateVariable.objects.bulk_create(learned, ignore_conflicts=True)


def apply_failed(tenant: Tenant) -> Message:
    if tenant.failed_step:
        return Message(_("Applying the template failed at the step “%(step)s”."), step=tenant.failed_step)
    return Message(_("Applying the template failed; the platform did not say at which step."))


def put_in_use(tenant: Tenant, actor: trail.Actor, *, unconfirmed: bool) -> None:
    """`unconfirmed` is about the variables, and counts only for a tenant that was not in use."""
    if not tenant.in_use:
        tenant.variables_unconfirmed = unconfirmed
    locks.set_state(tenant, State.ADOPTED if tenant.adopted else State.PROVISIONED)
    if tenant.adopted or tenant.provisioned_at:
        return
    tenant.provisioned_at = timezone.now()
    if tenant.agent is None and tenant.shared_agent and not tenant.edited_after_sending:
        tenant.agent = tenant.shared_agent
    elif tenant.agent is None and not tenant.shared_agent and tenant.template_ref.wire():
        # Applying a template made a dedicated agent, though no answer named it.
        tenant.agent = Agent.objects.create(name=tenant.name, dedicated=True)
    trail.record(
        actor, AuditAction.TENANT_PROVISIONED, tenant=tenant, target=tenant.external_id, platform_id=tenant.platform_id
    )


def adopt(tenant: Tenant, theirs: horusbi.Tenant) -> None:
    """Make the row the mirror of a tenant that was not created here."""
    tenant.adopted, tenant.requested_at = True, theirs.created_at or timezone.now()
    tenant.name = theirs.name or theirs.external_id or theirs.id
    tenant.template = tenant.shared_agent = tenant.found = None
    tenant.domain = tenant.platform_template = tenant.platform_group = tenant.mail_language = ""
    tenant.first_load = False
    take_tenant(tenant, theirs)
    if theirs.failed:
        locks.set_state(tenant, State.INCOMPLETE, apply_failed(tenant), "apply")
    else:
        locks.set_state(tenant, State.ADOPTED)
