"""The rules that every order passes, from the form or from a spreadsheet."""

import difflib
import functools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from django.db.models import Q
from django.utils.translation import gettext_lazy as _

from onboarding.models import State, TemplateVariable, Tenant
from onboarding.models.catalogue import KEY, KEY_LENGTH, valid_key
from onboarding.services import cnpj
from onboarding.services.similarity import likeness
from onboarding.services.tenant_requests import TenantRequest, VariableInput
from portal.core.messages import Message, render_message

NAME_LENGTH = 200
ID_LENGTH = 100
VALUE_LENGTH = 20_000
DESCRIPTION_LENGTH = 255
MAX_VARIABLES = 200
FOREIGN_AGENT = _("That agent is not this tenant's. Choose one from the list.")
DOMAIN = re.compile(r"(?=.{1,253}\Z)(?:[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?\.)+[a-z][a-z0-9-]{1,62}", re.IGNORECASE)
UNSTORABLE = re.compile("[\0\ud800-\udfff]")
# What copying from a web page or a chat brings along. The two joiners mean something in emoji and non-Latin scripts.
INVISIBLE = re.compile(
    "[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff]|(?<![^\0-\u024f])[\u200c\u200d]+"
)
# Control characters and odd spaces, which may be meant.
UNUSUAL = re.compile("[\x01-\x08\x0b\x0c\x0e-\x1f\x7f-\xa0\u2000-\u200a\u2028\u2029\u202f]")


@dataclass(frozen=True)
class Problem:
    """`field` is name, external_id, domain or variables; with the last, `key` says which."""

    field: str
    phrase: Message
    key: str | None = None
    blocking: bool = True
    # A caller that has asked the person about this very value may go ahead.
    askable: bool = False

    @property
    def message(self) -> str:
        return render_message(self.phrase)


class Known(NamedTuple):
    pk: int
    external_id: str | None
    name: str
    platform_name: str
    state: str
    likeness: str


class Rules:
    """Reads what it needs once, so that checking a row costs no query."""

    def __init__(self, orders: Sequence[TenantRequest]) -> None:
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

    def expected(self, order: TenantRequest) -> list[TemplateVariable]:
        return self._expected[order.template.entry.pk if order.template.entry else None]

    def check(self, order: TenantRequest, *, correcting: int | None = None) -> list[Problem]:
        """`correcting` is the id of the request that this order replaces."""
        expected = self.expected(order)
        problems = [*_check_fields(order), *self._check_identity(order, correcting)]
        problems += check_values(order.variables, expected)
        given = {value.key for value in order.variables}
        for variable in expected:
            if variable.required and variable.key not in given:
                message = _("%(key)s is required by this template. Give it a value.")
                problems.append(Problem("variables", Message(message, key=variable.key), variable.key))
        return problems

    def _check_identity(self, order: TenantRequest, correcting: int | None) -> Iterator[Problem]:
        holder = self.by_external_id.get(order.external_id)
        if holder and holder.pk != correcting and holder.state != State.DISCARDED:
            message = _("This external_id belongs to “%(name)s”. Open that tenant, or use another id.")
            yield Problem("external_id", Message(message, name=holder.name))
        alike = self._by_likeness.get(likeness(order.name, order.external_id), [])[:4]
        if names := [f"“{known.platform_name or known.name}”" for known in alike if known.pk != correcting]:
            message = _("The name matches or resembles %(names)s. Is it another customer? A tenant cannot be deleted.")
            yield Problem("name", Message(message, names=", ".join(names[:3])), blocking=False)


def _too_long(field: str, limit: int, key: str | None = None) -> Problem:
    return Problem(field, Message(_("This is longer than %(limit)s characters. Shorten it."), limit=limit), key)


def _check_fields(order: TenantRequest) -> Iterator[Problem]:
    for field, text, limit in (("name", order.name, NAME_LENGTH), ("external_id", order.external_id, ID_LENGTH)):
        if not text:
            yield Problem(field, Message(_("This is required. Fill it in.")))
        elif len(text) > limit:
            yield _too_long(field, limit)
    if order.domain and not DOMAIN.fullmatch(order.domain):
        yield Problem("domain", Message(_("Write the domain alone, like bi.example.com.br, with no https:// or path.")))


def without_invisible(text: str) -> str:
    return INVISIBLE.sub("", text)


