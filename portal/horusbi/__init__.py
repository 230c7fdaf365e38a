"""The HorusBI API client. Every guess about the platform lives here and is listed in docs/platform.md."""

from .api import Api
from .errors import Cause, NotSent, PlatformError, RateLimited, Redirected, Refusal, Unauthorized, UnknownOutcome
from .shapes import Agent, Outcome, Override, TemplateRef, Tenant, Variable, is_whole_token, means_failed
from .tenants import Listing, Tenants, apply_template, run_load, token_works

__all__ = [
    "Agent",
    "Api",
    "Cause",
    "Listing",
    "NotSent",
    "Outcome",
    "Override",
    "PlatformError",
    "RateLimited",
    "Redirected",
    "Refusal",
    "TemplateRef",
    "Tenant",
    "Tenants",
    "Unauthorized",
    "UnknownOutcome",
    "Variable",
    "apply_template",
    "is_whole_token",
    "means_failed",
    "run_load",
    "token_works",
]
