"""Writes customers' records. Contacts and notes are personal data, so audit events say only that they changed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from django.db import connection, transaction
from django.utils.translation import gettext_lazy as _

from onboarding.models import Contact, Note, State, Tag, Template, Tenant
from onboarding.services import mail, tenant_search
from onboarding.services.locks import lock_tenant
from onboarding.services.permissions import CHANGE_RECORD
from onboarding.services.record_changes import CLOSED, MAX_LENGTHS, Record, RecordChange, Records
from onboarding.services.validation import InvalidInputError, Problem, name_error, require_valid
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.audit.models import Event
from portal.core.errors import ServiceError
from portal.core.messages import Message
from portal.core.text import fold

SECRETS = ("token", "conflicting_tenant", "asked_values")
# A tenant, its new record, and the parts of it that differ.
Changed = tuple[Tenant, Record, list[str]]


class OvertakenError(InvalidInputError):
    """Someone else has changed the same parts. With these `versions` as shown, the change goes through."""

    def __init__(self, problems: list[Problem], versions: dict[str, str]) -> None:
        super().__init__(problems)
        self.versions = versions


def change_record(tenant: Tenant, change: RecordChange, actor: trail.Actor) -> bool:
    """Change a tenant's record, and say whether anything differed. The `tenant` object is not refreshed."""
    actor.require(CHANGE_RECORD)
    return bool(write_records([(tenant.pk, change)], actor))


def edit_record(tenant: Tenant, change: RecordChange, shown: dict[str, str], actor: trail.Actor) -> None:
    """Save a form that holds the whole record. `shown` has the `Record.version` of each part as the form showed it.

    A part that the person left alone keeps whatever it is now. One that someone else changed too is refused.
    """
    actor.require(CHANGE_RECORD)
    with transaction.atomic():
        tenant = _lock_open(tenant)
        records = Records([tenant])
        now, (new, problems) = records.current(tenant), records.preview(tenant, change)
        require_valid(problems)
        untouched: dict[str, Any] = {part: None for part in shown if new.version(part) == shown[part]}
        for part in new.parts_unlike(now):
            if part not in untouched and now.version(part) != shown.get(part):
                text = _("Someone changed this to “%(value)s” after you opened the form. Save again to replace that.")
                problems.append(Problem(Message("record_overtaken", text, value=now.text(part) or "—"), part))
        if problems:
            raise OvertakenError(problems, {problem.field: now.version(problem.field) for problem in problems})
        write_records([(tenant.pk, replace(change, **untouched))], actor)


def add_note(tenant: Tenant, text: str, actor: trail.Actor) -> None:
    """Add a note, even if an earlier one says the same."""
    actor.require(CHANGE_RECORD)
    text = text.replace("\r\n", "\n").strip()
    if error := name_error(text, MAX_LENGTHS["note"]):
        raise InvalidInputError([Problem(error, "note")])
    with transaction.atomic():
        _lock_open(tenant).notes.create(author=actor.user, text=text)
        trail.record(actor, AuditAction.TENANT_NOTE_ADDED, tenant=tenant)


def delete_note(note: Note, actor: trail.Actor) -> None:
    actor.require(CHANGE_RECORD)
    with transaction.atomic():
        if _lock_open(note.tenant).notes.filter(pk=note.pk).delete()[0]:
            trail.record(actor, AuditAction.TENANT_NOTE_DELETED, tenant=note.tenant)


def _lock_open(tenant: Tenant) -> Tenant:
    """Lock a tenant, so that nothing personal is added to one that is being closed."""
    tenant = Tenant.objects.select_for_update().get(pk=tenant.pk)
    if tenant.state == State.CLOSED:
        raise ServiceError.because(CLOSED)
    return tenant


def write_records(changes: Sequence[tuple[int, RecordChange]], actor: trail.Actor) -> int:
    """Change the records of tenants, each given once by its id, and return how many differed. It is all or none.

    The caller has checked a permission, such as the one to request these tenants.
    Only a template moves `updated_at`, so that a new tag does not void a confirmation that someone is reading.
    """
    if not (asked := {pk: change for pk, change in changes if change}):
        return 0
    with transaction.atomic():
        tenants = list(Tenant.objects.filter(pk__in=asked).select_for_update().defer(*SECRETS).order_by("pk"))
        records, changed = Records(tenants), []
        for tenant in tenants:
            new, problems = records.preview(tenant, asked[tenant.pk])
            require_valid(problems)
            if parts := new.parts_unlike(records.current(tenant)):
                changed.append((tenant, new, parts))
        _write_columns(changed)
        for tenant, new, parts in changed:
            if "template" in parts:
                _write_template(tenant, new.template)
        Tenant.tags.through.objects.filter(tenant__in=_with_part(changed, "tags")).delete()
        Contact.objects.filter(tenant__in=_with_part(changed, "contacts")).delete()
        insert_related(changed, actor)
    return len(changed)


