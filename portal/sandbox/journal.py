"""The log of calls, kept in memory and free of secret values."""

import threading
import time
from collections import Counter, deque

from .records import Call
from .wire import Request


class Journal:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls: deque[Call] = deque(maxlen=500_000)
        self._in_flight: Counter[str] = Counter()
        self.peaks: Counter[str] = Counter()

    def begin(self, request: Request) -> Call:
        call = Call(
            route=request.route,
            path=request.path,
            at=time.time(),
            external_id=request.json.get("external_id"),
            fields=list(request.json),
            template={key: request.json[key] for key in ("templateId", "templateGroupId") if key in request.json},
            fault=request.fault,
            tenant_id=request.tenant_id,
        )
        with self._lock:
            self._calls.append(call)
            self._in_flight[call.route] += 1
            self.peaks[call.route] = max(self.peaks[call.route], self._in_flight[call.route])
        return call

    def end(self, call: Call) -> None:
        with self._lock:
            call.finished = time.time()
            self._in_flight[call.route] -= 1

    def calls(self, route: str | None) -> list[Call]:
        with self._lock:
            return [call for call in self._calls if route in (None, call.route)]
