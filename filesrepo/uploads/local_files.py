"""The files that a command is given by their paths."""

from pathlib import Path

from django.utils.translation import gettext_lazy as _

from filesrepo.uploads import spool
from filesrepo.uploads.inboxes import Inbox
from filesrepo.uploads.receiving import Choice, UploadRequest
from portal.core.errors import ServiceError


def unreadable(path: Path, error: OSError) -> ServiceError:
    return ServiceError(
        "path_unreadable", _("%(path)s cannot be read (%(why)s). Check the path."), path=str(path), why=error.strerror
    )


def version(path: Path) -> str:
    return f"{path.resolve()} {path.stat().st_mtime_ns}"


def request_for(path: Path, choice: Choice = Choice.ASK) -> UploadRequest:
    try:
        if path.exists() and not path.is_file():
            raise ServiceError(
                "path_not_a_file", _("%(path)s is not a file. Name the files one by one."), path=str(path)
            )
        path.open("rb").close()
        return UploadRequest(path.name, path.stat().st_size, version=version(path), choice=choice)
    except OSError as error:
        raise unreadable(path, error) from None


def copy(path: Path, request: UploadRequest, inbox: Inbox) -> None:
    """Copy the rest of a file into the spool, so that it may change or go once the command has returned."""

    def read(size: int) -> bytes:
        block = source.read(size)
        if not block or (source.tell() == request.size and version(path) != request.version):
            raise OSError(0, _("the file changed while it was being read"))
        return block

    try:
        with path.open("rb") as source:
            inbox.receive(request.upload, source.seek(spool.received(request.upload)), read)
    except OSError as error:
        raise ServiceError(
            "upload_copy_failed",
            _("%(path)s: %(cause)s. Run the command again."),
            path=str(path),
            cause=str(error.strerror),
        ) from None