def fill_columns(changed: Changed, languages: Mapping[int | None, str]) -> None:
    """Set the parts that are columns of the tenant, without saving it. `languages` is `mail.languages()`."""
    tenant, new, parts = changed
    tenant.cnpj, tenant.due, tenant.owner = new.cnpj, new.due, new.owner
    tenant.record_search_text = tenant_search.record_search_text(new.tags, new.contacts)
    tenant.search_text = tenant_search.search_text(tenant)
    if "owner" in parts and new.owner:
        tenant.mail_language = languages[new.owner.pk]


def insert_related(changed: list[Changed], actor: trail.Actor) -> None:
    """Insert the tags, contacts, notes and audit events of records whose columns are saved."""
    _insert_tags({pk: new.tags for pk, new in _with_part(changed, "tags").items()})
    contacts = _with_part(changed, "contacts")
    Contact.objects.bulk_create(
        Contact(tenant_id=pk, **each._asdict()) for pk, new in contacts.items() for each in new.contacts
    )
    notes = _with_part(changed, "note")
    Note.objects.bulk_create(Note(tenant_id=pk, author=actor.user, text=new.note) for pk, new in notes.items())
    trail.record_many([event for each in changed for event in _events(each, actor)])


def _with_part(changed: list[Changed], part: str) -> dict[int, Record]:
    return {tenant.pk: new for tenant, new, parts in changed if part in parts}


def _write_columns(changed: list[Changed]) -> None:
    """Write what `fill_columns` alters, with one statement for each column."""
    columns: dict[str, list[tuple[Any, int]]] = defaultdict(list)
    languages = mail.languages() if _with_part(changed, "owner") else {}
    for tenant, new, parts in changed:
        before = vars(tenant).copy()
        fill_columns((tenant, new, parts), languages)
        for column, value in vars(tenant).items():
            if value != before[column]:
                columns[column].append((value, tenant.pk))
    # `bulk_update` would hold the locks for seconds while it builds its CASE expressions.
    with connection.cursor() as cursor:
        for column, rows in columns.items():
            cursor.executemany(f"UPDATE {Tenant._meta.db_table} SET {column} = %s WHERE id = %s", rows)


def _write_template(tenant: Tenant, entry: Template | None) -> None:
    """The template says which variables are required, so this goes through the lock that works that out."""
    with lock_tenant(tenant.pk) as tenant:
        tenant.template, tenant.missing_required = entry, []
        tenant.platform_template = entry.platform_template if entry else ""
        tenant.platform_group = entry.platform_group if entry else ""


def _insert_tags(tags: dict[int, list[str]]) -> None:
    keys = {name: fold(name) for name in dict.fromkeys(name for each in tags.values() for name in each)}
    new = [Tag(name=name, search_text=keys[name]) for name in sorted(keys, key=keys.__getitem__)]
    Tag.objects.bulk_create(new, ignore_conflicts=True)
    ids = dict(Tag.objects.filter(search_text__in=keys.values()).values_list("search_text", "pk"))
    links = Tenant.tags.through
    links.objects.bulk_create(links(tenant_id=pk, tag_id=ids[keys[name]]) for pk in tags for name in tags[pk])


def _events(changed: Changed, actor: trail.Actor) -> list[Event]:
    tenant, new, parts = changed
    detail: dict[str, Any] = {part: new.text(part) for part in parts if part not in ("due", "contacts", "note")}
    if "due" in parts:
        detail["due"] = new.due.isoformat() if new.due else ""
    if "contacts" in parts:
        detail["contacts"] = len(new.contacts)
    events = [trail.event(actor, AuditAction.TENANT_RECORD_CHANGED, tenant=tenant, **detail)] if detail else []
    return [*events, trail.event(actor, AuditAction.TENANT_NOTE_ADDED, tenant=tenant)] if new.note else events
