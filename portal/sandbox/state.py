"""The sandbox's state between two resets: database, stored bytes, clock, options and faults."""

import hashlib
import hmac
import secrets
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from .catalogue import FOREIGN_TENANT_NAME, SHARED_AGENT_ID, SHARED_AGENT_TOKEN
from .faults import Script
from .journal import Journal
from .options import Options
from .wire import Hangup

SCHEMA = """
PRAGMA synchronous = OFF;
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS meta (id INTEGER PRIMARY KEY, salt BLOB, clock_offset REAL);
CREATE TABLE IF NOT EXISTS tenants (
    id INTEGER PRIMARY KEY, ours INTEGER DEFAULT 1, nome TEXT UNIQUE, external_id TEXT UNIQUE, record TEXT);
CREATE TABLE IF NOT EXISTS agents (id INTEGER PRIMARY KEY, nome TEXT, installed INTEGER DEFAULT 0);
CREATE TABLE IF NOT EXISTS users (id INTEGER PRIMARY KEY, name TEXT UNIQUE);
CREATE TABLE IF NOT EXISTS links (digest TEXT PRIMARY KEY, file_id TEXT, expires REAL);
CREATE TABLE IF NOT EXISTS files (
    id TEXT PRIMARY KEY, tenant_id INTEGER, state TEXT, file_name TEXT, file_size INTEGER, mime TEXT, origin TEXT,
    public INTEGER DEFAULT 0, criado_por INTEGER, user_name TEXT, criado_em TEXT,
    referenced INTEGER DEFAULT 0, blob TEXT, writes INTEGER DEFAULT 0);
CREATE INDEX IF NOT EXISTS files_by_age ON files (tenant_id, state, criado_em);
CREATE INDEX IF NOT EXISTS files_by_origin ON files (tenant_id, state, origin, criado_em);
CREATE INDEX IF NOT EXISTS files_by_name ON files (tenant_id, file_name);
"""
TABLES = ("meta", "tenants", "agents", "users", "links", "files")


def digest(text: str) -> str:
    return "sha256:" + hashlib.sha256(text.encode()).hexdigest()


def connect(directory: Path) -> sqlite3.Connection:
    db = sqlite3.connect(directory / "platform.sqlite3", check_same_thread=False)
    db.row_factory = sqlite3.Row
    db.executescript(SCHEMA)
    return db


class SandboxState:
    def __init__(self, db: sqlite3.Connection, blobs: Path, origin: str, options: Options) -> None:
        self._db = db
        self._lock = threading.Lock()
        self._ended = threading.Event()
        self.blobs = blobs
        self.origin = origin
        self.options = options
        self.script = Script()
        self.journal = Journal()
        blobs.mkdir(exist_ok=True)
        with db:
            if not db.execute("SELECT 1 FROM meta").fetchone():
                db.execute("INSERT INTO meta VALUES (1, ?, 0)", [secrets.token_bytes(32)])
                db.execute("INSERT INTO tenants (id, ours, nome) VALUES (100, 0, ?)", [FOREIGN_TENANT_NAME])
                db.execute("INSERT INTO agents VALUES (?, 'Agente na nuvem', 1)", [SHARED_AGENT_ID])
            self._salt, self.clock_offset = db.execute("SELECT salt, clock_offset FROM meta").fetchone()

    def successor(self, options: Options) -> "SandboxState":
        """Wipe everything. Calls still in flight hold this object, which from now on hangs up on them."""
        with self.transaction() as db:
            self._ended.set()
            for table in TABLES:
                db.execute(f"DELETE FROM {table}")
        for blob in self.blobs.iterdir():
            blob.unlink(missing_ok=True)
        return SandboxState(self._db, self.blobs, self.origin, options)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            if self._ended.is_set():
                raise Hangup
            with self._db:
                yield self._db

    def sleep(self, seconds: float) -> None:
        if seconds > 0 and self._ended.wait(seconds):
            raise Hangup

    def now(self) -> float:
        return time.time() + self.clock_offset

    def timestamp(self, seconds_ago: float = 0) -> str:
        moment = datetime.fromtimestamp(self.now() - seconds_ago, UTC)
        return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")

    def sign(self, *parts: object) -> str:
        return hmac.digest(self._salt, repr(parts).encode(), "sha256").hex()

    def token(self, kind: str, owner_id: int) -> str:
        """Derived on demand, so that a replay can return a token that was never stored."""
        if (kind, owner_id) == ("agent", SHARED_AGENT_ID):
            return SHARED_AGENT_TOKEN
        return f"{self.sign(kind, owner_id)[:32]}{owner_id:08x}"

    def owner(self, kind: str, token: str) -> int | None:
        try:
            owner_id = SHARED_AGENT_ID if token == SHARED_AGENT_TOKEN else int(token[32:], 16)
        except ValueError:
            return None
        return owner_id if token == self.token(kind, owner_id) else None
