"""A change to a customer's record: what it asks, whether it is sound, and what it would alter. Nothing here writes."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time
from typing import Any, NamedTuple, Self

from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.utils import timezone
from django.utils.functional import cached_property
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from onboarding.models import Contact, Note, State, Template, Tenant
from onboarding.services import cnpj, dates
from onboarding.services.validation import NOT_TEXT, UNSTORABLE, Problem, too_long
from portal.core.errors import ServiceError
from portal.core.messages import Message
from portal.core.text import fold, tidy
from portal.ui.tags import moment

MAX_TAGS = MAX_CONTACTS = 20
MAX_LENGTHS = {"tags": 40, "contact_name": 150, "contact_email": 254, "contact_phone": 40, "note": 5000}
LABELS: dict[str, StrOrPromise] = {
    "cnpj": "CNPJ",
    "owner": _("owner"),
    "due": _("due date"),
    "template": _("template"),
    "tags": _("tags"),
    "contacts": _("contacts"),
    "note": _("note"),
}
CLOSED = Message("record_closed", _("This customer is closed, so its record can no longer be changed."))


class ContactInput(NamedTuple):
    name: str = ""
    email: str = ""
    phone: str = ""

    def __str__(self) -> str:
        return ", ".join(filter(None, self))


@dataclass
class RecordChange:
    """What to change, as people write it. None leaves a part as it is; "" or [] clears it."""

    cnpj: str | None = None
    # A username or an e-mail address.
    owner: str | None = None
    # Day first or ISO.
    due: str | None = None
    # The name of a catalogue entry. Only an adopted tenant takes one.
    template: str | None = None
    # `tags` and `contacts` replace all that there are.
    tags: list[str] | None = None
    add_tags: list[str] = field(default_factory=list)
    remove_tags: list[str] = field(default_factory=list)
    contacts: list[ContactInput] | None = None
    # Added, or merged into the contact who has that address or name.
    contact: ContactInput | None = None
    # Added, unless the tenant has a note with this text.
    note: str = ""

    def __bool__(self) -> bool:
        return self != UNCHANGED

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value != getattr(UNCHANGED, name)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        change = cls(**stored)
        change.contact = ContactInput(*change.contact) if change.contact else None
        change.contacts = change.contacts and [ContactInput(*each) for each in change.contacts]
        return change


UNCHANGED = RecordChange()


@dataclass
class Record:
    """A tenant's record, as it is or would be. `note` is one that is to be added."""

    cnpj: str = ""
    owner: User | None = None
    due: date | None = None
    template: Template | None = None
    tags: list[str] = field(default_factory=list)
    contacts: list[ContactInput] = field(default_factory=list)
    note: str = ""

    def text(self, part: str) -> str:
        value = getattr(self, part)
        if isinstance(value, list):
            return ("; " if part == "contacts" else ", ").join(map(str, value))
        if isinstance(value, date):
            return format_day(value)
        return cnpj.formatted(value) if part == "cnpj" else str(value or "")

    def version(self, part: str) -> str:
        """A digest of one part. A form carries those of what it showed."""
        return hashlib.sha256(ascii(getattr(self, part)).encode()).hexdigest()[:16]

    def parts_unlike(self, other: Self) -> list[str]:
        return [part for part in LABELS if getattr(self, part) != getattr(other, part)]


class Difference(NamedTuple):
    field: str
    label: str
    old: str
    new: str


def differences(old: Record, new: Record) -> list[Difference]:
    return [Difference(part, str(LABELS[part]), old.text(part), new.text(part)) for part in new.parts_unlike(old)]


def split_tags(text: str) -> list[str]:
    return [tidy(tag) for tag in re.split(r"[,;\n]", text) if tidy(tag)]


def format_day(day: date | None) -> str:
    return moment(timezone.make_aware(datetime.combine(day, time(12)))).split()[0] if day else ""


