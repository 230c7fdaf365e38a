"""Holds the files of a rollout. Each is in the spool once, and every tenant's upload reads that one copy.

The copy stays while a person's tray lists it, a rollout may still send it, or an upload of it is unfinished.
"""

import uuid
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from filesrepo import permissions
from filesrepo.models import SPOOLED, StagedFile, Upload, UploadState
from filesrepo.uploads import local_files, receiving, spool
from filesrepo.uploads.inboxes import Inbox
from filesrepo.uploads.receiving import UploadRequest
from onboarding.batches.models import PREVIEWS, Batch
from portal.audit.trail import Actor
from portal.core.db import release_connection
from portal.core.errors import ServiceError
from portal.horusbi.files import MAX_FILE_BYTES

ACTION = "upload"
MAX_FILES = 100
KEPT_IN_TRAY = timedelta(days=1)


@dataclass(kw_only=True)
class Tray(Inbox):
    """The files that someone is gathering for a rollout."""

    key: str

    max_size, max_files, removable = MAX_FILE_BYTES, MAX_FILES, True

    @classmethod
    def of(cls, actor: Actor, url: str = "") -> Self:
        """A person has one tray, in every browser. Each command has its own."""
        return cls(actor=actor, url=url, key=f"user:{actor.user.pk}" if actor.user else uuid.uuid4().hex)

    def uploads(self) -> QuerySet[Any]:
        return StagedFile.objects.filter(tray=self.key)

    def listing(self) -> list[StagedFile]:
        """The files, each with `received`, less those that a confirmed rollout has taken."""
        files = list(self.uploads().exclude(key__in=_keys(_rollouts().exclude(state__in=PREVIEWS))).order_by("pk"))
        for each in files:
            vars(each)["received"] = spool.received(each)
        return files

    @transaction.atomic
    def create(self, requests: list[UploadRequest]) -> None:
        self.actor.require(permissions.UPLOAD)
        # Two tabs take turns, so that each sees the other's names.
        User.objects.select_for_update(no_key=True).filter(username=self.actor.name).first()
        listed, room = {each.name: each for each in self.listing()}, spool.free_space()
        for request in (each for each in requests if not each.error):
            same_name = listed.get(request.name)
            if same_name and same_name.fingerprint == request.fingerprint != "":
                request.upload = same_name
            elif same_name:
                request.error = ServiceError(
                    "staged_name_in_use", _("Another of the files has this name. Remove or rename one of them.")
                )
            elif len(listed) >= MAX_FILES:
                request.error = receiving.TooLargeError(
                    "too_many_staged", _("A rollout takes at most %(most)s files."), most=MAX_FILES
                )
            elif request.size > room:
                request.error = receiving.spool_full(room)
            else:
                copied = {name: getattr(request, name) for name in ("name", "size", "mime", "fingerprint", "metadata")}
                request.upload = listed[request.name] = StagedFile.objects.create(tray=self.key, **copied)
                room -= request.size

    def receive(self, upload: Any, offset: int, read: Callable[[int], bytes]) -> int:
        self.actor.require(permissions.UPLOAD)
        release_connection()
        return spool.append(upload, offset, read)

    def finish(self, uploads: Iterable[Any]) -> None:
        if whole := spool.sync_whole(uploads):
            self.uploads().filter(pk__in=whole).update(state=UploadState.DONE, created_at=timezone.now())

    def cancel(self, upload: Any) -> None:
        release([upload.key])


def describe(file: StagedFile) -> dict[str, Any]:
    """A file as a rollout's options hold it."""
    return {"key": str(file.key), "name": file.name, "size": file.size, "mime": file.mime}


def stage_paths(paths: list[Path], actor: Actor, *, copy: bool = True) -> list[dict[str, Any]]:
    """Copy local files into the spool, all or none, and describe them. A dry run needs no `copy`."""
    tray, requests = Tray.of(actor), {path: local_files.request_for(path) for path in paths}
    try:
        tray.create(list(requests.values()))
        for path, request in requests.items():
            if request.error:
                raise ServiceError("path_refused", _("%(path)s: %(why)s"), path=str(path), why=request.error.message)
        for path, request in requests.items() if copy else ():
            local_files.copy(path, request, tray)
            tray.finish([request.upload])
    except BaseException:
        release([each.key for each in tray.uploads()])
        raise
    return [describe(each) for each in tray.uploads().order_by("pk")]


def _rollouts() -> QuerySet[Batch]:
    return Batch.objects.filter(action=ACTION, erased=False)


def _keys(rollouts: QuerySet[Batch]) -> set[uuid.UUID]:
    return {
        uuid.UUID(file["key"]) for options in rollouts.values_list("options", flat=True) for file in options["files"]
    }


def needed_keys() -> set[uuid.UUID]:
    """The names of the spool's files that are still needed. Read in the order in which a file changes hands."""
    staged, rollouts = set(StagedFile.objects.values_list("key", flat=True)), _keys(_rollouts())
    uploads = Upload.objects.filter(state__in=SPOOLED).values_list("key", "source")
    return staged | rollouts | {source or key for key, source in uploads}


def release(keys: Collection[uuid.UUID]) -> None:
    """Take files off their tray and, once that is committed, remove the copies that nothing else needs."""

    def remove_copies() -> None:
        for key in set(keys) - needed_keys():
            spool.discard(StagedFile(key=key))

    StagedFile.objects.filter(key__in=keys).delete()
    transaction.on_commit(remove_copies, robust=True)


def clean_up() -> None:
    """Empty the trays of what nobody has touched for a day, and remove the spool's files that belong to nothing."""
    cutoff = timezone.now() - KEPT_IN_TRAY
    old = StagedFile.objects.filter(created_at__lt=cutoff)
    release([each.key for each in old if spool.stat(each)[1] < cutoff.timestamp()])
    present = set(spool.folder().glob("*.upload"))
    for path in present - {spool.path(StagedFile(key=key)) for key in needed_keys()}:
        path.unlink(missing_ok=True)
