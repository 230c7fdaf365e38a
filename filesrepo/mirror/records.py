"""Copies what the platform said about files into the mirror, and keeps each tenant's totals."""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from filesrepo.mirror import tombstones
from filesrepo.models import File, Link, Shelf
from onboarding.models import Tenant
from portal.core.text import fold
from portal.horusbi import files as remote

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
TOTALS = ["file_count", "public_count", "size"]


def shelf_of(tenant: Tenant) -> Shelf:
    shelf = Shelf.objects.get_or_create(tenant_id=tenant.pk)[0]
    shelf.tenant = tenant
    return shelf


def lock(tenant: Tenant) -> Shelf:
    return Shelf.objects.select_for_update().get_or_create(tenant_id=tenant.pk)[0]


def is_since(stamp: datetime, moment: datetime) -> bool:
    """Whether something was stamped at `moment` or later. A stamp in the future predates a step back of the clock."""
    return moment <= stamp <= timezone.now()


def _values(theirs: remote.File) -> dict[str, Any]:
    """The fields to store. One that cannot be read keeps its old value, but a file is never assumed to be private."""
    values: dict[str, Any] = {"public": True, "unreadable": []}
    for ours, name in COPIED.items():
        if (value := getattr(theirs, name)) is not None:
            values[ours] = value
        elif ours in MAY_BE_NULL and name not in theirs.unreadable:
            values[ours] = ""
        else:
            values["unreadable"].append(ours)
    return values


def _rows(tenant: Tenant, ids: Collection[str]) -> QuerySet[File]:
    return File.objects.filter(tenant=tenant, platform_id__in=ids)


def _count(shelf: Shelf, file: File, sign: int) -> None:
    shelf.file_count += sign
    shelf.public_count += sign * file.public
    shelf.size += sign * file.size


def absorb(tenant: Tenant, listed: list[remote.File], as_of: datetime) -> set[str]:
    """Take in a page of a listing that began at `as_of`, and return the ids that were new to us."""
    rows = _rows(tenant, [theirs.id for theirs in listed]).values("platform_id", "unreadable", *COPIED)
    known = {row["platform_id"]: row.items() for row in rows}
    news = {each.id: each for each in listed if each.id not in known or not _values(each).items() <= known[each.id]}
    if news:
        _write(tenant, news, as_of)
    return news.keys() - known.keys()


def record(tenant: Tenant, read: Iterable[remote.File], **ours: Any) -> dict[str, File]:
    """Take in files that the portal has just stored. Returns their rows by id, less those deleted since."""
    rows = _write(tenant, {theirs.id: theirs for theirs in read}, timezone.now(), **ours)
    return {row.platform_id: row for row in rows}


@transaction.atomic(savepoint=False)
def _write(tenant: Tenant, news: dict[str, remote.File], as_of: datetime, **ours: Any) -> list[File]:
    # Built before the lock is taken, for which every upload of this tenant waits.
    mirrored, buried = _rows(tenant, news), tombstones.of(tenant, news)
    shelf = lock(tenant)
    rows, stones = {row.platform_id: row for row in mirrored}, list(buried)
    gone = {stone.platform_id for stone in stones if ours or is_since(stone.at, as_of)}
    added, changed = [], []
    for file_id, theirs in news.items():
        values = _values(theirs) | {"as_of": as_of, **ours}
        if (row := rows.get(file_id)) is None:
            if file_id not in gone:
                guesses = {"name": theirs.likely_name or file_id, "size": 0, "created_at": as_of}
                added.append(_derive(File(tenant_id=tenant.pk, platform_id=file_id, **guesses | values)))
        elif ours or row.as_of == as_of or not is_since(row.as_of, as_of):
            size_was_known = row.size or "size" not in row.unreadable
            if size_was_known and row.size != values.get("size", row.size):
                # Someone else has replaced the content.
                values = {"uploaded_by": "", "replaced_at": as_of} | values
            _count(shelf, row, -1)
            vars(row).update(values)
            _derive(row).save(update_fields=[*values, "search_text", "modified_at"])
            changed.append(row)
    for row in File.objects.bulk_create(added) + changed:
        _count(shelf, row, 1)
    tombstones.restore(added, stones)
    shelf.save(update_fields=TOTALS)
    return added + changed


def _derive(row: File) -> File:
    row.search_text, row.modified_at = fold(row.name)[: remote.MAX_NAME_LENGTH], row.replaced_at or row.created_at
    return row


def note_link(link: Link) -> None:
    """Record that a signed link was made, which changes its file's version."""
    File.objects.filter(pk=link.file_id).update(linked_at=link.issued_at)


@transaction.atomic(savepoint=False)
def forget(tenant: Tenant, file_id: str) -> None:
    """Remove a file that the platform itself says is gone, with its links."""
    shelf = lock(tenant)
    row = _rows(tenant, [file_id]).first()
    tombstones.bury(tenant, file_id, row)
    if row:
        _count(shelf, row, -1)
        row.delete()
    shelf.save(update_fields=TOTALS)


def reread(files: remote.Files, tenant: Tenant, file_id: str) -> remote.File | None:
    """Ask the platform about one file, and mirror its answer."""
    began = timezone.now()
    if theirs := files.get(file_id):
        _write(tenant, {file_id: theirs}, began)
    else:
        forget(tenant, file_id)
    return theirs


def reread_row(files: remote.Files, tenant: Tenant, file_id: str) -> File | None:
    """`reread`, but returns the mirror's row."""
    return _rows(tenant, [file_id]).first() if reread(files, tenant, file_id) else None


def has_changed(file: File, version: str) -> bool:
    """Whether a file that has just been reread differs from what a person was shown. It raises if nobody can tell.

    A request stored with no version is for any version of its file.
    """
    if version in ("", file.version):
        return False
    if file.doubts:
        raise remote.UnreadableAnswer(f"unexpected shape: File {COPIED[file.doubts[0]]}")
    return True
