import contextlib
import os
import resource
import tempfile
from pathlib import Path

OPEN_FILES = 8192


def allow_many_open_files() -> None:
    """Raise the limit, often 1,024 or less: each busy thread holds a socket, a spool file and SQLite's files."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, OPEN_FILES)), hard))


def write_once(path: Path, text: str) -> None:
    """Create a private file, whole or not at all. If another process got there first, its file stays."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
        draft.write(text)
        draft.flush()
        os.fsync(draft.fileno())
        with contextlib.suppress(FileExistsError):
            path.hardlink_to(draft.name)
