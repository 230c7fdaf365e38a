"""The rules that every order passes, from the form or from a spreadsheet."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from django.db.models import Q
from django.utils.translation import gettext as _

from onboarding import cnpj
from onboarding.likeness import likeness
from onboarding.models import State, TemplateVariable, Tenant
from onboarding.models.catalogue import KEY, KEY_LENGTH, valid_key
from onboarding.orders import Order, Value

NAME_LENGTH = 200
ID_LENGTH = 100
VALUE_LENGTH = 20_000
DESCRIPTION_LENGTH = 255
MOST_VARIABLES = 200
DOMAIN = re.compile(r"(?=.{1,253}\Z)(?:[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?\.)+[a-z][a-z0-9-]{1,62}", re.IGNORECASE)
UNSTORABLE = re.compile("[\0\ud800-\udfff]")


@dataclass(frozen=True)
class Problem:
    """`field` is name, external_id, domain or variables; with the last, `key` says which."""

    field: str
    message: str
    key: str | None = None
    blocking: bool = True


class Known(NamedTuple):
    pk: int
    external_id: str | None
    name: str
    platform_name: str
    state: str
    likeness: str


class Rules:
    """Reads what it needs once, so that checking a row costs no query."""

    def __init__(self, orders: Sequence[Order]) -> None:
        tenants = Tenant.objects.all()
        if len(orders) <= 100:
            likenesses = [likeness(order.name, order.external_id) for order in orders]
            tenants = tenants.filter(Q(external_id__in=[o.external_id for o in orders]) | Q(likeness__in=likenesses))
        self.by_external_id: dict[str | None, Known] = {}
        self._by_likeness: dict[str, list[Known]] = defaultdict(list)
        for known in map(Known._make, tenants.values_list(*Known._fields)):
            self.by_external_id[known.external_id] = known
            if known.state != State.DISCARDED:
                self._by_likeness[known.likeness].append(known)
        self._expected: dict[int | None, list[TemplateVariable]] = defaultdict(list)
        for variable in TemplateVariable.objects.all():
            self._expected[variable.template_id].append(variable)

    def expected(self, order: Order) -> list[TemplateVariable]:
        return self._expected[order.template.entry.pk if order.template.entry else None]

    def check(self, order: Order, *, correcting: int | None = None) -> list[Problem]:
        """`correcting` is the id of the request that this order replaces."""
        problems = [*_check_fields(order), *self._check_identity(order, correcting), *check_values(order.variables)]
        values = {value.key: value.value for value in order.variables}
        for variable in self.expected(order):
            value = values.get(variable.key)
            if variable.required and value is None:
                message = _("%(key)s is required by this template. Give it a value.")
                problems.append(Problem("variables", message % {"key": variable.key}, variable.key))
            elif value and variable.kind == TemplateVariable.Kind.CNPJ and not cnpj.is_valid(value):
                message = _("%(key)s does not pass the CNPJ check digits. Look for a typo.")
                problems.append(Problem("variables", message % {"key": variable.key}, variable.key, blocking=False))
        return problems

    def _check_identity(self, order: Order, correcting: int | None) -> Iterator[Problem]:
        holder = self.by_external_id.get(order.external_id)
        if holder and holder.pk != correcting and holder.state != State.DISCARDED:
            message = _("This external_id belongs to “%(name)s”. Open that tenant, or use another id.")
            yield Problem("external_id", message % {"name": holder.name})
        alike = self._by_likeness.get(likeness(order.name, order.external_id), [])[:4]
        if names := [f"“{known.platform_name or known.name}”" for known in alike if known.pk != correcting]:
            message = _("The name matches or resembles %(names)s. Is it another customer? A tenant cannot be deleted.")
            yield Problem("name", message % {"names": ", ".join(names[:3])}, blocking=False)


def _too_long(field: str, limit: int, key: str | None = None) -> Problem:
    return Problem(field, _("This is longer than %(limit)s characters. Shorten it.") % {"limit": limit}, key)


def _check_fields(order: Order) -> Iterator[Problem]:
    for field, text, limit in (("name", order.name, NAME_LENGTH), ("external_id", order.external_id, ID_LENGTH)):
        if not text:
            yield Problem(field, _("This is required. Fill it in."))
        elif len(text) > limit:
            yield _too_long(field, limit)
    if order.domain and not DOMAIN.fullmatch(order.domain):
        yield Problem("domain", _("Write the domain alone, like bi.example.com.br, with no https:// or path."))


def check_values(values: list[Value]) -> Iterator[Problem]:
    """No message quotes a value."""
    if len(values) > MOST_VARIABLES:
        yield Problem("variables", _("A tenant takes at most %(limit)s variables here.") % {"limit": MOST_VARIABLES})
    seen = set()
    for value in values:
        key = value.key
        if not key:
            yield Problem("variables", _("This value has no key. Name it, or remove the row."), key)
        elif len(key) > KEY_LENGTH:
            yield _too_long("variables", KEY_LENGTH, key)
        elif not KEY.match(key):
            yield Problem("variables", str(valid_key.message), key)
        elif (key, value.agent) in seen:
            yield Problem("variables", _("%(key)s appears more than once. Keep one.") % {"key": key}, key)
        seen.add((key, value.agent))
        if len(value.value) > VALUE_LENGTH:
            yield _too_long("variables", VALUE_LENGTH, key)
        elif len(value.description) > DESCRIPTION_LENGTH:
            yield _too_long("variables", DESCRIPTION_LENGTH, key)
        elif UNSTORABLE.search(value.value + value.description):
            yield Problem("variables", _("This holds a character that is not text. Type it again."), key)
        elif value.value != value.value.strip():
            message = _("%(key)s begins or ends with a space, which will be sent as it is.")
            yield Problem("variables", message % {"key": key}, key, blocking=False)
