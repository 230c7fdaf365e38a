"""Reads a large request body straight from its socket.

gunicorn's reader wakes for every packet and copies each block three times, which is half of the web server's work in
an upload. This uses its undocumented attributes; tests/portal/ops/test_request_body.py fails if they change.
"""

import select
import socket
import sys
from typing import Any

from gunicorn.http.body import Body, LengthReader

MIN_BLOCK, MAX_BLOCK = 64 << 10, 1 << 20
MAX_WAIT_MS = 500


def read_directly(worker: object, request: Any) -> None:
    """gunicorn's `pre_request` hook. Only Linux makes room in a socket's buffer for the block that is waited for."""
    if sys.platform == "linux" and isinstance(request.body.reader, LengthReader):
        request.body = DirectBody(request.body.reader)


class DirectBody(Body):
    def read(self, size: int | None = None) -> bytes:
        reader = self.reader
        wanted = min(self.getsize(size), reader.length)
        if self.buf.tell() or not MIN_BLOCK <= wanted <= MAX_BLOCK:
            return bytes(super().read(size))
        # What came in with the headers.
        parts = [early] if (early := reader.read(min(wanted, len(reader.unreader.buf.getvalue())))) else []
        wanted -= len(early)
        try:
            while wanted and (part := _receive(reader.unreader.sock, wanted)):
                parts.append(part)
                wanted, reader.length = wanted - len(part), reader.length - len(part)
        except OSError:
            self.failed = True
            raise
        return b"".join(parts)


def _receive(connection: socket.socket, size: int) -> bytes:
    """Sleep until the whole block has arrived, but not for long: the socket's time-out must count only silence."""
    arrival = select.poll()
    arrival.register(connection, select.POLLIN)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, size)
    arrival.poll(MAX_WAIT_MS)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)
    return connection.recv(size)
