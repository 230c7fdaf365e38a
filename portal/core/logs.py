import json
import logging
import sys
import threading
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from portal.core.redaction import redact, redact_thoroughly

current_job: ContextVar[int | None] = ContextVar("current_job", default=None)


class JsonFormatter(logging.Formatter):
    """One redacted JSON object a line."""

    def format(self, record: logging.LogRecord) -> str:
        # Routine lines are ours and many; trouble may quote anything.
        clean = redact_thoroughly if record.exc_info or record.levelno >= logging.WARNING else redact
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "job": current_job.get(),
            "message": clean(record.getMessage()),
            "traceback": clean(self.formatException(record.exc_info)) if record.exc_info else None,
        }
        return json.dumps({name: value for name, value in entry.items() if value is not None}, ensure_ascii=False)


def capture_uncaught() -> None:
    """Log warnings and uncaught exceptions, which would otherwise reach the console unredacted."""

    def log(*error: Any) -> None:
        logging.getLogger("portal").critical("Uncaught exception", exc_info=error[:3])

    logging.captureWarnings(True)
    sys.excepthook = log
    threading.excepthook = lambda error: log(*error)