class Records:
    """Reads the records of these tenants once, so that checking each row of a sheet costs no query.

    In its methods, `tenant` is one of them, or None for a tenant that is not stored yet.
    """

    def __init__(self, tenants: Iterable[Tenant] = ()) -> None:
        ids = [tenant.pk for tenant in tenants]
        self._tags = _by_tenant(Tenant.tags.through.objects.all(), ids, "tag__name")
        self._contacts = _by_tenant(Contact.objects.all(), ids, *ContactInput._fields)
        self._notes = _by_tenant(Note.objects.all(), ids, "text")

    def current(self, tenant: Tenant | None) -> Record:
        if tenant is None:
            return Record()
        return Record(
            tenant.cnpj,
            self._people[tenant.owner_id] if tenant.owner_id else None,
            tenant.due,
            self._templates.get(tenant.template_id) if tenant.template_id else None,
            sorted((name for (name,) in self._tags[tenant.pk]), key=fold),
            [ContactInput(*row) for row in self._contacts[tenant.pk]],
        )

    def notes(self, tenant: Tenant) -> list[str]:
        return [text for (text,) in self._notes[tenant.pk]]

    def check(self, tenant: Tenant | None, change: RecordChange) -> list[Problem]:
        """The change's errors. A field is a part's name, or `contact_name`, `contact_email` or `contact_phone`."""
        return self.preview(tenant, change)[1]

    def differences(self, tenant: Tenant | None, change: RecordChange) -> list[Difference]:
        """The old and new text of each part that the change would alter."""
        return differences(self.current(tenant), self.preview(tenant, change)[0])

    def preview(self, tenant: Tenant | None, change: RecordChange) -> tuple[Record, list[Problem]]:
        """The record as it would be after the change, and what is wrong with the change."""
        old = self.current(tenant)
        new = replace(old, tags=_tags(old.tags, change), contacts=_contacts(old.contacts, change))
        note = change.note.replace("\r\n", "\n").strip()
        new.note = "" if tenant and note in self.notes(tenant) else note
        problems = list(_check_texts(new))
        readers = {"cnpj": _read_cnpj, "owner": self._read_owner, "due": dates.read, "template": self._read_template}
        for part, read in readers.items():
            # An export that is imported again may name an owner who has left. That changes nothing.
            if (text := getattr(change, part)) is None or (text and getattr(old, part) and text == old.text(part)):
                continue
            try:
                setattr(new, part, read(tidy(text)) if tidy(text) else getattr(Record(), part))
            except ServiceError as error:
                problems.append(Problem(error.message, part))
        if new.template != old.template and not (tenant and tenant.adopted):
            fixed = _("Only an adopted tenant's template can be recorded. For any other, use “Apply a template”.")
            problems.append(Problem(Message("template_not_recordable", fixed), "template"))
        if tenant and tenant.state == State.CLOSED and (parts := new.parts_unlike(old)):
            problems = [Problem(CLOSED, parts[0])]
        return new, problems

    @cached_property
    def _people(self) -> dict[int, User]:
        return User.objects.in_bulk()

    @cached_property
    def _people_by_name(self) -> dict[str, list[User]]:
        """Everyone by username and by address, in any case."""
        named = defaultdict(list)
        for person in self._people.values():
            for name in {person.username.casefold(), person.email.casefold()}:
                named[name].append(person)
        return named

    @cached_property
    def _templates(self) -> dict[int, Template]:
        return Template.objects.in_bulk()

    def _read_owner(self, name: str) -> User:
        if not (named := self._people_by_name.get(name.casefold())):
            raise ServiceError("owner_unknown", _("No active person has this username or address. Check it in People."))
        if not (active := [person for person in named if person.is_active]):
            raise ServiceError("owner_inactive", _("This person is deactivated. Name someone who is active."))
        # People may share an address, and an older version allowed both `Ana` and `ana`.
        first, *others = [person for person in active if person.username == name] or active
        if others:
            raise ServiceError("owner_ambiguous", _("Several people have this address. Write the owner's username."))
        return first

    def _read_template(self, name: str) -> Template:
        folded = fold(name)
        if found := next((each for each in self._templates.values() if each.search_text == folded), None):
            return found
        raise ServiceError("template_not_listed", _("The catalogue has no template of this name. Add it there first."))


def _by_tenant(rows: Any, ids: list[int], *columns: str) -> dict[int, list[tuple[str, ...]]]:
    found = defaultdict(list)
    for tenant_id, *values in rows.filter(tenant__in=ids).values_list("tenant", *columns):
        found[tenant_id].append(tuple(values))
    return found


def _read_cnpj(text: str) -> str:
    if not cnpj.SHAPE.fullmatch(cnpj.compact(text)):
        raise ServiceError(
            "cnpj_shape", _("A CNPJ has 14 characters, like 12.345.678/0001-95. Check that no leading zero is missing.")
        )
    if not cnpj.is_valid(text):
        raise ServiceError("cnpj_digits", _("This CNPJ does not pass its check digits. Look for a typo."))
    return cnpj.compact(text)


def _tags(old: list[str], change: RecordChange) -> list[str]:
    wanted = split_tags(",".join([*(old if change.tags is None else change.tags), *change.add_tags]))
    spelling = {fold(tag): tag for tag in reversed(old + wanted)}
    return [spelling[key] for key in sorted(set(map(fold, wanted)) - set(map(fold, change.remove_tags)))]


def _contacts(old: list[ContactInput], change: RecordChange) -> list[ContactInput]:
    listed = old if change.contacts is None else [ContactInput(*map(tidy, each)) for each in change.contacts]
    contacts = list(dict.fromkeys(filter(any, listed)))
    if not any(given := ContactInput(*map(tidy, change.contact or ()))):
        return contacts
    if (known := _same_person(given, contacts)) is None:
        return [*contacts, given]
    merged = ContactInput(*(new or kept for new, kept in zip(given, known, strict=True)))
    return [merged if each == known else each for each in contacts]


def _same_person(given: ContactInput, contacts: list[ContactInput]) -> ContactInput | None:
    """The contact with this address; or else with this name or phone, unless its address or name is another's."""
    parts = ("email", "name", "phone")
    for place, part in enumerate(parts):
        for known in contacts:
            same = getattr(given, part) and fold(getattr(given, part)) == fold(getattr(known, part))
            if same and not any(getattr(given, surer) and getattr(known, surer) for surer in parts[:place]):
                return known
    return None


def _check_texts(record: Record) -> Iterator[Problem]:
    texts = [("note", record.note), *(("tags", tag) for tag in record.tags)]
    texts += [(f"contact_{part}", text) for each in record.contacts for part, text in each._asdict().items()]
    for part, text in texts:
        if len(text) > MAX_LENGTHS[part]:
            yield Problem(too_long(MAX_LENGTHS[part]), part)
        elif UNSTORABLE.search(text):
            yield Problem(NOT_TEXT, part)
        elif part == "contact_email" and text:
            try:
                validate_email(text)
            except ValidationError:
                yield Problem(Message("bad_email", _("Write one e-mail address, like name@example.com.br.")), part)
    for part, count, limit in (("tags", record.tags, MAX_TAGS), ("contact_name", record.contacts, MAX_CONTACTS)):
        if len(count) > limit:
            yield Problem(Message("record_full", _("A record takes at most %(limit)s of these."), limit=limit), part)
