"""The portal's long-running processes, and a supervisor that forks them.

Forking one loaded parent starts them in a fraction of the time, and memory, that separate interpreters take.
"""

import fcntl
import gc
import logging
import multiprocessing
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError
from django.db import connections
from gunicorn.app.base import BaseApplication
from gunicorn.glogging import Logger

from portal.core.files import allow_many_open_files
from portal.horusbi.transport import KEEPALIVE
from portal.jobs import worker
from portal.ops.request_body import read_directly

log = logging.getLogger(__name__)
Program = Callable[[], None]
WEB_PROCESSES = 2
SANDBOX = "sandbox"


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), backlog=1024)
    except (OSError, OverflowError) as error:
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        raise CommandError(f"Cannot listen on {host}:{port} ({cause}). Choose another port with --port.") from None
    # Connections inherit these, so a sender who vanishes gives its thread back.
    for option in KEEPALIVE:
        listener.setsockopt(*option)
    return listener


def lock_folder(folder: Path, program: str) -> None:
    """Refuse to be the second such program in a folder. The lock ends with this process, and no child inherits it."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor = os.open(folder / f"{program}.lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        raise CommandError(
            f"A {program} is already running on {folder} (process {os.read(descriptor, 20).decode()}). "
            "Use that one, stop it first, or set another PORTAL_DATA_DIR."
        ) from None
    os.ftruncate(descriptor, 0)
    os.write(descriptor, str(os.getpid()).encode())


class PropagatingLogger(Logger):
    def setup(self, cfg: Any) -> None:
        """Remove gunicorn's own handler, which writes plain, unredacted lines."""
        super().setup(cfg)
        self.error_log.handlers.clear()
        self.error_log.propagate = True


class WebServer(BaseApplication):
    def __init__(self, listener: socket.socket, processes: int) -> None:
        self.options = {
            "bind": f"fd://{listener.fileno()}",
            "workers": processes,
            "worker_class": "gthread",
            # An upload keeps its thread for as long as the sender takes, and one process may be given all of them.
            # Threads start only when needed.
            "threads": 256,
            "worker_connections": 2000,
            "keepalive": 30,
            "graceful_timeout": 20,
            "pre_request": read_directly,
            "logger_class": PropagatingLogger,
            "loglevel": "warning",
            "control_socket_disable": True,
        }
        allow_many_open_files()
        super().__init__()

    def load_config(self) -> None:
        for name, value in self.options.items():
            self.cfg.set(name, value)

    def load(self) -> Any:
        from portal.wsgi import application

        return application


def web(listener: socket.socket) -> dict[str, Program]:
    return {"web": lambda: WebServer(listener, WEB_PROCESSES).run()}


def workers(queues: list[str]) -> dict[str, Program]:
    worker.preload()
    return {f"worker {queue}": partial(worker.work, queue) for queue in queues}


def fork(name: str, program: Program) -> BaseProcess:
    connections.close_all()
    # Keeps the collector from touching, and so copying, the pages that children share.
    gc.freeze()
    process = multiprocessing.get_context("fork").Process(target=_child, args=(program,), name=name)
    process.start()
    return process


def _child(program: Program) -> None:
    # Its own group, so that Ctrl-C reaches only the supervisor, which stops things in order.
    os.setpgid(0, 0)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    program()


def _die_with_parent() -> None:
    parent = os.getppid()
    while os.getppid() == parent:
        time.sleep(1)
    os.killpg(0, signal.SIGKILL)


class Supervisor:
    """Restarts what dies. On leaving, it gives its children `grace_seconds` to finish; leases cover the rest."""

    def __init__(self, grace_seconds: float) -> None:
        self.grace_seconds = grace_seconds
        self.programs: dict[str, Program] = {}
        self.children: dict[str, BaseProcess] = {}

    def __enter__(self) -> "Supervisor":
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.default_int_handler)
        return self

    def start(self, programs: dict[str, Program]) -> None:
        self.programs |= programs
        self.children |= {name: fork(name, program) for name, program in programs.items()}

    def watch(self) -> None:
        while True:
            wait([child.sentinel for child in self.children.values()], timeout=1)
            for name, child in list(self.children.items()):
                if not child.is_alive():
                    log.warning("%s stopped with code %s; starting it again.", name, child.exitcode)
                    time.sleep(1)
                    self.start({name: self.programs[name]})

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> bool:
        deadline = time.monotonic() + self.grace_seconds
        # The sandbox goes last, so that calls under way can end.
        groups = [[c for name, c in self.children.items() if (name == SANDBOX) == last] for last in (False, True)]
        try:
            for group in groups:
                for child in group:
                    child.terminate()
                for child in group:
                    child.join(max(deadline - time.monotonic(), 0.5))
        finally:
            for child in self.children.values():
                if child.is_alive() and child.pid:
                    os.killpg(child.pid, signal.SIGKILL)
        return error_type is KeyboardInterrupt
