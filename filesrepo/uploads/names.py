"""What a file may be called, and who else has that name."""

import itertools
import mimetypes
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime

from django.db.models import Count
from django.utils.translation import gettext_lazy as _

from filesrepo.models import UNDER_WAY, File, Link, Origin, TenantFileStats, Upload
from onboarding.models import Tenant
from portal.core.errors import ServiceError
from portal.core.messages import Message
from portal.horusbi.files import MAX_REPLACEMENT_BYTES

MAX_LENGTH = 255
UNUSABLE = re.compile("[/\x00-\x1f\x7f\ud800-\udfff]")
MIME = re.compile(r"[\w.+-]{1,100}/[\w.+-]{1,150}", re.ASCII)
EXTENSION = re.compile(r"(?<=.)(\.tar)?\.\w{1,12}$")
UPLOAD_UNDER_WAY = Message(
    "upload_under_way", _("Another upload with this name is under way. Wait for it, cancel it, or keep both.")
)


def clean(typed: str) -> str:
    name = unicodedata.normalize("NFC", typed)
    if not name.strip() or name in (".", "..") or UNUSABLE.search(name):
        raise ServiceError(
            "file_name_invalid",
            _("A file's name cannot be blank, or hold a slash or a control character. Rename the file."),
        )
    if len(name) > MAX_LENGTH:
        raise ServiceError(
            "file_name_too_long", _("A file's name can have at most %(most)s characters. Shorten it."), most=MAX_LENGTH
        )
    return name


def mime_of(name: str, declared: str) -> str:
    guessed, compression = mimetypes.guess_type(f"file{extension(name)}")
    return declared if MIME.fullmatch(declared) else (not compression and guessed) or "application/octet-stream"


def extension(name: str) -> str:
    return found[0] if (found := EXTENSION.search(name)) else ""


def numbered(name: str, number: int) -> str:
    ending = f" ({number}){extension(name)}"
    return name.removesuffix(extension(name))[: MAX_LENGTH - len(ending)] + ending


@dataclass
class NameConflict:
    """The files that have a name, and the upload that is about to."""

    files: list[File] = field(default_factory=list)
    upload: Upload | None = None
    live_links: int = 0
    # The platform lists a file of this name, but its record cannot be read.
    unreadable: bool = False

    def __bool__(self) -> bool:
        return bool(self.files or self.upload or self.unreadable)

    def target(self, size: int, version: str | None) -> File | None:
        """The file that content of this size may replace. It must have this `version`, unless that is None."""
        possible = self.files and not self.obstacle(size) and version in (None, self.files[0].version)
        return self.files[0] if possible else None

    def obstacle(self, size: int) -> Message | None:
        """Why content of this size cannot replace the conflict."""
        if self.upload:
            return UPLOAD_UNDER_WAY
        if any(file.deleter for file in self.files):
            return Message(
                "file_being_deleted",
                _("The file with this name is being deleted. Wait until it has gone, or keep both."),
            )
        if self.unreadable or any("name" in file.unreadable for file in self.files):
            return Message(
                "file_unreadable",
                _("The platform lists a file with this name, but its record cannot be read. Keep both."),
            )
        if len(self.files) > 1:
            return Message(
                "file_name_shared",
                _("Several files have this name, so the platform might replace the wrong one. Keep both."),
            )
        if size > MAX_REPLACEMENT_BYTES:
            return Message(
                "replacement_too_large",
                _("The platform replaces files only up to 1 GB. Keep both, then delete the old one."),
            )
        return None

    def warnings(self) -> list[Message]:
        """What a person must be told before replacing."""
        found = []
        if any("public" in file.unreadable for file in self.files):
            found.append(Message("file_may_be_public", _("The platform does not say whether it is public. It may be.")))
        elif any(file.public for file in self.files):
            found.append(
                Message("file_is_public", _("It is public: anyone with its address will get the new content."))
            )
        if self.live_links:
            found.append(
                Message(
                    "file_has_links",
                    _("It has live links (%(count)s): whoever holds one will get the new content."),
                    count=self.live_links,
                )
            )
        if any(file.origin in (Origin.ETL, Origin.DW) for file in self.files):
            found.append(
                Message(
                    "file_made_by_platform",
                    _(
                        "The platform made it, for a data load, an export or a Cadastro, "
                        "and may rely on it or overwrite it again."
                    ),
                )
            )
        return found


def files_named(tenant: Tenant, names: Iterable[str]) -> list[File]:
    return list(File.objects.filter(tenant=tenant, name__in=spellings(names)))


def spellings(names: Iterable[str]) -> set[str]:
    """Names made elsewhere may have decomposed accents, and still look the same."""
    return {unicodedata.normalize(form, name) for name in names for form in ("NFC", "NFD")}


class MirroredNames:
    """What the mirror has under the names of one tenant's uploads. It is asked once for each reading of the listing."""

    def __init__(self, uploads: list[Upload]) -> None:
        self._uploads = uploads
        self._listed_at: datetime | None = None
        self._found: dict[str, NameConflict] = {}

    def holders(self, upload: Upload, listed_at: datetime) -> NameConflict:
        if listed_at != self._listed_at:
            self._found = _on_platform([upload.tenant_id], [each.name for each in self._uploads])[upload.tenant_id]
            self._listed_at = listed_at
        return self._found[upload.name]


def conflicts(tenant: Tenant, names: Collection[str]) -> defaultdict[str, NameConflict]:
    return conflicts_by_tenant([tenant.pk], names)[tenant.pk]


def _on_platform(ids: list[int], names: Collection[str]) -> defaultdict[int, defaultdict[str, NameConflict]]:
    found = defaultdict[int, defaultdict[str, NameConflict]](lambda: defaultdict(NameConflict))
    files = File.objects.filter(tenant__in=ids, name__in=spellings(names))
    links = (
        dict(Link.objects.live().filter(file__in=files.all()).values_list("file").annotate(Count("pk")))
        if files
        else {}
    )
    for file in files:
        conflict = found[file.tenant_id][unicodedata.normalize("NFC", file.name)]
        conflict.files.append(file)
        conflict.live_links += links.get(file.pk, 0)
    for pk, noted in TenantFileStats.objects.filter(pk__in=ids).values_list("pk", "unreadable"):
        for name in {unicodedata.normalize("NFC", name) for name in noted}.intersection(names):
            found[pk][name].unreadable = not found[pk][name].files
    return found


def conflicts_by_tenant(ids: list[int], names: Collection[str]) -> defaultdict[int, defaultdict[str, NameConflict]]:
    found = _on_platform(ids, names)
    for upload in Upload.objects.filter(tenant__in=ids, name__in=names, state__in=UNDER_WAY):
        found[upload.tenant_id][upload.name].upload = upload
    return found


def free_variant(tenant: Tenant, name: str, avoiding: Collection[str] = ()) -> str:
    """The first of "name (2).ext", "name (3).ext"... that nobody has."""
    for start in itertools.count(2, 20):
        candidates = [numbered(name, number) for number in range(start, start + 20)]
        taken = conflicts(tenant, candidates)
        if free := next((each for each in candidates if not taken[each] and each not in avoiding), None):
            return free
    raise AssertionError
