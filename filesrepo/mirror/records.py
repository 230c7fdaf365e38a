"""Copies what the platform said about files into the mirror, and keeps each tenant's totals."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.db import transaction
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from filesrepo.mirror import tombstones
from filesrepo.models import File, Link, TenantFileStats, Tombstone
from onboarding.models import State, Tenant
from portal.core.db import letting_others_write
from portal.core.errors import ServiceError
from portal.core.messages import Message
from portal.core.prepared import prepared
from portal.core.text import fold
from portal.horusbi import files as files_api

# Our name of each field -> the platform's.
COPIED = {
    "name": "file_name",
    "size": "file_size",
    "mime": "mime",
    "origin": "origin",
    "public": "public",
    "created_at": "criado_em",
    "url": "url",
    "uploader": "uploader",
}
MAY_BE_NULL = ("mime", "uploader")
STATS_FIELDS = ["file_count", "public_count", "size", "changed_at"]
# Seconds to wait for the platform while a person waits for us.
PAGE_TIMEOUT = 8
GONE = Message("file_gone", _("The platform no longer has this file, so it was removed from the list."))
CHANGED_SINCE_SELECTED = Message(
    "file_changed_since_selected", _("It changed after it was selected, so it was left as it is. Look at it again.")
)


class FileChangedError(ServiceError):
    """The file is no longer what the person was shown."""


_stored_stats = prepared(lambda pk: TenantFileStats.objects.filter(pk=pk))


def stats_of(tenant: Tenant) -> TenantFileStats:
    stats: TenantFileStats = (_stored_stats(tenant.pk) or TenantFileStats.objects.get_or_create(tenant_id=tenant.pk))[0]
    stats.tenant = tenant
    return stats


def lock(tenant: Tenant) -> TenantFileStats:
    return TenantFileStats.objects.select_for_update().get_or_create(tenant_id=tenant.pk)[0]


def is_at_or_after(stamp: datetime, moment: datetime) -> bool:
    """Whether something was stamped at `moment` or later. A stamp in the future predates a step back of the clock."""
    return moment <= stamp <= timezone.now()


def _values(remote: files_api.File) -> dict[str, Any]:
    """The fields to store. One that cannot be read keeps its old value, but a file is never assumed to be private."""
    values: dict[str, Any] = {"public": True, "unreadable": []}
    for column, name in COPIED.items():
        if (value := getattr(remote, name)) is not None:
            values[column] = value
        elif column in MAY_BE_NULL and name not in remote.unreadable:
            values[column] = ""
        else:
            values["unreadable"].append(column)
    return values


_stored_files = prepared(lambda tenant, file_id: File.objects.filter(tenant=tenant, platform_id=file_id))


def row_of(tenant: Tenant, file_id: str) -> File | None:
    return next(iter(_stored_files(tenant.pk, file_id)), None)


def _count(stats: TenantFileStats, file: File, sign: int) -> None:
    stats.file_count += sign
    stats.public_count += sign * file.public
    stats.size += sign * file.size


@dataclass
class Answer:
    """What the platform said about some of a tenant's files, when asked at `as_of`."""

    tenant_id: int
    files: dict[str, files_api.File]
    as_of: datetime
    # It is the tenant's whole listing.
    whole: bool = False
    # Once stored: the ids that were new to us, and whether the mirror may hold files that it leaves out.
    new: set[str] = field(default_factory=set)
    leaves_out: bool = True


def _about(answers: Iterable[Answer]) -> Q:
    return Q(*(Q(tenant=each.tenant_id, platform_id__in=each.files) for each in answers), _connector=Q.OR)


def update_from_listings(pages: list[Answer]) -> None:
    """Store pages of different tenants' listings in a few queries. Only what has changed is written."""
    wanted = Q(tenant__in=[page.tenant_id for page in pages if page.whole]) | _about(p for p in pages if not p.whole)
    known: dict[int, dict[str, Any]] = defaultdict(dict)
    for row in File.objects.filter(wanted).values("tenant", "platform_id", "unreadable", *COPIED):
        known[row["tenant"]][row["platform_id"]] = row.items()
    changes = []
    for page in pages:
        rows = known[page.tenant_id]
        page.new = page.files.keys() - rows.keys()
        page.leaves_out = not (page.whole and rows.keys() <= page.files.keys())
        files = {id: each for id, each in page.files.items() if id in page.new or not _values(each).items() <= rows[id]}
        if files:
            changes.append(Answer(page.tenant_id, files, page.as_of))
    if changes:
        with letting_others_write():
            _write(changes)


def record(tenant: Tenant, read: Iterable[files_api.File], **local: Any) -> dict[str, File]:
    """Mirror files that the portal has just uploaded. Returns their rows by id, less those deleted since."""
    rows = _write([Answer(tenant.pk, {remote.id: remote for remote in read}, timezone.now())], **local)
    return {row.platform_id: row for row in rows}


