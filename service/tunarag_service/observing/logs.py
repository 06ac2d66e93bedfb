"""One JSON object a line, with the request's ids and without content."""

import json
import logging
import traceback
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

request_fields: ContextVar[dict[str, str]] = ContextVar("tunarag_request")
"""Filled in as the request is read. The work that it starts inherits them."""

_OWN = "tunarag", "tunarag_service"
_TRUSTED = *_OWN, "uvicorn"


class JsonFormatter(logging.Formatter):
    """Frameworks log prompts and exception messages, so of their records only the origin is kept."""

    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
        }
        if record.name.partition(".")[0] in _TRUSTED:
            text = record.getMessage()
            # When start-up fails, uvicorn logs a whole traceback as a message.
            line["message"] = text.splitlines()[0] if text.startswith("Traceback") else text
            line |= getattr(record, "fields", {})
        else:
            line["message"] = f"withheld, as it may hold content; from {record.filename}:{record.lineno}"
        line |= request_fields.get({})
        if record.exc_info and record.exc_info[0]:
            frames = traceback.walk_tb(record.exc_info[2])
            line["exception"] = record.exc_info[0].__name__
            line["stack"] = [f"{frame.f_code.co_filename}:{number}" for frame, number in frames][-12:]
        return json.dumps(line)


def log_as_json() -> None:
    """To standard error. A program that has set up the root logger keeps its own handlers there."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    for name in _TRUSTED:
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(logging.INFO if name in _OWN else logging.WARNING)
