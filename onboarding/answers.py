"""Copies what the platform said into the mirror. What it left out never overwrites what we know."""

from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from onboarding import changes
from onboarding.models import Agent, State, TemplateVariable, Tenant
from onboarding.models.catalogue import KEY, KEY_LENGTH
from portal import horusbi
from portal.audit import trail
from portal.core.phrases import Phrase, phrase
from portal.core.text import is_token
from portal.vault.keys import fingerprint

PROVISIONED = trail.action("tenant.provisioned", _("Provisioned a tenant"))


def take_tenant(tenant: Tenant, theirs: horusbi.Tenant) -> None:
    tenant.platform_id, tenant.platform_name = theirs.id, theirs.name[:255]
    tenant.platform_domain = (theirs.domain or tenant.platform_domain)[:253]
    take_status(tenant, theirs)
    if theirs.token and is_token(theirs.token):
        tenant.token = theirs.token


def take_status(tenant: Tenant, answer: horusbi.Tenant | horusbi.Outcome) -> None:
    tenant.platform_status = (answer.status or "")[:255]
    tenant.failed_step = (answer.step or tenant.failed_step)[:255] if answer.failed else ""


def take_agent(tenant: Tenant, theirs: horusbi.Agent | None) -> None:
    if theirs is None:
        return
    same = not (theirs.id and tenant.platform_agent_id) or theirs.id == tenant.platform_agent_id
    tenant.platform_agent_id = theirs.id or tenant.platform_agent_id
    current = tenant.agent if same else None
    known = Agent.objects.filter(token_fingerprint=fingerprint(theirs.token)).first() if theirs.token else None
    if not theirs.dedicated:
        # The token may be the echo of a shared agent's: it is never stored from here.
        tenant.agent = known or current
        return
    agent = known or (current if current and current.dedicated else Agent(name=(theirs.name or tenant.name)[:300]))
    if not agent.dedicated or (theirs.token and not known):
        agent.dedicated, agent.token = True, theirs.token or agent.token
        agent.save()
    tenant.agent = agent


def take_outcome(tenant: Tenant, outcome: horusbi.Outcome) -> None:
    take_status(tenant, outcome)
    take_agent(tenant, outcome.agent)
    if outcome.empty_variables is not None and not outcome.failed:
        tenant.empty_variables = outcome.empty_variables
        _learn(tenant, outcome.empty_variables)


def _learn(tenant: Tenant, keys: list[str]) -> None:
    """Nobody has said whether a learned key is secret, so it is."""
    if tenant.template_id:
        usable = [key for key in keys if len(key) <= KEY_LENGTH and KEY.match(key)]
        learned = [TemplateVariable(template_id=tenant.template_id, key=key, secret=True) for key in usable]
        TemplateVariable.objects.bulk_create(learned, ignore_conflicts=True)


def apply_failed(tenant: Tenant) -> Phrase:
    if tenant.failed_step:
        return phrase(_("Applying the template failed at the step “%(step)s”."), step=tenant.failed_step)
    return phrase(_("Applying the template failed; the platform did not say at which step."))


def variables_in_doubt(tenant: Tenant, reported_empty: list[str] | None) -> bool:
    """After a failed apply, only an answer that leaves none of our values empty shows that they survived."""
    sent = set(tenant.variables.filter(empty=False).values_list("key", flat=True))
    return bool(sent) and (reported_empty is None or tenant.edited_after_sending or bool(sent & set(reported_empty)))


def put_in_use(tenant: Tenant, actor: trail.Actor, *, unconfirmed: bool) -> None:
    changes.set_state(tenant, State.ADOPTED if tenant.adopted else State.PROVISIONED)
    if tenant.adopted or tenant.provisioned_at:
        return
    tenant.variables_unconfirmed, tenant.provisioned_at = unconfirmed, timezone.now()
    if tenant.agent is None and tenant.shared_agent and not tenant.edited_after_sending:
        tenant.agent = tenant.shared_agent
    elif tenant.agent is None and not tenant.shared_agent and tenant.template_ref.wire():
        # Applying a template made a dedicated agent, though no answer named it.
        tenant.agent = Agent.objects.create(name=tenant.name, dedicated=True)
    trail.record(actor, PROVISIONED, tenant=tenant, target=tenant.external_id, platform_id=tenant.platform_id)


def adopt(tenant: Tenant, theirs: horusbi.Tenant) -> None:
    """Make the row the mirror of a tenant that was not created here."""
    tenant.adopted, tenant.name, tenant.requested_at = True, theirs.name[:255], theirs.created_at or timezone.now()
    tenant.template = tenant.shared_agent = tenant.found = None
    tenant.domain = tenant.platform_template = tenant.platform_group = tenant.mail_language = ""
    tenant.first_load = False
    take_tenant(tenant, theirs)
    take_agent(tenant, theirs.agent)
    if theirs.failed:
        changes.set_state(tenant, State.INCOMPLETE, apply_failed(tenant), "apply")
    else:
        changes.set_state(tenant, State.ADOPTED)
