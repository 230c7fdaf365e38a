"""The server's side of `control.Sandbox`: each public method is one call under /_sandbox/."""

import base64
import hashlib
import mimetypes
import random
import sqlite3
import threading
import uuid
from dataclasses import replace
from typing import Any

from . import catalogue, files, routes, storage, tenants
from . import variables as tenant_variables
from .faults import EVERY_ROUTE, Fault
from .records import File
from .state import SandboxState
from .wire import Refusal, Reply, failure, success

Json = dict[str, Any]


def perform(control: "ControlApi", name: str, arguments: Json) -> Reply:
    if name.startswith("_") or name not in vars(ControlApi):
        return failure(404, f"No control call {name!r}")
    try:
        return success(getattr(control, name)(**arguments))
    except (Refusal, TypeError, ValueError, sqlite3.IntegrityError) as error:
        return failure(400, str(error))


def _require(value: Any, known: Any, what: str) -> None:
    if value not in known:
        raise ValueError(f"No {what} {value!r}")


class ControlApi:
    def __init__(self, state: SandboxState) -> None:
        self.state = state
        self._first_options = state.options
        self._lock = threading.Lock()

    def reset(self) -> None:
        with self._lock:
            self.state = self.state.successor(self._first_options)

    def configure(self, **options: Any) -> None:
        _require(options.get("default_template"), [None, *catalogue.TEMPLATES], "template")
        with self._lock:
            self.state.options = replace(self.state.options, **options)

    def fault(self, route: str, **details: Any) -> None:
        _require(route, {EVERY_ROUTE, *routes.ROUTES}, "route")
        self.state.script.add(Fault(route, **details))

    def clear_faults(self) -> None:
        self.state.script.clear()

    def chaos(self, seed: int, odds: dict[str, dict[str, float]], seconds: float) -> None:
        faults = {}
        for route, kinds in odds.items():
            _require(route, routes.ROUTES, "route")
            dice = random.Random(f"{seed} {route} oddities")
            faults[route] = [Fault(route, kind, seconds=seconds, probability=kinds[kind], dice=dice) for kind in kinds]
        self.state.script.campaign(seed, faults)

    def calls(self, route: str | None) -> list[Json]:
        _require(route, {None, *routes.ROUTES}, "route")
        return [vars(call) for call in self.state.journal.calls(route)]

    def peak_in_flight(self, route: str) -> int:
        _require(route, routes.ROUTES, "route")
        return self.state.journal.peaks[route]

    def token(self, kind: str, owner_id: int) -> str:
        table = {"tenant": "tenants", "agent": "agents"}[kind]
        with self.state.transaction() as db:
            if not db.execute(f"SELECT 1 FROM {table} WHERE id = ?", [owner_id]).fetchone():
                raise ValueError(f"No {kind} {owner_id!r}")
        return self.state.token(kind, owner_id)

    def list_tenants(self) -> list[Json]:
        with self.state.transaction() as db:
            return [vars(tenant) for tenant in tenants.ours(db)]

    def add_tenant(
        self, nome: str, external_id: str | None, template_id: int | None, shared: bool, variables: Any, **fields: Any
    ) -> Json:
        _require(template_id, [None, *catalogue.TEMPLATES], "template")
        with self.state.transaction() as db:
            tenant = tenants.insert(self.state, db, nome, external_id, None)
            tenant.status, tenant.criado_em = "ready", self.state.timestamp(seconds_ago=86_400)
            tenant.agent_id = catalogue.SHARED_AGENT_ID if shared else None
            tenant_variables.store(tenant, tenant_variables.parse(variables), with_overrides=True)
            if template_id is not None:
                tenants.furnish(db, tenant, template_id)
            tenant = replace(tenant, **fields)
            tenants.save(db, tenant)
        return vars(tenant)

    def add_tenants(self, count: int, files: int) -> None:
        for number in range(count):
            tenant = self.add_tenant(f"Cliente {number}", f"c-{number}", catalogue.DEFAULT_TEMPLATE, False, None)
            self.add_files(tenant["id"], files)

    def edit_tenant(self, tenant_id: int, variables: Any = None, **fields: Any) -> Json:
        with self.state.transaction() as db:
            tenant = replace(tenants.load(db, tenant_id), **fields)
            tenant_variables.store(tenant, tenant_variables.parse(variables), with_overrides=True)
            tenants.save(db, tenant)
        return vars(tenant)

    def install_agent(self, agent_id: int) -> None:
        with self.state.transaction() as db:
            if not db.execute("UPDATE agents SET installed = 1 WHERE id = ?", [agent_id]).rowcount:
                raise ValueError(f"No agent {agent_id!r}")

    def list_files(self, tenant_id: int, everything: bool) -> list[Json]:
        with self.state.transaction() as db:
            rows = db.execute(
                "SELECT * FROM files WHERE tenant_id = ? AND (? OR state = 'live') ORDER BY rowid",
                [tenant_id, everything],
            ).fetchall()
        return [self._inspected(row) for row in rows]

    def add_file(
        self, tenant_id: int, name: str, content: str, origin: str, public: bool | None, referenced: bool, user: Any
    ) -> Json:
        _require(origin, files.UPLOADERS, "origin")
        state, mime = self.state, mimetypes.guess_type(name)[0] or storage.DEFAULT_MIME
        with storage.new_blob(state) as blob, state.transaction() as db:
            tenants.load(db, tenant_id)
            size = blob.write_bytes(base64.b64decode(content))
            file_id = files.insert(state, db, tenant_id, name, mime, origin)
            storage.attach(state, db, file_id, blob)
            if user:
                db.execute("INSERT OR IGNORE INTO users (name) VALUES (?)", [user])
            db.execute(
                "UPDATE files SET state = 'live', file_size = ?, public = ?, referenced = ?, user_name = ?,"
                " criado_por = (SELECT id FROM users WHERE name = ?) WHERE id = ?",
                [size, origin == "dw" if public is None else public, referenced, user, user, file_id],
            )
            return self._inspected(db.execute("SELECT * FROM files WHERE id = ?", [file_id]).fetchone())

    def add_files(self, tenant_id: int, count: int) -> None:
        now, stem = self.state.timestamp(), str(uuid.uuid4())[:24]
        with self.state.transaction() as db:
            tenants.load(db, tenant_id)
            first = db.execute("SELECT count(*) FROM files WHERE tenant_id = ?", [tenant_id]).fetchone()[0]
            db.executemany(
                "INSERT INTO files (id, tenant_id, state, file_name, file_size, mime, origin, criado_em, writes)"
                " VALUES (?, ?, 'live', ?, 1024, 'text/csv', 'api', ?, 1)",
                ((f"{stem}{n:012x}", tenant_id, f"arquivo-{n:06}.csv", now) for n in range(first, first + count)),
            )

    def remove_file(self, file_id: str) -> None:
        with self.state.transaction() as db:
            if not db.execute("UPDATE files SET state = 'deleted' WHERE id = ?", [file_id]).rowcount:
                raise ValueError(f"No file {file_id!r}")

    def reap(self) -> None:
        files.reap(self.state)

    def advance_clock(self, seconds: float) -> None:
        with self.state.transaction() as db:
            self.state.clock_offset += seconds
            db.execute("UPDATE meta SET clock_offset = ?", [self.state.clock_offset])

    def _inspected(self, row: sqlite3.Row) -> Json:
        sha256 = None
        if row["writes"]:
            with storage.open_content(self.state, row) as content:
                sha256 = hashlib.file_digest(content, "sha256").hexdigest()
        same = ("id", "tenant_id", "file_name", "file_size", "mime", "origin", "writes", "state", "criado_em")
        url = files.url(self.state, row["id"], row["file_name"])
        return vars(File(sha256=sha256, public=bool(row["public"]), url=url, **{key: row[key] for key in same}))
