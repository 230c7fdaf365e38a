"""Scripted and random faults: which call gets one, and what it then sees."""

import json
import random
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from . import oddities
from .wire import Hangup, Reply, Request, failure, storage_failure

ANYWHERE = (
    "drop_before",
    "drop_after",
    "gateway_timeout",
    "error_before",
    "error_after",
    "html",
    "garbage",
    "redirect",
    "rate_limit",
    "unauthorized",
    "delay",
    "delay_after",
    "hang",
    "answer_before",
    "answer_after",
    "edit",
    "odd",
)
EVERY_ROUTE = "*"
# The endpoints act these out themselves.
ONLY_ON = {
    "fail_apply": ("POST /tenants", "POST /tenant/templates/apply"),
    "reset_midway": ("PUT storage", "POST /tenant/files/upload"),
    "expire": ("PUT storage",),
}


@dataclass
class Fault:
    route: str
    kind: str
    times: int = 1
    after: int = 0
    match: str = ""
    seconds: float = 0
    status: int | None = None
    probability: float = 1
    tenant_id: int | None = None
    body: Any = None
    edits: dict[str, Any] = field(default_factory=dict)
    remove: list[str] = field(default_factory=list)
    dice: random.Random = field(default_factory=lambda: random.Random(0))
    cleared: threading.Event = field(default_factory=threading.Event)

    def __post_init__(self) -> None:
        if self.kind not in ANYWHERE and self.route not in ONLY_ON.get(self.kind, ()):
            raise ValueError(f"No fault {self.kind!r} on {self.route!r}")

    def matches(self, request: Request) -> bool:
        if self.route not in (request.route, EVERY_ROUTE) or self.tenant_id not in (None, request.tenant_id):
            return False
        return self.match in request.path or self.match in json.dumps(request.json, ensure_ascii=False)


class Script:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._faults: list[Fault] = []
        self._campaign: dict[str, tuple[random.Random, list[Fault]]] = {}

    def add(self, fault: Fault) -> None:
        with self._lock:
            self._faults.append(fault)

    def clear(self) -> None:
        with self._lock:
            while self._faults:
                self._faults.pop().cleared.set()

    def campaign(self, seed: int, faults: dict[str, list[Fault]]) -> None:
        # One generator a route, so that traffic elsewhere does not change a route's sequence.
        self._campaign = {route: (random.Random(f"{seed} {route}"), faults[route]) for route in faults}

    def next_fault(self, request: Request) -> Fault | None:
        with self._lock:
            matching = [fault for fault in self._faults if fault.times > 0 and fault.matches(request)]
            due = next((fault for fault in matching if fault.after == 0), None)
            for fault in matching:
                fault.after = max(0, fault.after - 1)
            if due:
                due.times -= 1
                return due
            if campaign := self._campaign.get(request.route):
                dice, faults = campaign
                roll = dice.random()
                for fault in faults:
                    roll -= fault.probability
                    if roll < 0:
                        return fault
        return None


def play(fault: Fault, request: Request, work: Callable[[], Reply], sleep: Callable[[float], None]) -> Reply:
    match fault.kind:
        case "drop_before":
            raise Hangup
        case "drop_after":
            work()
            raise Hangup
        case "gateway_timeout":
            background = threading.Thread(target=_unheard, args=[work], daemon=True)
            background.start()
            sleep(fault.seconds)
            if request.body.unread:
                background.join()  # It is still reading this connection.
            return _page(fault.status or 504)
        case "error_before":
            return _error(request, fault.status or 500)
        case "error_after":
            work()
            return _error(request, fault.status or 500)
        case "html":
            return _page(fault.status or 502)
        case "garbage":
            work()
            return Reply(200, b'{"status": "succ\xff\x00')
        case "redirect":
            return Reply(fault.status or 302, headers={"Location": request.path})
        case "rate_limit":
            reply = failure(429, "Too Many Requests")
            reply.headers["Retry-After"] = f"{fault.seconds:g}"
            return reply
        case "unauthorized":
            return failure(401, "Unauthorized")
        case "delay":
            sleep(fault.seconds)
        case "delay_after":
            reply = work()
            sleep(fault.seconds)
            return reply
        case "hang":
            while not fault.cleared.is_set():
                sleep(0.1)
            raise Hangup
        case "answer_before" | "answer_after":
            if fault.kind == "answer_after":
                work()
            return Reply(fault.status or 200, json.dumps(fault.body).encode())
        case "edit":
            return oddities.edit(work(), fault.edits, fault.remove)
        case "odd":
            return oddities.spoil_one_field(work(), fault.dice)
        case "reset_midway":
            request.body.cut_midway = True
    return work()


def _unheard(work: Callable[[], Reply]) -> None:
    with suppress(Hangup, OSError):
        work()


def _page(status: int) -> Reply:
    return Reply(status, f"<html><body><h1>{status}</h1><hr>gateway</body></html>".encode(), "text/html")


def _error(request: Request, status: int) -> Reply:
    if request.route == "PUT storage":
        return storage_failure(status, "InternalError", "Scripted fault")
    return failure(status, "Erro interno")
