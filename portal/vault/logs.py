import json
import logging
from contextvars import ContextVar
from datetime import UTC, datetime

from portal.vault.redaction import redact

current_job: ContextVar[int | None] = ContextVar("current_job", default=None)


class JsonFormatter(logging.Formatter):
    """One redacted JSON object a line."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "job": current_job.get(),
            "message": redact(record.getMessage()),
            "traceback": redact(self.formatException(record.exc_info)) if record.exc_info else None,
        }
        return json.dumps({name: value for name, value in entry.items() if value is not None}, ensure_ascii=False)
