"""Searches files and uploads by name and by tenant, without reading every row for a rare word."""

from typing import TypeVar

from django.db.models import Q, QuerySet

from filesrepo.models import File, Upload
from filesrepo.search_index import FILE_INDEX
from onboarding.models import Tenant
from onboarding.services import tenant_search
from portal.core.trigrams import MAX_CANDIDATES, too_short
from portal.ui.admin import filter_by_words, search_words

Row = TypeVar("Row", File, Upload)


def by_name_or_tenant(rows: QuerySet[Row], term: str) -> QuerySet[Row]:
    """The rows in which each word is part of the name, or names the tenant."""
    tenants = {word: named for word in search_words(term) if (named := _tenants_named(word)).exists()}
    in_names = " ".join(word for word in search_words(term) if word not in tenants)
    if rows.model is File and (ids := _candidates(in_names, tenants)) is not None:
        rows = rows.filter(pk__in=ids)
    either = (Q(search_text__contains=word) | Q(tenant__in=named) for word, named in tenants.items())
    return filter_by_words(rows, in_names).filter(*either)


def _tenants_named(word: str) -> QuerySet[Tenant]:
    """The tenants that a word names. A short one must match whole, or "report 1" would find every tenant with a 1."""
    return tenant_search.having(Tenant.objects.all(), [{f" {word} " if too_short([word]) else word}])


def _candidates(in_names: str, tenants: dict[str, QuerySet[Tenant]]) -> list[int] | None:
    """Ids that include every match, or None. Every match has every word, so any one rare word gives them."""
    if in_names and (ids := few_candidates(in_names)) is not None:
        return ids
    for word, named in tenants.items():
        tenants_files = File.objects.filter(tenant__in=named).values_list("pk", flat=True)[:MAX_CANDIDATES]
        if (ids := few_candidates(word)) is not None and len(tenants_files) < MAX_CANDIDATES:
            return [*ids, *tenants_files]
    return None


def few_candidates(term: str) -> list[int] | None:
    """Ids that include every match. None if there are so many that reading the newest files finds a page sooner."""
    return FILE_INDEX.candidates(File.objects.all(), [{word} for word in search_words(term)], MAX_CANDIDATES)
