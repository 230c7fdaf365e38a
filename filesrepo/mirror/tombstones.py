"""What is kept of a file after the platform has said that it is gone.

It says the same to another tenant's token. Once a wrong token is corrected the file is listed again, and gets back
what only the portal knew: who sent it, and its live links.
"""

from datetime import timedelta
from typing import Any

from django.db.models import Model
from django.utils import timezone

from filesrepo.models import File, Link, Tombstone, Upload
from onboarding.models import Tenant
from portal.horusbi.files import MAX_LINK_SECONDS

FILE_FIELDS = ("uploaded_by", "replaced_at", "linked_at")
LINK_FIELDS = ("id", "url", "for_download", "note", "issued_by", "issued_at", "expires_at")


def create(tenant: Tenant, file_id: str, file: File | None) -> None:
    kept = file and {
        "file": _as_json(file, FILE_FIELDS),
        "links": [_as_json(link, LINK_FIELDS) for link in file.links.live()],
        "uploads": list(Upload.objects.filter(file=file).values_list("pk", flat=True)),
    }
    Tombstone.objects.create(tenant=tenant, platform_id=file_id, kept=kept)


def _as_json(row: Model, fields: tuple[str, ...]) -> dict[str, Any]:
    values = {name: getattr(row, name) for name in fields}
    return {name: value.isoformat() if hasattr(value, "isoformat") else value for name, value in values.items()}


def restore(files: list[File], found_tombstones: list[Tombstone]) -> None:
    """Give files that have just been added to the mirror what their tombstones kept, and remove those."""
    by_id = {(file.tenant_id, file.platform_id): file for file in files}
    for tombstone in found_tombstones:
        if (file := by_id.get((tombstone.tenant_id, tombstone.platform_id))) is None:
            continue
        if kept := tombstone.kept:
            modified_at = kept["file"]["replaced_at"] or file.created_at
            File.objects.filter(pk=file.pk).update(**kept["file"], modified_at=modified_at)
            Link.objects.bulk_create(Link(file=file, tenant_id=file.tenant_id, **link) for link in kept["links"])
            Upload.objects.filter(pk__in=kept["uploads"]).update(file=file)
        tombstone.delete()


def clean_up() -> None:
    """Remove those that can hold no live link any more."""
    Tombstone.objects.filter(at__lt=timezone.now() - timedelta(seconds=MAX_LINK_SECONDS)).delete()
