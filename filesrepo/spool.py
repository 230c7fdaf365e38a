"""The files that hold uploads between the sender and the platform. A file's length is the upload's offset."""

import fcntl
import os
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from django.conf import settings

from filesrepo.models import Stage, Upload

BLOCK = 1 << 20
# A read waits until its block is full, so a slow sender gets small ones.
SLOW_BLOCK = 64 << 10
# Left for the database and the logs, which may share the disk.
KEEP_FREE = 256 << 20
# Well below the 20 s of silence after which S3 hangs up.
STALL_SECONDS = 5


class Moved(Exception):
    """The file does not end where this writer thinks: another has written to it, or it was removed."""


class Stalled(Exception):
    """The rest of the file is not arriving."""


def folder() -> Path:
    settings.SPOOL_DIR.mkdir(mode=0o700, parents=True, exist_ok=True)
    return Path(settings.SPOOL_DIR)


def path(upload: Upload) -> Path:
    return Path(settings.SPOOL_DIR, f"{upload.key}.upload")


def stat(upload: Upload) -> tuple[int, float]:
    """How many bytes have arrived, and when the last did."""
    try:
        found = path(upload).stat()
    except FileNotFoundError:
        return 0, upload.created_at.timestamp()
    return found.st_size, found.st_mtime


def received(upload: Upload) -> int:
    return stat(upload)[0] if upload.state == Stage.RECEIVING else upload.size


def room() -> int:
    """Free space, less what the uploads under way have been promised."""
    receiving = Upload.objects.filter(state=Stage.RECEIVING).only("key", "size", "state", "created_at")
    promised = sum(upload.size - received(upload) for upload in receiving)
    return max(shutil.disk_usage(folder()).free - promised - KEEP_FREE, 0)


def append(upload: Upload, offset: int, read: Callable[[int], bytes]) -> int:
    """Write what `read` gives, and return the new offset."""
    descriptor = os.open(path(upload), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    size, asked = SLOW_BLOCK, time.monotonic()
    with os.fdopen(descriptor, "ab") as out:
        while offset < upload.size and (block := read(min(size, upload.size - offset))):
            size = min(2 * size, BLOCK) if time.monotonic() - asked < 0.1 else SLOW_BLOCK
            # Locked by the block, never while waiting: a dead connection must not keep out the one that resumes it.
            fcntl.flock(out, fcntl.LOCK_EX)
            now = os.fstat(descriptor)
            if now.st_size != offset or not now.st_nlink:
                raise Moved
            offset += out.write(block)
            out.flush()
            fcntl.flock(out, fcntl.LOCK_UN)
            asked = time.monotonic()
    return offset


def follow(upload: Upload, progress: Callable[[int], None]) -> Iterator[memoryview]:
    """The file's blocks, waiting for those still to arrive. Each is valid until the next is asked for."""
    buffer, position, grew = memoryview(bytearray(min(BLOCK, upload.size))), 0, time.monotonic()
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
                position, grew = position + count, time.monotonic()
            elif time.monotonic() - grew > STALL_SECONDS:
                raise Stalled
            else:
                time.sleep(0.01)


def discard(upload: Upload) -> None:
    path(upload).unlink(missing_ok=True)
