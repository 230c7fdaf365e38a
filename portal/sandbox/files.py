"""The eight file endpoints, and the reaper."""

import secrets
import uuid
from pathlib import Path
from sqlite3 import Connection, Row
from typing import Any
from urllib.parse import quote

from multipart import MultipartError, MultipartSegment, PushMultipartParser, parse_options_header

from . import storage
from .state import SandboxState, digest
from .wire import Refusal, Reply, Request, success, whole_number

UPLOADERS = {"api": "API", "etl": "ETL", "dw": "Sistema", "hec": "Sistema"}
NOT_FOUND = "Arquivo não encontrado"
NO_FILE = "Nenhum arquivo enviado"


def listing(state: SandboxState, request: Request, tenant_id: int) -> Reply:
    where, values = "tenant_id = ? AND state = 'live'", list[Any]([tenant_id])
    if origin := request.query.get("origin"):
        if origin not in UPLOADERS:
            raise Refusal("origin inválida")
        where, values = f"{where} AND origin = ?", [tenant_id, origin]
    with state.transaction() as db:
        total = db.execute(f"SELECT count(*) FROM files WHERE {where}", values).fetchone()[0]
        rows = db.execute(
            f"SELECT * FROM files WHERE {where} ORDER BY criado_em DESC, rowid DESC LIMIT ? OFFSET ?",
            [*values, *request.page()],
        ).fetchall()
    return success({"rows": [_shown(state, row) for row in rows], "total": total})


def detail(state: SandboxState, request: Request, tenant_id: int) -> Reply:
    with state.transaction() as db:
        return success(_shown(state, _find(db, tenant_id, request.file_id, status=404)))


def upload(state: SandboxState, request: Request, tenant_id: int) -> Reply:
    with storage.new_blob(state) as blob:
        name, mime = _receive_form(state, request, blob)
        with state.transaction() as db:
            file_id = _named(db, tenant_id, name) or insert(state, db, tenant_id, name, mime, "api")
            storage.attach(state, db, file_id, blob)
            _publish(db, file_id, blob.stat().st_size, mime)
    return success({"url": url(state, file_id, name), "id": file_id})


def presign(state: SandboxState, request: Request, tenant_id: int) -> Reply:
    name, mime = request.json.get("file_name"), str(request.json.get("mime") or storage.DEFAULT_MIME)
    if not name or not isinstance(name, str):
        raise Refusal("file_name é obrigatório")
    with state.transaction() as db:
        reused = None if state.options.presign_duplicates_names else _named(db, tenant_id, name)
        file_id = reused or insert(state, db, tenant_id, name, mime, "hec")
    key = f"{tenant_id}/{file_id}"
    return success({"id": file_id, "key": key, "uploadUrl": storage.upload_url(state, key, mime)})


def confirm(state: SandboxState, request: Request, tenant_id: int) -> Reply:
    if not request.json.get("id"):
        raise Refusal("id é obrigatório")
    with state.transaction() as db:
        row = _find(db, tenant_id, str(request.json["id"]))
        if row["blob"] is None:
            raise Refusal("Arquivo não encontrado no storage (upload não concluído)")
        size = (state.blobs / row["blob"]).stat().st_size
        if size > state.options.file_size_limit:
            raise Refusal("Arquivo excede o limite de ~2 GB por arquivo")
        _publish(db, row["id"], size, str(request.json.get("mime") or row["mime"]))
        return success(_shown(state, _find(db, tenant_id, row["id"])))


def set_visibility(state: SandboxState, request: Request, tenant_id: int) -> Reply:
    public = request.json.get("public")
    if not isinstance(public, bool):
        raise Refusal("public deve ser booleano")
    with state.transaction() as db:
        row = _find(db, tenant_id, request.file_id)
        if state.options.patch_toggles:
            public = not row["public"]
        db.execute("UPDATE files SET public = ? WHERE id = ?", [public, row["id"]])
    return success({"ok": True})


def sign(state: SandboxState, request: Request, tenant_id: int) -> Reply:
    asked = whole_number(request.json.get("ttl"))
    ttl = 3600 if asked is None else min(max(asked, 60), 604_800)
    token = secrets.token_hex(16)
    with state.transaction() as db:
        row = _find(db, tenant_id, request.file_id)
        db.execute("INSERT INTO links VALUES (?, ?, ?)", [digest(token), row["id"], state.now() + ttl])
    return success({"token": token, "url": f"{url(state, row['id'], row['file_name'])}?token={token}"})


