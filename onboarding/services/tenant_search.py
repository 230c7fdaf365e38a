"""The text by which a tenant is found, and the query that reads it."""

import re
from collections.abc import Iterable

from django.db import connection

from onboarding.models import Tenant
from onboarding.models.tenant import BY_PLATFORM_ID, TenantQuerySet
from onboarding.services.search_index import TENANT_INDEX
from portal.core import trigrams
from portal.core.text import fold, tidy
from portal.ui.admin import search_words

PUNCTUATION = re.compile(r"[\W_]")
DIGIT = re.compile(r"\d")
# As in "crm-42", "Campinas/SP" or "(SP)". Each one is another lookup in the index.
BEFORE_A_WORD = " -_/("


def search_text(tenant: Tenant) -> str:
    """What a tenant's `search_text` should be. It makes no query. Every word has a space on both sides."""
    names = [tenant.name, tenant.platform_name, tenant.platform_domain or tenant.domain]
    ids = [tenant.external_id or "", bare(tenant.external_id or ""), tenant.platform_id or "", tenant.cnpj]
    return " ".join(["", *dict.fromkeys(filter(None, [*map(fold, names + ids), tenant.record_search_text])), ""])


def record_search_text(tags: Iterable[str], contacts: Iterable[tuple[str, str, str]]) -> str:
    parts = [part for name, email, phone in contacts for part in (name, email, bare(phone))]
    return fold(" ".join([*tags, *parts]))


def search(tenants: TenantQuerySet, term: str) -> TenantQuerySet:
    """The tenants that match every word. A number, such as a CNPJ or a phone, matches in any punctuation."""
    if (term := tidy(term)).startswith(BY_PLATFORM_ID):
        return tenants.referenced(term)
    return having(tenants, spellings(term))


def having(tenants: TenantQuerySet, words: trigrams.Words) -> TenantQuerySet:
    # PostgreSQL chooses well by itself between its index and the newest rows.
    indexed = words and connection.vendor == "sqlite"
    if indexed and (ids := TENANT_INDEX.candidates(Tenant.objects.all(), words)) is not None:
        tenants = tenants.filter(pk__in=ids)
    return tenants.filter(trigrams.containing(words))


def spellings(term: str) -> trigrams.Words:
    """The forms in which each word may be stored."""
    if trigrams.too_short(words := search_words(term)):
        # Their surroundings make them long enough for the index: two characters must begin a word, and one must be one.
        return [{f"{before}{word}".ljust(trigrams.MIN_LENGTH) for before in BEFORE_A_WORD} for word in words]
    return [{word, bare(word)} for word in words]


def bare(text: str) -> str:
    """A number without its punctuation. Other text stays as it is."""
    return PUNCTUATION.sub("", text) if DIGIT.search(text) else text
