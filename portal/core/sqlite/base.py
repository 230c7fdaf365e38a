"""Django's SQLite backend, with a process's writing threads taking turns.

Left to SQLite, a thread that finds the write lock taken sleeps for up to 100 ms before it looks again.
"""

import os
import threading

from django.db.backends.sqlite3 import base

_turn = threading.Lock()


def _reset() -> None:
    global _turn
    _turn = threading.Lock()


os.register_at_fork(after_in_child=_reset)


class DatabaseWrapper(base.DatabaseWrapper):
    _has_turn = False

    def _start_transaction_under_autocommit(self) -> None:
        # SQLite's own lock still decides, so going on without a turn is safe.
        self._has_turn = _turn.acquire(timeout=1)
        try:
            super()._start_transaction_under_autocommit()  # type: ignore[misc]
        except Exception:
            self._pass_turn()
            raise

    def _set_autocommit(self, autocommit: bool) -> None:
        """Every transaction ends with this call, before its on-commit hooks."""
        self._pass_turn()
        super()._set_autocommit(autocommit)  # type: ignore[misc]

    def _close(self) -> None:
        self._pass_turn()
        super()._close()  # type: ignore[misc]

    def _pass_turn(self) -> None:
        if self._has_turn:
            self._has_turn = False
            _turn.release()
