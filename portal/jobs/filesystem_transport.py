"""kombu's filesystem transport, with messages that appear whole.

The stock one creates a message's file before it writes it, and a worker that reads it in between exits. A kombu
transport is made by overriding underscored methods; tests/portal/jobs/test_broker.py fails if kombu stops calling them.
"""

import time
import uuid
from pathlib import Path
from queue import Empty
from typing import Any

from kombu.transport import filesystem
from kombu.utils.json import dumps, loads


class Channel(filesystem.Channel):
    def _folder(self, queue: str) -> Path:
        return Path(self.data_folder_in, queue)

    def _new_queue(self, queue: str, **kwargs: Any) -> None:
        self._folder(queue).mkdir(exist_ok=True)

    def _put(self, queue: str, payload: Any, **kwargs: Any) -> None:  # type: ignore[override]
        self._new_queue(queue)
        draft = self._folder(queue) / f"{time.time_ns()}-{uuid.uuid4().hex}.draft"
        draft.write_text(dumps(payload))
        draft.rename(draft.with_suffix(".msg"))

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        for message in sorted(self._folder(queue).glob("*.msg")):
            try:
                text = message.read_text()
                # Only one worker's unlink succeeds.
                message.unlink()
                return loads(text)
            except (FileNotFoundError, ValueError):
                continue
        raise Empty

    def _size(self, queue: str) -> int:
        return len(list(self._folder(queue).glob("*.msg")))

    def _queue_bind(self, *args: Any) -> None:
        """Messages go straight to their queue, so there is no routing table to keep."""

    def get_table(self, exchange: str) -> list[Any]:
        return []


class Transport(filesystem.Transport):
    Channel = Channel