def delete(state: SandboxState, request: Request, tenant_id: int) -> Reply:
    with state.transaction() as db:
        row = _find(db, tenant_id, request.file_id)
        if row["origin"] == "dw" and row["referenced"]:
            raise Refusal("Arquivo ainda referenciado por um Cadastro (writeback)")
        db.execute("UPDATE files SET state = 'deleted' WHERE id = ?", [row["id"]])
    return success({"ok": True})


def reap(state: SandboxState, spare_seconds: float = 0) -> None:
    """Purge deleted files, expired links, and the reservations older than `spare_seconds`."""
    doomed = "FROM files WHERE state = 'deleted' OR (state = 'reserved' AND criado_em <= ?)"
    cutoff = [state.timestamp(spare_seconds)]
    with state.transaction() as db:
        blobs = [row["blob"] for row in db.execute(f"SELECT blob {doomed}", cutoff)]
        db.execute(f"DELETE {doomed}", cutoff)
        db.execute("DELETE FROM links WHERE expires < ?", [state.now()])
    for blob in filter(None, blobs):
        (state.blobs / blob).unlink(missing_ok=True)


def insert(state: SandboxState, db: Connection, tenant_id: int, name: str, mime: str, origin: str) -> str:
    file_id = str(uuid.uuid4())
    db.execute(
        "INSERT INTO files (id, tenant_id, state, file_name, mime, origin, criado_em)"
        " VALUES (?, ?, 'reserved', ?, ?, ?, ?)",
        [file_id, tenant_id, name, mime, origin, state.timestamp()],
    )
    return file_id


def url(state: SandboxState, file_id: str, name: str) -> str:
    return f"{state.origin}/f/{file_id}/{quote(name, safe='') if state.options.encode_file_urls else name}"


def _publish(db: Connection, file_id: str, size: int, mime: str) -> None:
    db.execute("UPDATE files SET state = 'live', file_size = ?, mime = ? WHERE id = ?", [size, mime, file_id])


def _find(db: Connection, tenant_id: int, file_id: str, status: int = 400) -> Row:
    row = db.execute("SELECT * FROM files WHERE id = ?", [file_id]).fetchone()
    if row is None or row["tenant_id"] != tenant_id or row["state"] == "deleted":
        raise Refusal(NOT_FOUND, status)
    return row


def _named(db: Connection, tenant_id: int, name: str) -> str | None:
    row = db.execute(
        "SELECT id FROM files INDEXED BY files_by_name WHERE tenant_id = ? AND file_name = ? AND state = 'live'",
        [tenant_id, name],
    ).fetchone()
    return row["id"] if row else None


def _shown(state: SandboxState, row: Row) -> dict[str, Any]:
    return {
        "id": row["id"],
        "file_name": row["file_name"],
        "file_size": row["file_size"],
        "mime": row["mime"],
        "origin": row["origin"],
        "public": bool(row["public"]),
        "criado_por": row["criado_por"],
        "criado_em": row["criado_em"],
        "url": url(state, row["id"], row["file_name"]),
        "uploader": row["user_name"] or UPLOADERS[row["origin"]],
    }


def _receive_form(state: SandboxState, request: Request, blob: Path) -> tuple[str, str]:
    """Stream the `file` part into `blob`, and return its name and type.

    Copies three habits of busboy, Node's usual parser: headers are latin1, a field
    that follows the file comes too late, and a file over the limit is silently cut.
    """
    kind, parameters = parse_options_header(request.headers.get("Content-Type", ""))
    if kind != "multipart/form-data" or not parameters.get("boundary"):
        raise Refusal(NO_FILE)
    options = state.options
    room, chosen_name = options.multipart_limit, b""
    part = file = None
    try:
        with blob.open("wb") as out, PushMultipartParser(parameters["boundary"], header_charset="latin1") as parser:
            for block in request.body.blocks(options.idle_seconds, options.storage_bytes_per_second):
                for event in parser.parse(block):
                    if isinstance(event, MultipartSegment):
                        part = event
                        if file is None and part.name == "file" and part.filename is not None:
                            file = part
                    elif event and part is file:
                        room -= out.write(event[:room])
                    elif event and part and part.name == "filename" and file is None:
                        chosen_name = (chosen_name + event)[:4096]
    except MultipartError:
        raise Refusal(NO_FILE) from None
    if file is None or not (name := chosen_name.decode(errors="replace") or file.filename):
        raise Refusal(NO_FILE)
    return name, file.content_type or storage.DEFAULT_MIME
