"""The HTTP server."""

import json
import signal
import socket
import socketserver
import struct
import threading
import time
import traceback
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from . import files, routes, tenants
from .catalogue import CLIENT_TOKEN
from .control_api import ControlApi, perform
from .options import Options
from .state import SandboxState, connect
from .wire import BLOCK, Body, Hangup, Reply, Request, failure

CONTROL = "/_sandbox/"
DAY = 86_400


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 1024
    control: ControlApi
    next_reaping = 0.0

    def service_actions(self) -> None:
        if time.monotonic() >= self.next_reaping:
            self.next_reaping = time.monotonic() + DAY
            with suppress(Hangup):
                files.reap(self.control.state, spare_seconds=DAY)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def log_message(self, format: str, *args: Any) -> None:
        """Stay silent: request lines carry signatures and link tokens."""

    def handle(self) -> None:
        try:
            super().handle()
        except (Hangup, ConnectionError, TimeoutError):
            # Closing with a zero linger sends a reset rather than an orderly end.
            with suppress(OSError):
                self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()

    def respond(self) -> None:
        path, _, query = self.path.partition("?")
        route, file_id = routes.resolve(self.command, path)
        body = Body(self.connection, self.rfile, self.headers)
        try:
            reply = self._answer(Request(route, path, dict(parse_qsl(query)), self.headers, body, file_id))
        except (Hangup, ConnectionError, TimeoutError):
            raise
        except Exception as error:
            # Without the exception's text, which could quote a value from the request.
            print(f"Sandbox error: {type(error).__name__}", *traceback.format_tb(error.__traceback__), flush=True)
            reply = failure(500, "Erro interno")
        self._send(reply, closing=body.unread)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = respond

    def _answer(self, request: Request) -> Reply:
        state = self.server.control.state
        is_control = self.command == "POST" and request.path.startswith(CONTROL)
        if not (request.route or is_control):
            return failure(404, "Rota não encontrada")
        if is_control and request.bearer != CLIENT_TOKEN:
            return failure(401, "Unauthorized")
        if request.body.unread and request.route not in routes.STREAMED:
            raw = b"".join(request.body.blocks(idle_seconds=60))
            # Like a Node back end, take a body for JSON only when it says so.
            if raw and self.headers.get_content_type() == "application/json":
                try:
                    request.json = {**json.loads(raw)}
                except (TypeError, ValueError):
                    return failure(400, "JSON inválido")
        if is_control:
            return perform(self.server.control, request.path.removeprefix(CONTROL), request.json)
        return routes.answer(state, request)

    def _send(self, reply: Reply, closing: bool) -> None:
        headers = {"Content-Type": reply.content_type, "Content-Length": str(len(reply.body)), **reply.headers}
        headers["Date"] = self.date_time_string(self.server.control.state.now())
        if closing:
            headers["Connection"] = "close"
        lines = [f"HTTP/1.1 {reply.status} {self.responses.get(reply.status, ('Unknown',))[0]}"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        self.connection.sendall("\r\n".join([*lines, "", ""]).encode() + reply.body)
        for block in reply.blocks:
            self.connection.sendall(block)
        if closing:
            self.close_connection = True
            # Closing on unread bytes would reset the connection before the caller had read the answer.
            with suppress(OSError):
                self.connection.shutdown(socket.SHUT_WR)
                self.connection.settimeout(5)
                while self.connection.recv(BLOCK):
                    pass


def serve(directory: Path, port: int = 0, apply_seconds: float = 3.0) -> None:
    """Serve until SIGTERM or SIGINT. Once listening, write the API's address to `directory/url`."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _listen(directory, port) as server, suppress(KeyboardInterrupt):
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, signal.default_int_handler)
        origin = f"http://127.0.0.1:{server.server_address[1]}"
        state = SandboxState(connect(directory), directory / "blobs", origin, Options(apply_seconds=apply_seconds))
        tenants.fail_interrupted_applies(state)
        server.control = ControlApi(state)
        (directory / "port").write_text(str(server.server_address[1]))
        draft = directory / "url.new"
        draft.write_text(f"{origin}/v1")
        draft.replace(directory / "url")
        server.serve_forever()


def _listen(directory: Path, port: int) -> Server:
    if not port:
        # The same port keeps the file URLs that callers stored working.
        with suppress(OSError, ValueError):
            return Server(("127.0.0.1", int((directory / "port").read_text())), Handler)
    return Server(("127.0.0.1", port), Handler)
