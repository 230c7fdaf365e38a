"""The filters of the tenant list. The worklist, the export and a rollout's "all that match" read the same ones."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from django.contrib.auth.models import User
from django.db import connection
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy
from django_stubs_ext import StrOrPromise

from onboarding.models import Attention, State, Tag, Template, Tenant
from onboarding.models.needs import unpack
from onboarding.models.tenant import UNFINISHED, TenantQuerySet
from onboarding.services import tenant_search
from onboarding.services.tenant_requests import TemplateChoice
from onboarding.services.validation import UNSTORABLE
from portal.core.text import fold

Choices = list[tuple[str, Any]]
NONE, MINE, NOT = "none", "me", "not-"
ALL = _("All")


def late() -> Q:
    """A tenant is late once its due date has passed, in the portal's time zone, while work on it is still open."""
    return Q(due__lt=timezone.localdate()) & UNFINISHED


@dataclass(frozen=True)
class Filter:
    name: str
    title: StrOrPromise
    # Empty while the filter could not narrow anything, which keeps it off the page.
    choices: Callable[[], Choices]
    apply: Callable[[TenantQuerySet, str], TenantQuerySet]
    everything: StrOrPromise = ALL

    def narrow(self, rows: Any, value: str | None, user: User | None) -> Any:
        """The rows that this person's choice leaves. The owner's filter fits batches as well as tenants."""
        if not value:
            return rows
        value = str(user and user.pk) if (self, value) == (OWNER, MINE) else value
        return rows.none() if UNSTORABLE.search(value) else self.apply(rows, value)

    def offered(self, value: str | None) -> Choices:
        """The choices, and among them the one in force, so that no list is narrowed without saying so."""
        choices = self.choices()
        return [*choices, (value, FIXED_LABELS.get(value, value))] if value and value not in dict(choices) else choices


def filter_tenants(
    params: Mapping[str, Any], user: User | None, tenants: TenantQuerySet | None = None
) -> TenantQuerySet:
    """The tenants that the list shows to this person for this query string. Closed ones must be asked for."""
    tenants = Tenant.objects.all() if tenants is None else tenants
    if not params.get(STATE.name):
        tenants = tenants.exclude(state=State.CLOSED)
    for each in FILTERS:
        tenants = each.narrow(tenants, params.get(each.name), user)
    return tenant_search.search(tenants, params["q"]) if params.get("q") else tenants


def _distinct(column: str, table: str = Tenant._meta.db_table) -> set[Any]:
    """The values of an indexed column. It hops from each to the next, where DISTINCT would read every row."""
    with connection.cursor() as cursor:
        cursor.execute(
            f"WITH RECURSIVE found(value) AS (SELECT MIN({column}) FROM {table} UNION ALL "
            f"SELECT (SELECT MIN({column}) FROM {table} WHERE {column} > value) FROM found WHERE value IS NOT NULL) "
            f"SELECT value FROM found WHERE value IS NOT NULL OR EXISTS (SELECT 1 FROM {table} WHERE {column} IS NULL)"
        )
        return {value for (value,) in cursor.fetchall()}


def _by_id(column: str) -> Callable[[TenantQuerySet, str], TenantQuerySet]:
    def apply(tenants: TenantQuerySet, value: str) -> TenantQuerySet:
        if value == NONE:
            return tenants.filter(**{column: None})
        return tenants.filter(**{column: int(value)}) if value.isdecimal() and len(value) < 10 else tenants.none()

    return apply


def _owners() -> Choices:
    if len(ids := _distinct("owner_id")) < 2:
        return []
    people = [(str(person.pk), person.username) for person in User.objects.filter(pk__in=ids).order_by("username")]
    return [(MINE, FIXED_LABELS[MINE]), *people, *([(NONE, _("Nobody"))] if None in ids else [])]


def _tags() -> Choices:
    used = Tag.objects.filter(pk__in=_distinct("tag_id", Tenant.tags.through._meta.db_table))
    return list(used.values_list("search_text", "name"))


def _templates() -> Choices:
    if len(ids := _distinct("template_id")) < 2:
        return []
    entries = [(str(entry.pk), entry.name) for entry in Template.objects.filter(pk__in=ids)]
    return [*entries, *([(NONE, _("None from the catalogue"))] if None in ids else [])]


def _applied_templates() -> Choices:
    if len(codes := _distinct("applied_template")) < 2:
        return []
    names = {TemplateChoice.of(entry).code: entry.name for entry in Template.objects.all()}
    names["default"] = str(TemplateChoice())
    applied = sorted(((code, names.get(code, code)) for code in codes if code), key=lambda pair: fold(pair[1]))
    others = [(NOT + code, _("Not %(template)s") % {"template": name}) for code, name in applied]
    return [*applied, *others, *([(NONE, _("None applied here"))] if "" in codes else [])]


def _by_applied(tenants: TenantQuerySet, value: str) -> TenantQuerySet:
    if value.startswith(NOT):
        return tenants.on_platform().exclude(applied_template=value.removeprefix(NOT))
    return tenants.filter(applied_template="" if value == NONE else value)


def _sides() -> Choices:
    on_customer = any(need.on_customer for codes in _distinct("need_codes") for need in unpack(codes))
    return [(side, FIXED_LABELS[side]) for side in ("us", "customer")] if on_customer else []


def _by_side(tenants: TenantQuerySet, value: str) -> TenantQuerySet:
    return {"us": tenants.waiting_on_us, "customer": tenants.waiting_on_customer}.get(value, tenants.none)()


def _by_section(tenants: TenantQuerySet, value: str) -> TenantQuerySet:
    return tenants.in_section(Attention(value)) if value in Attention.values else tenants.none()


FIXED_LABELS = {
    MINE: _("Mine"),
    NONE: _("None"),
    "yes": _("Changed on the platform"),
    "late": _("Late"),
    "us": pgettext_lazy("waiting on", "Us"),
    "customer": pgettext_lazy("waiting on", "The customer"),
}
STATE = Filter(
    "state__exact",
    _("state"),
    lambda: list(State.choices),
    lambda tenants, value: tenants.filter(state=value),
    _("All but closed"),
)
NEEDS = Filter("attention__exact", _("needs"), lambda: list(Attention.choices), _by_section)
OWNER = Filter("owner", _("owner"), _owners, _by_id("owner"))
TAG = Filter("tag", _("tag"), _tags, lambda tenants, value: tenants.filter(tags__search_text=fold(value)))
DUE = Filter(
    "due",
    _("due date"),
    lambda: [("late", FIXED_LABELS["late"])] if Tenant.objects.filter(due__isnull=False).exists() else [],
    lambda tenants, value: tenants.filter(late()) if value == "late" else tenants.none(),
)
WAITING = Filter("waiting", _("waiting on"), _sides, _by_side)
TEMPLATE = Filter("template__id__exact", _("template"), _templates, _by_id("template"))
APPLIED = Filter("applied", _("last applied"), _applied_templates, _by_applied)
DRIFT = Filter(
    "drift",
    _("platform"),
    lambda: [("yes", FIXED_LABELS["yes"])] if Tenant.objects.exclude(remote_changes={}).exists() else [],
    lambda tenants, value: tenants.exclude(remote_changes={}),
)
# An agent's page links to its tenants.
AGENT = Filter("agent__id__exact", _("agent"), list, _by_id("agent"))
FILTERS = [STATE, NEEDS, OWNER, TAG, DUE, WAITING, TEMPLATE, APPLIED, DRIFT, AGENT]
