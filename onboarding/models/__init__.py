from onboarding.models.agent import Agent
from onboarding.models.catalogue import Template, TemplateVariable
from onboarding.models.listing_order import ListingOrder
from onboarding.models.needs import Attention, Need, TenantJob
from onboarding.models.record import Contact, Note, Tag
from onboarding.models.status_word import StatusWord
from onboarding.models.tenant import Load, State, Tenant, Variable

__all__ = [
    "Agent",
    "Attention",
    "Contact",
    "ListingOrder",
    "Load",
    "Need",
    "Note",
    "State",
    "StatusWord",
    "Tag",
    "Template",
    "TemplateVariable",
    "Tenant",
    "TenantJob",
    "Variable",
]
