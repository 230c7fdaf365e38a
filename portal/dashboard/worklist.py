"""The home page: what is late, and what needs a person, oldest first."""

from typing import Any

from django.db.models import Count, Exists, OuterRef
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.http import urlencode
from django.utils.translation import gettext as _

from filesrepo.overview import stopped_uploads
from filesrepo.permissions import VIEW as VIEW_FILES
from onboarding.batches.models import Batch
from onboarding.models import Attention, State, Tenant
from onboarding.models.needs import SECTIONS, unpack
from onboarding.models.tenant import TenantQuerySet
from onboarding.services import tenant_filters
from onboarding.services.needs import progress_text, steps
from onboarding.services.permissions import VIEW_TENANT
from onboarding.services.record_changes import format_day
from onboarding.services.records import SECRETS
from onboarding.services.tenant_filters import DUE, OWNER, TAG, WAITING, Filter
from portal.audit.trail import Actor
from portal.customer.models import SetupLink
from portal.dashboard import orphaned_links
from portal.upstream import outages

FILTERS = (OWNER, TAG, DUE, WAITING)
ROWS_PER_SECTION = 6
# Someone who has filtered the list means to go through it.
ROWS_WHEN_FILTERED = 25
COUNT_CAP = 999
# What a row and its steps read. A tenant's other columns would double the time that it takes to load.
SHOWN_FIELDS = ["name", "state", "attention", "attention_since", "requested_at", "due", "owner__username", "updated_at"]
SHOWN_FIELDS += ["need_codes", "problem", "failures", "missing_required", "empty_variables", "credentials_at"]
# Their tiles are shown only while they count something.
RARE = ("late", Attention.FAILED, Attention.TOKEN, Attention.CUSTOMER)


def show(request: HttpRequest) -> HttpResponse:
    context: dict[str, Any] = {"title": _("Worklist")}
    if request.user.has_perm(VIEW_TENANT):
        chosen = {each.name: request.GET[each.name] for each in FILTERS if request.GET.get(each.name)}
        # Closed tenants need nothing, and asking the database to leave them out would cost it its indexes.
        tenants = tenant_filters.filter_tenants(chosen, Actor.of(request).user) if chosen else Tenant.objects.all()
        sections = [_late_section(tenants, chosen), *_sections(tenants, chosen)]
        stopped = stopped_uploads() if request.user.has_perm(VIEW_FILES) and not chosen else {}
        cards = _cards(chosen, Actor.of(request))
        for section in (each for each in sections if each["attention"] == Attention.CUSTOMER):
            # Those without a link have a card of their own, which offers to make one.
            section["rows"] = [row for row in section["rows"] if row[0] not in cards.get("unasked", ())]
        context |= cards
        busy = stopped or any(cards.values()) or any(section["count"] for section in sections)
        context |= {"sections": sections, "stopped": stopped, "rare": RARE, "busy": busy, "filtered": bool(chosen)}
        context["menus"] = [menu for each in FILTERS if (menu := _menu(each, chosen))]
        context["pace"] = 2 if sections[-1]["count"] else 15
    return render(request, "portal/worklist.html", context)


def _cards(chosen: dict[str, str], actor: Actor) -> dict[str, Any]:
    """What has stopped, though no tenant's need says so. It waits on us, whomever the tenant waits on."""
    if chosen.get(WAITING.name) == "customer":
        return {}
    chosen = {name: value for name, value in chosen.items() if name != WAITING.name}
    tenants = tenant_filters.filter_tenants(chosen, actor.user) if chosen else Tenant.objects.all()
    links = {"locked_links": SetupLink.objects.locked(), "orphaned_links": orphaned_links.listed()}
    # Such links are few, so the filters are tried on their tenants alone.
    fitting = [Exists(tenants.filter(pk=OuterRef("tenant")))] if chosen else []
    cards: dict[str, Any] = {
        name: rows.filter(*fitting).select_related("tenant__owner") for name, rows in links.items()
    }
    unasked = tenants.filter(state=State.ASKING).select_related("owner").defer(*SECRETS).order_by("pk")
    for rows in (SetupLink.objects.inviting().filter(asks_values=True), *links.values()):
        unasked = unasked.exclude(pk__in=rows.values("tenant"))
    cards["unasked"] = unasked
    if actor.may("batches.view_batch") and chosen.keys() <= {OWNER.name}:
        paused = Batch.objects.filter(state=Batch.State.PAUSED).select_related("owner").order_by("pk")
        cards["paused_batches"] = OWNER.narrow(paused, chosen.get(OWNER.name), actor.user)
    return {name: rows[:ROWS_WHEN_FILTERED] for name, rows in cards.items()}


