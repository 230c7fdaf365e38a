"""Requests and replies, as the endpoints see them."""

import io
import json
import socket
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from email.message import Message
from typing import Any

BLOCK = 2**20
PAGE_CAP = 200


class Hangup(Exception):
    """Reset the connection without an answer."""


@dataclass
class Reply:
    status: int = 200
    body: bytes = b""
    content_type: str = "application/json; charset=utf-8"
    headers: dict[str, str] = field(default_factory=dict)
    # A download sends these instead of a body, and states its own Content-Length.
    blocks: Iterable[bytes] = ()


def success(data: Any, **beside: Any) -> Reply:
    return Reply(200, json.dumps({"status": "success", "data": data, **beside}).encode())


def failure(status: int, message: str) -> Reply:
    return Reply(status, json.dumps({"status": "error", "message": message}).encode())


def storage_failure(status: int, code: str, message: str) -> Reply:
    xml = f'<?xml version="1.0" encoding="UTF-8"?>\n<Error><Code>{code}</Code><Message>{message}</Message></Error>'
    return Reply(status, xml.encode(), "application/xml")


class Refusal(Exception):
    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


def whole_number(value: Any) -> int | None:
    """An integer, or its digits as text, that SQLite can hold."""
    digits = str(value).removeprefix("-")
    return int(value) if digits.isascii() and digits.isdigit() and len(digits) < 19 else None


def block_size(bytes_per_second: float | None) -> int:
    return max(1, min(BLOCK, int(bytes_per_second / 20))) if bytes_per_second else BLOCK


def paced(blocks: Iterable[bytes], bytes_per_second: float | None) -> Iterator[bytes]:
    due = time.monotonic()
    for block in blocks:
        if bytes_per_second:
            # A stalled sender earns little credit, as on a real link.
            due = max(due, time.monotonic() - 0.1) + len(block) / bytes_per_second
            time.sleep(max(0, due - time.monotonic()))
        yield block


class Body:
    """The bytes of one request, still on the socket."""

    def __init__(self, connection: socket.socket, stream: io.BufferedIOBase, headers: Message) -> None:
        self.connection = connection
        self.stream = stream
        self.chunked = "Transfer-Encoding" in headers
        self.length = max(0, whole_number(headers.get("Content-Length")) or 0)
        self.unread = self.chunked or self.length > 0
        self.cut_midway = False

    def blocks(self, idle_seconds: float, bytes_per_second: float | None = None) -> Iterator[bytes]:
        """Raises TimeoutError if the sender stalls, and Hangup if it leaves."""
        size = block_size(bytes_per_second)
        wanted = self.length // 2 if self.cut_midway else self.length
        self.connection.settimeout(idle_seconds)
        for block in paced(self._chunks(size) if self.chunked else self._take(wanted, size), bytes_per_second):
            yield block
            if self.cut_midway and self.chunked:
                break
        if self.cut_midway:
            raise Hangup
        self.connection.settimeout(None)
        self.unread = False

    def _take(self, count: int, size: int) -> Iterator[bytes]:
        while count > 0:
            block = self.stream.read(min(size, count))
            if not block:
                raise Hangup
            count -= len(block)
            yield block

    def _chunks(self, size: int) -> Iterator[bytes]:
        while True:
            try:
                count = int(self.stream.readline(200).partition(b";")[0], 16)
            except ValueError:
                raise Hangup from None
            yield from self._take(count, size)
            self.stream.readline(200)
            if not count:
                return


@dataclass
class Request:
    route: str
    path: str
    query: dict[str, str]
    headers: Message
    body: Body
    file_id: str = ""
    json: dict[str, Any] = field(default_factory=dict)
    fault: str | None = None
    # Whose Tenant Token it carries.
    tenant_id: int | None = None

    @property
    def bearer(self) -> str:
        scheme, _, token = self.headers.get("Authorization", "").partition(" ")
        return token if scheme.lower() == "bearer" else ""

    def page(self) -> tuple[int, int]:
        limit = whole_number(self.query.get("limit")) or 0
        offset = whole_number(self.query.get("offset")) or 0
        return min(limit, PAGE_CAP) if limit > 0 else 50, max(offset, 0)
