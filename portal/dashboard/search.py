"""The page behind the search box: tenants and files, each with what matched."""

from collections.abc import Iterator
from typing import Any

from django.db.models import Q, prefetch_related_objects
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.text import capfirst
from django.utils.translation import gettext as _

from filesrepo.models import NEWEST_FIRST, File
from filesrepo.overview import tenant_names
from filesrepo.permissions import VIEW as VIEW_FILES
from filesrepo.search import few_candidates
from onboarding.models import Tenant
from onboarding.models.tenant import BY_PLATFORM_ID
from onboarding.services import cnpj, tenant_search
from onboarding.services.permissions import VIEW_TENANT
from portal.core import trigrams
from portal.core.text import fold, tidy
from portal.ui.admin import filter_by_words, search_words
from portal.ui.views import staff_view

MAX_LENGTH = 200
SHOWN = 10
# The best are chosen among this many of the newest matches, and the exact ones.
RANKED = 50
TENANT_FIELDS = ["name", "state", "external_id", "platform_id", "platform_name", "domain", "platform_domain", "cnpj"]
Fact = tuple[str, str]


@staff_view(VIEW_TENANT)
def show(request: HttpRequest) -> HttpResponse:
    term = tidy(request.GET.get("q", ""))[:MAX_LENGTH]
    context: dict[str, Any] = {"title": _("Search"), "term": term}
    if fold(term).strip():
        context["tenants"] = _tenants(term)
        context["files"] = _files(term) if request.user.has_perm(VIEW_FILES) else {}
    return render(request, "portal/search.html", context)


def _tenants(term: str) -> dict[str, Any]:
    tenants, folded = Tenant.objects.only(*TENANT_FIELDS, "record_search_text"), fold(term)
    exact = tenants.filter(Q(external_id=term) | Q(platform_id=term.removeprefix(BY_PLATFORM_ID)) | Q(name=term))
    found = dict.fromkeys([*exact[:SHOWN], *tenant_search.search(tenants, term).order_by("-pk")[:RANKED]])

    def rank(tenant: Tenant) -> list[bool]:
        name = fold(tenant.name)
        return [tenant.external_id != term, name != folded, tenant.platform_id != term, not name.startswith(folded)]

    best = sorted(found, key=rank)[:SHOWN]
    words = tenant_search.spellings(term.removeprefix(BY_PLATFORM_ID))
    by_record = [tenant for tenant in best if any(_has(f" {tenant.record_search_text} ", word) for word in words)]
    prefetch_related_objects(by_record, "contacts", "tags")
    rows = [(tenant, _matches(_facts(tenant, with_record=tenant in by_record), words)) for tenant in best]
    return {"rows": rows, "more": len(found) > SHOWN}


def _has(text: str, word: set[str]) -> bool:
    return any(form in text for form in word)


def _matches(facts: Iterator[Fact], words: trigrams.Words) -> list[Fact]:
    """The fewest of a tenant's facts that account for every word, as labels and values."""
    texts = {fact: f" {fold(fact[1])} {fold(tenant_search.bare(fact[1]))} " for fact in facts if fact[1]}
    matches = []

    def lacking(fact: Fact) -> trigrams.Words:
        return [word for word in words if not _has(texts[fact], word)]

    while words:
        # Of two facts that account for as many words, the shorter is the closer.
        best = min(texts, key=lambda fact: (len(lacking(fact)), len(fact[1])))
        if (rest := lacking(best)) == words:
            break
        words = rest
        matches.append((capfirst(best[0]), best[1]))
    return matches


def _facts(tenant: Tenant, *, with_record: bool) -> Iterator[Fact]:
    yield from [(_("name"), tenant.name), (_("Name on the platform"), tenant.platform_name)]
    yield from [(_("external id"), tenant.external_id or ""), (_("id on the platform"), tenant.platform_id or "")]
    yield from [("CNPJ", cnpj.formatted(tenant.cnpj)), (_("domain"), tenant.platform_domain or tenant.domain)]
    if with_record:
        yield from ((_("Tag"), tag.name) for tag in tenant.tags.all())
        for contact in tenant.contacts.all():
            yield _("Contact"), " · ".join(filter(None, [contact.name, contact.email, contact.phone]))


def _files(term: str) -> dict[str, Any]:
    if trigrams.too_short(search_words(term)):
        return {"too_short": True}
    files = filter_by_words(File.objects.only("tenant", "name", "size", "public", "unreadable"), term)
    if (ids := few_candidates(term)) is not None:
        files = files.filter(pk__in=ids)
    rows = list(files.order_by(*NEWEST_FIRST).prefetch_related(tenant_names())[: SHOWN + 1])
    return {"rows": rows[:SHOWN], "more": len(rows) > SHOWN}
