"""Copies what the platform said about files into the mirror, and keeps each tenant's totals."""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from filesrepo.models import File, Shelf, Tombstone
from onboarding.models import Tenant
from portal.core.text import fold
from portal.horusbi import files as remote

COPIED = ("name", "size", "mime", "origin", "public", "created_at", "url", "uploader")
TOTALS = ["file_count", "public_count", "size"]
# PostgreSQL cannot index much more.
LONGEST_TEXT = 600


def shelf_of(tenant: Tenant) -> Shelf:
    shelf = Shelf.objects.get_or_create(tenant_id=tenant.pk)[0]
    shelf.tenant = tenant
    return shelf


def lock(tenant: Tenant) -> Shelf:
    return Shelf.objects.select_for_update().get_or_create(tenant_id=tenant.pk)[0]


def _values(theirs: remote.File) -> tuple[Any, ...]:
    texts = (theirs.file_name[:LONGEST_TEXT], theirs.mime, theirs.origin[:20], theirs.url, theirs.uploader)
    name, mime, origin, url, uploader = ((text or "").replace("\0", "") for text in texts)
    return name, theirs.file_size or 0, mime, origin, theirs.public, theirs.criado_em, url, uploader


def _rows(tenant: Tenant, ids: Collection[str]) -> QuerySet[File]:
    return File.objects.filter(tenant=tenant, platform_id__in=ids)


def _count(shelf: Shelf, file: File, sign: int) -> None:
    shelf.file_count += sign
    shelf.public_count += sign * file.public
    shelf.size += sign * file.size


def absorb(tenant: Tenant, listed: list[remote.File], as_of: datetime) -> set[str]:
    """Take in a page of a listing that began at `as_of`, and return the ids that were new to us."""
    known = {row[0]: row[1:] for row in _rows(tenant, [f.id for f in listed]).values_list("platform_id", *COPIED)}
    if news := {theirs.id: theirs for theirs in listed if known.get(theirs.id) != _values(theirs)}:
        _write(tenant, news, as_of)
    return news.keys() - known.keys()


def record(tenant: Tenant, read: Iterable[remote.File], **ours: Any) -> dict[str, File]:
    """Take in files as just read. Returns their rows by id, less those that have been deleted since."""
    rows = _write(tenant, {theirs.id: theirs for theirs in read}, timezone.now(), **ours)
    return {row.platform_id: row for row in rows}


@transaction.atomic(savepoint=False)
def _write(tenant: Tenant, news: dict[str, remote.File], as_of: datetime, **ours: Any) -> list[File]:
    # Built before the lock is taken, for which every upload of this tenant waits.
    mirrored = _rows(tenant, news)
    buried = Tombstone.objects.filter(tenant=tenant, platform_id__in=news).values_list("platform_id", flat=True)
    shelf = lock(tenant)
    rows, gone = {row.platform_id: row for row in mirrored}, set(buried)
    added, changed = [], []
    for file_id, theirs in news.items():
        values = dict(zip(COPIED, _values(theirs), strict=True))
        values |= {"search_text": fold(values["name"])[:LONGEST_TEXT], "as_of": as_of, **ours}
        if (row := rows.get(file_id)) is None:
            if file_id not in gone:
                added.append(File(tenant_id=tenant.pk, platform_id=file_id, **values))
        elif row.as_of <= as_of or ours:
            if row.size != values["size"]:
                # Someone else has replaced the content.
                values.setdefault("uploaded_by", "")
            _count(shelf, row, -1)
            vars(row).update(values)
            row.save(update_fields=values)
            changed.append(row)
    for row in File.objects.bulk_create(added) + changed:
        _count(shelf, row, 1)
    shelf.save(update_fields=TOTALS)
    return added + changed


@transaction.atomic(savepoint=False)
def forget(tenant: Tenant, file_id: str) -> None:
    """Only for a file that the platform itself says is gone. Its links end with it."""
    shelf = lock(tenant)
    Tombstone.objects.create(tenant=tenant, platform_id=file_id)
    for row in _rows(tenant, [file_id]):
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
