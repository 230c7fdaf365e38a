"""The bytes: presigned PUTs, refused as S3 refuses them, and downloads."""

import io
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from sqlite3 import Connection, Row
from urllib.parse import quote

from .state import SandboxState, digest
from .wire import Refusal, Reply, Request, block_size, paced, storage_failure

DEFAULT_MIME = "application/octet-stream"


def upload_url(state: SandboxState, key: str, mime: str) -> str:
    path, expires = f"/storage/{key}", f"{state.now() + state.options.presign_seconds:.3f}"
    return f"{state.origin}{path}?Expires={expires}&X-Amz-Signature={state.sign(path, expires, mime)}"


def put(state: SandboxState, request: Request) -> Reply:
    if refusal := _refusal(state, request):
        return refusal
    options = state.options
    try:
        with new_blob(state) as blob:
            with blob.open("wb") as out:
                out.writelines(request.body.blocks(options.idle_seconds, options.storage_bytes_per_second))
            with state.transaction() as db:
                attach(state, db, request.file_id, blob)
    except TimeoutError:
        return storage_failure(400, "RequestTimeout", "The connection was idle for too long.")
    # Not an MD5, as with an encrypted bucket.
    return Reply(headers={"ETag": f'"{blob.name}"'})


def _refusal(state: SandboxState, request: Request) -> Reply | None:
    expires, signature = request.query.get("Expires", ""), request.query.get("X-Amz-Signature")
    if request.body.chunked:
        return storage_failure(501, "NotImplemented", "Transfer-Encoding is not supported.")
    if signature is None:
        return storage_failure(403, "AccessDenied", "Access Denied")
    if "Authorization" in request.headers:
        return storage_failure(400, "InvalidArgument", "Only one auth mechanism allowed")
    if signature != state.sign(request.path, expires, request.headers.get("Content-Type", "")):
        return storage_failure(403, "SignatureDoesNotMatch", "The signature does not fit this request.")
    if request.fault == "expire" or state.now() > float(expires):
        return storage_failure(403, "AccessDenied", "Request has expired")
    if "Content-Length" not in request.headers:
        return storage_failure(411, "MissingContentLength", "Content-Length is required.")
    return None


def download(state: SandboxState, request: Request) -> Reply:
    with state.transaction() as db:
        row = db.execute("SELECT * FROM files WHERE id = ? AND state = 'live'", [request.file_id]).fetchone()
        if row is None:
            raise Refusal("Arquivo não encontrado", 404)
        link = db.execute(
            "SELECT 1 FROM links WHERE digest = ? AND file_id = ? AND expires > ?",
            [digest(request.query.get("token", "")), row["id"], state.now()],
        ).fetchone()
        if not (row["public"] or link):
            raise Refusal("Acesso negado", 403)
        content = open_content(state, row)
    size = content.seek(0, os.SEEK_END)
    content.seek(0)
    rate = state.options.storage_bytes_per_second
    mime = row["mime"] if row["mime"].isascii() and row["mime"].isprintable() else DEFAULT_MIME
    headers = {
        "Content-Length": str(size),
        # This host is the portal's too, and cookies ignore ports: an uploaded page must never render.
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(row['file_name'], safe='')}",
        "X-Content-Type-Options": "nosniff",
    }
    return Reply(content_type=mime, headers=headers, blocks=paced(_blocks(content, block_size(rate)), rate))


def open_content(state: SandboxState, row: Row) -> io.BufferedIOBase:
    # Files added in bulk have no blob, and read as zeros.
    return (state.blobs / row["blob"]).open("rb") if row["blob"] else io.BytesIO(bytes(row["file_size"]))


def _blocks(content: io.BufferedIOBase, size: int) -> Iterator[bytes]:
    with content:
        while block := content.read(size):
            yield block


@contextmanager
def new_blob(state: SandboxState) -> Iterator[Path]:
    """A place for incoming bytes, removed again if they never become a file's content."""
    blob = state.blobs / secrets.token_hex(16)
    try:
        yield blob
    except BaseException:
        blob.unlink(missing_ok=True)
        raise


def attach(state: SandboxState, db: Connection, file_id: str, blob: Path) -> None:
    row = db.execute("SELECT blob FROM files WHERE id = ?", [file_id]).fetchone()
    db.execute("UPDATE files SET blob = ?, writes = writes + 1 WHERE id = ?", [blob.name, file_id])
    # Storage accepts a PUT for a reservation that has been reaped, but nothing can read it.
    if obsolete := row["blob"] if row else blob.name:
        (state.blobs / obsolete).unlink(missing_ok=True)
