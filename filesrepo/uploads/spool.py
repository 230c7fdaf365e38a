"""The files that hold uploads between the sender and the platform. A file's length is the upload's offset."""

import fcntl
import os
import shutil
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from uuid import UUID

from django.conf import settings

from filesrepo.models import Spooled, StagedFile, Upload, UploadState
from portal.core.db import release_connection

BLOCK = 1 << 20
# A read waits until its block is full, so a slow sender gets small ones.
SLOW_BLOCK = 64 << 10
# Left for the database and the logs, which may share the disk.
KEEP_FREE = 256 << 20
# Well below the 20 s of silence after which S3 hangs up.
STALL_SECONDS = 5
# A worker does not wait for a sender that is slower than this.
MIN_BYTES_PER_SECOND = 500_000
# While a file arrives, the disk is given this much at a time, so that `sync` finds little left to do.
WRITE_BEHIND = 8 << 20


class OffsetMismatch(Exception):
    """The file does not end where this writer thinks: another has written to it, or it was removed."""


class Stalled(Exception):
    """The rest of the file is not arriving, or too slowly to wait for."""


def folder() -> Path:
    settings.SPOOL_DIR.mkdir(mode=0o700, parents=True, exist_ok=True)
    return Path(settings.SPOOL_DIR)


def path(upload: Spooled) -> Path:
    return _path(upload.source or upload.key)


def _path(key: UUID) -> Path:
    return Path(settings.SPOOL_DIR, f"{key}.upload")


def stat(upload: Spooled) -> tuple[int, float]:
    """How many bytes have arrived, and when the last did."""
    try:
        found = path(upload).stat()
    except FileNotFoundError:
        return 0, upload.created_at.timestamp()
    return found.st_size, found.st_mtime


def received(upload: Spooled) -> int:
    return stat(upload)[0] if upload.state == UploadState.RECEIVING else upload.size


def free_space() -> int:
    """Free space, less what the uploads under way have been promised."""
    uploads = Upload.objects.filter(state=UploadState.RECEIVING).only("key", "source", "size", "state", "created_at")
    receiving: list[Spooled] = [*uploads, *StagedFile.objects.filter(state=UploadState.RECEIVING)]
    promised = sum(upload.size - received(upload) for upload in receiving)
    return max(shutil.disk_usage(folder()).free - promised - KEEP_FREE, 0)


def append(
    upload: Spooled, offset: int, read: Callable[[int], bytes], *, until: int | None = None, create: bool = True
) -> int:
    """Write what `read` gives, up to the file's end or the offset `until`, and return the new offset."""
    try:
        descriptor = os.open(path(upload), os.O_WRONLY | os.O_APPEND | (os.O_CREAT if create else 0), 0o600)
    except FileNotFoundError:
        if create:
            raise
        raise OffsetMismatch from None
    size, asked, end, written = SLOW_BLOCK, time.monotonic(), until or upload.size, offset
    with os.fdopen(descriptor, "ab") as out:
        while offset < end and (block := read(min(size, end - offset))):
            size = min(2 * size, BLOCK) if time.monotonic() - asked < 0.1 else SLOW_BLOCK
            # Locked by the block, never while waiting: a dead connection must not keep out the one that resumes it.
            fcntl.flock(out, fcntl.LOCK_EX)
            now = os.fstat(descriptor)
            if now.st_size != offset or not now.st_nlink:
                raise OffsetMismatch
            offset += out.write(block)
            out.flush()
            fcntl.flock(out, fcntl.LOCK_UN)
            if (offset - written >= WRITE_BEHIND or offset == upload.size) and hasattr(os, "posix_fadvise"):
                # Linux starts writing these pages, and since they are dirty it keeps them cached for the worker.
                os.posix_fadvise(descriptor, written, offset - written, os.POSIX_FADV_DONTNEED)
                written = offset
            asked = time.monotonic()
    return offset


def sync(uploads: Collection[Spooled]) -> None:
    """Wait until the files, and their entries in the folder, would survive a power cut."""
    for each in [*map(path, uploads), folder()]:
        # An empty upload needs no file, and one that is already stored has none.
        with suppress(FileNotFoundError):
            descriptor = os.open(each, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def sync_whole(uploads: Iterable[Spooled]) -> list[int]:
    """`sync` those that were being received and have arrived whole, and return their ids."""
    whole = [each for each in uploads if each.state == UploadState.RECEIVING and received(each) == each.size]
    if whole:
        release_connection()
        sync(whole)
    return [each.pk for each in whole]


def follow(upload: Spooled, progress: Callable[[int], None]) -> Iterator[memoryview]:
    """The file's blocks, waiting for those still to arrive. Each is valid until the next is asked for."""
    buffer, position, patience = memoryview(bytearray(min(BLOCK, upload.size))), 0, float(STALL_SECONDS)
    if not upload.size:
        return
    try:
        source = path(upload).open("rb", buffering=0)
    except FileNotFoundError:
        raise Stalled from None
    with source:
        while position < upload.size:
            progress(position)
            if count := source.readinto(buffer[: upload.size - position]):
                yield buffer[:count]
                # Waiting uses up patience, and bytes earn it back.
                position, patience = position + count, min(patience + count / MIN_BYTES_PER_SECOND, STALL_SECONDS)
            elif patience <= 0:
                raise Stalled
            else:
                began = time.monotonic()
                time.sleep(0.01)
                patience -= time.monotonic() - began


def discard(upload: Spooled) -> None:
    """Remove an upload's own file. One that it shares with others is left to `staging`."""
    _path(upload.key).unlink(missing_ok=True)


def discard_part(upload: Spooled) -> None:
    """Discard an incomplete file, and free its room at once although a silent connection may still have it open."""
    with suppress(FileNotFoundError), path(upload).open("r+b") as part:
        fcntl.flock(part, fcntl.LOCK_EX)
        discard(upload)
        part.truncate()


def is_paused(upload: Spooled) -> bool:
    """Whether an incomplete upload has had no byte for a while."""
    return upload.state == UploadState.RECEIVING and abs(time.time() - stat(upload)[1]) > 2 * STALL_SECONDS