def _menu(definition: Filter, chosen: dict[str, str]) -> dict[str, Any] | None:
    """A filter's menu, in the form that `admin/filter.html` takes."""
    current = chosen.get(definition.name, "")
    if not (offered := definition.offered(current)):
        return None
    choices = [
        {"display": label, "selected": value == current, "query_string": _query(chosen | {definition.name: value})}
        for value, label in [("", definition.everything), *offered]
    ]
    return {"title": definition.title, "choices": choices}


def _query(params: dict[str, str]) -> str:
    return "?" + urlencode({name: value for name, value in params.items() if value})


def _late_section(tenants: TenantQuerySet, chosen: dict[str, str]) -> dict[str, Any]:
    late = tenants.filter(tenant_filters.late())
    section = _section(late, _count(late), "due", chosen, {DUE.name: "late"})
    section["rows"] = [
        (tenant, due, [], tenant.needs_display or tenant.get_state_display()) for tenant, due in section["rows"]
    ]
    return section | {"attention": "late", "label": _("Late"), "tone": "bad"}


def _sections(tenants: TenantQuerySet, chosen: dict[str, str]) -> list[dict[str, Any]]:
    """A section for each kind of need. A tenant is in each one in which it has a need."""
    # Few combinations of needs occur, so tenants are counted by combination.
    counts = dict(tenants.filter(need_codes__gt="").values_list("need_codes").annotate(count=Count("*")).order_by())
    sections = []
    for attention in filter(lambda attention: _is_on_side(attention, chosen.get(WAITING.name)), Attention):
        if attention == Attention.RUNNING:
            listed = tenants.in_section(attention)
            count = _count(listed)
        else:
            lists = [codes for codes in counts if any(need.section == attention for need in unpack(codes))]
            listed, count = tenants.filter(need_codes__in=lists), sum(counts[codes] for codes in lists)
        section = _section(listed, count, "attention_since", chosen, {tenant_filters.NEEDS.name: attention})
        held = attention == Attention.RUNNING and bool(count and outages.current())
        section["rows"] = [
            (tenant, due, steps(tenant, attention), progress_text(tenant, held=held)) for tenant, due in section["rows"]
        ]
        sections.append(section | {"attention": attention, "label": attention.label, "tone": attention.tone})
    return sections


def _count(tenants: TenantQuerySet) -> int:
    return tenants.values("pk")[: COUNT_CAP + 1].count()


def _is_on_side(attention: Attention, side: str | None) -> bool:
    return not side or any(need.on_customer for need in SECTIONS.get(attention, ())) == (side == "customer")


def _section(
    tenants: TenantQuerySet, count: int, order: str, chosen: dict[str, str], own: dict[str, str]
) -> dict[str, Any]:
    """The first rows of a section. `own` is the filter of the tenant list that shows all of them."""
    size = ROWS_WHEN_FILTERED if chosen else ROWS_PER_SECTION
    # The index alone picks the oldest, so only their rows are read.
    first = Tenant.objects.filter(pk__in=tenants.order_by(order).values("pk")[:size]).order_by(order)
    rows: Any = first.select_related("owner").only(*SHOWN_FIELDS).annotate(late=tenant_filters.late()) if count else []
    due = {True: _("Was due %(day)s"), False: _("Due %(day)s")}
    return {
        "count": f"{COUNT_CAP}+" if count > COUNT_CAP else count,
        "more": count > size,
        "query": _query(chosen | own),
        "rows": [(tenant, due[bool(tenant.late)] % {"day": format_day(tenant.due)}) for tenant in rows],
    }