@transaction.atomic(savepoint=False)
def _write(answers: list[Answer], **local: Any) -> list[File]:
    # Built before the locks are taken, for which every upload of these tenants waits.
    about, ids = _about(answers), sorted(answer.tenant_id for answer in answers)
    mirrored, deleted = File.objects.filter(about), Tombstone.objects.filter(about).order_by("pk")
    stats = {each.pk: each for each in TenantFileStats.objects.select_for_update().filter(pk__in=ids).order_by("pk")}
    # A listing that began before the customer was closed must bring back neither its files nor its totals.
    closed = set() if local else set(Tenant.objects.filter(pk__in=ids, state=State.CLOSED).values_list("pk", flat=True))
    stats |= {pk: lock(Tenant(pk=pk)) for pk in ids if pk not in stats and pk not in closed}
    rows, found_tombstones = {(row.tenant_id, row.platform_id): row for row in mirrored}, list(deleted)
    gone_at = {(each.tenant_id, each.platform_id): each.at for each in found_tombstones}
    added, changed = [], []
    for answer in answers:
        for file_id, remote in answer.files.items():
            key, as_of = (answer.tenant_id, file_id), answer.as_of
            values = _values(remote) | {"as_of": as_of, **local}
            if (row := rows.get(key)) is None:
                gone = key in gone_at and (local or is_at_or_after(gone_at[key], as_of))
                if not gone and answer.tenant_id not in closed:
                    guesses = {"name": remote.likely_name or file_id, "size": 0, "created_at": as_of}
                    added.append(_derive(File(tenant_id=answer.tenant_id, platform_id=file_id, **guesses | values)))
            elif local or row.as_of == as_of or not is_at_or_after(row.as_of, as_of):
                _update(row, values, stats[row.tenant_id])
                changed.append(row)
    for row in File.objects.bulk_create(added):
        _count(stats[row.tenant_id], row, 1)
        # What the first listing finds is new only to us.
        if local or stats[row.tenant_id].refreshed_at:
            stats[row.tenant_id].changed_at = row.as_of
    tombstones.restore(added, found_tombstones)
    for each in stats.values():
        each.save(update_fields=STATS_FIELDS)
    return added + changed


def _update(row: File, values: dict[str, Any], stats: TenantFileStats) -> None:
    if any(getattr(row, name) != value for name, value in values.items() if name != "as_of"):
        stats.changed_at = values["as_of"]
    size_was_known = row.size or "size" not in row.unreadable
    if size_was_known and row.size != values.get("size", row.size):
        # Someone else has replaced the content.
        values = {"uploaded_by": "", "replaced_at": values["as_of"]} | values
    _count(stats, row, -1)
    vars(row).update(values)
    _derive(row).save(update_fields=[*values, "search_text", "modified_at"])
    _count(stats, row, 1)


def _derive(row: File) -> File:
    row.search_text, row.modified_at = fold(row.name)[: files_api.MAX_NAME_LENGTH], row.replaced_at or row.created_at
    return row


def note_link(link: Link) -> None:
    """Record that a signed link was made, which changes its file's version."""
    File.objects.filter(pk=link.file_id).update(linked_at=link.issued_at)


@transaction.atomic(savepoint=False)
def forget(tenant: Tenant, file_id: str) -> None:
    """Remove a file that the platform itself says is gone, with its links."""
    stats = lock(tenant)
    row = row_of(tenant, file_id)
    tombstones.create(tenant, file_id, row)
    if row:
        _count(stats, row, -1)
        row.delete()
        stats.changed_at = timezone.now()
    stats.save(update_fields=STATS_FIELDS)


def reread(files: files_api.Files, tenant: Tenant, file_id: str) -> files_api.File | None:
    """Ask the platform about one file, and mirror its answer."""
    began = timezone.now()
    remote = files.get(file_id)
    update_one(tenant, file_id, remote, began)
    return remote


def update_one(tenant: Tenant, file_id: str, remote: files_api.File | None, as_of: datetime) -> None:
    """Store the platform's answer about one file. None means that it is gone."""
    if remote:
        _write([Answer(tenant.pk, {file_id: remote}, as_of)])
    else:
        forget(tenant, file_id)


def reread_row(files: files_api.Files, tenant: Tenant, file_id: str) -> File | None:
    """`reread`, but returns the mirror's row."""
    return row_of(tenant, file_id) if reread(files, tenant, file_id) else None


def has_changed(file: File, version: str) -> bool:
    """Whether a file that has just been reread differs from what a person was shown. It raises if nobody can tell.

    A request stored with no version is for any version of its file.
    """
    if version in ("", file.version):
        return False
    if file.unreadable_essentials:
        raise files_api.UnreadableAnswer(f"unexpected shape: File {COPIED[file.unreadable_essentials[0]]}")
    return True