def check_values(values: list[VariableInput], expected: Sequence[TemplateVariable]) -> Iterator[Problem]:
    """Check variables, alone and against those that the template expects. No message quotes a value."""
    if len(values) > MAX_VARIABLES:
        yield Problem("variables", Message(_("A tenant takes at most %(limit)s variables here."), limit=MAX_VARIABLES))
    seen = set()
    for value in values:
        key = value.key
        if not key:
            yield Problem("variables", Message(_("This value has no key. Name it, or remove the row.")), key)
        elif len(key) > KEY_LENGTH:
            yield _too_long("variables", KEY_LENGTH, key)
        elif not KEY.match(key):
            yield Problem("variables", Message(valid_key.message), key)
        elif (key, value.agent) in seen:
            yield Problem("variables", Message(_("%(key)s appears more than once. Keep one."), key=key), key)
        seen.add((key, value.agent))
        yield from _check_text(value)
    yield from _compare_with_template(values, expected)


def check_per_agent(values: list[VariableInput], agent_ids: Collection[str]) -> Iterator[Problem]:
    """Check the per-agent values, given the ids of the tenant's own agents."""
    own = {value.key: value for value in values if not value.agent}
    for value in values:
        if value.agent and value.agent not in agent_ids:
            yield Problem("variables", Message(FOREIGN_AGENT), value.key)
        elif value.agent and (value.key not in own or own[value.key].secret != value.secret):
            message = _("A per-agent value needs a row for all agents with the same key, and the same “Secret” tick.")
            yield Problem("variables", Message(message), value.key)


def _check_text(value: VariableInput) -> Iterator[Problem]:
    key, text = value.key, value.value
    if len(text) > VALUE_LENGTH:
        yield _too_long("variables", VALUE_LENGTH, key)
    elif len(value.description) > DESCRIPTION_LENGTH:
        yield _too_long("variables", DESCRIPTION_LENGTH, key)
    elif UNSTORABLE.search(text + value.description):
        yield Problem("variables", Message(_("This holds a character that is not text. Type it again.")), key)
    elif found := INVISIBLE.search(text):
        message = _("%(key)s holds an invisible character (%(code)s), as copied text often does. Type it by hand.")
        yield Problem("variables", Message(message, key=key, code=_code_point(found)), key, askable=True)
    elif found := UNUSUAL.search(text):
        message = _("%(key)s holds an unusual space or control character (%(code)s), which will be sent as it is.")
        yield Problem("variables", Message(message, key=key, code=_code_point(found)), key, blocking=False)
    # A text of several lines, such as a private key, normally ends with a line break.
    elif text.strip() != (text.rstrip("\r\n") if "\n" in text.strip() else text):
        message = _("%(key)s begins or ends with a space, which will be sent as it is.")
        yield Problem("variables", Message(message, key=key), key, blocking=False)


def _code_point(found: re.Match[str]) -> str:
    return f"U+{ord(found[0][0]):04X}"


def _compare_with_template(values: list[VariableInput], expected: Sequence[TemplateVariable]) -> Iterator[Problem]:
    known = {variable.key: variable for variable in expected}
    given = {value.key: value.value for value in values}
    # A key that has a value of its own is not the one that was meant.
    unfilled = tuple(key for key, variable in known.items() if given.get(key, "") in ("", variable.default))
    for value in values:
        key, variable = value.key, known.get(value.key)
        if variable is None and unfilled and (meant := _closest_key(key[:KEY_LENGTH], unfilled)):
            message = _("The template does not expect %(key)s. Did you mean %(meant)s?")
            yield Problem("variables", Message(message, key=key, meant=meant), key, blocking=False)
        elif variable and variable.kind == variable.Kind.CNPJ and value.value and not cnpj.is_valid(value.value):
            message = _("%(key)s does not pass the CNPJ check digits. Look for a typo.")
            yield Problem("variables", Message(message, key=key), key, blocking=False)


# Every row of a sheet asks about the same keys.
@functools.lru_cache(maxsize=1024)
def _closest_key(key: str, candidates: tuple[str, ...]) -> str | None:
    folded = {candidate.casefold(): candidate for candidate in candidates}
    return next((folded[match] for match in difflib.get_close_matches(key.casefold(), folded, n=1, cutoff=0.8)), None)
