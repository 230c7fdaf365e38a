from onboarding.models.agent import Agent
from onboarding.models.catalogue import Template, TemplateVariable
from onboarding.models.tenant import Attention, Load, State, Tenant, Variable

__all__ = ["Agent", "Attention", "Load", "State", "Template", "TemplateVariable", "Tenant", "Variable"]
