"""The log: one line an event, as text or JSON, with the id of the request that caused it."""

import json
import logging
import os
import re
import secrets
from contextvars import ContextVar
from datetime import UTC, datetime
from itertools import count
from typing import Any

logger = logging.getLogger("inferd")

_request_id: ContextVar[bytes] = ContextVar("request_id", default=b"")
_SAFE_ID = re.compile(rb"[\w.:/+=-]{1,128}")
_PROCESS = secrets.token_hex(4).encode()
_numbers = count(1)


def begin_request(given_id: bytes | None) -> bytes:
    """The id of this task's request: the client's own if that is plain, else a new one."""
    _request_id.set(request_id := plain_id(given_id) or new_id())
    return request_id


def plain_id(given_id: bytes | None) -> bytes | None:
    return given_id if given_id and _SAFE_ID.fullmatch(given_id) else None


def new_id() -> bytes:
    return b"%b-%x" % (_PROCESS, next(_numbers))


def _name_process() -> None:
    """Forked workers would otherwise all give the same ids."""
    global _PROCESS
    _PROCESS = secrets.token_hex(4).encode()


os.register_at_fork(after_in_child=_name_process)


def fields(**values: object) -> dict[str, Any]:
    """For a logging call's `extra`: values to be written by name."""
    return {"fields": values}


class Formatter(logging.Formatter):
    """Escapes whatever could end a line or steer a terminal, since clients choose some of it."""

    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        named = dict(getattr(record, "fields", {}))
        if request_id := _request_id.get():
            named["request_id"] = request_id.decode()
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        if self._as_json:
            event: dict[str, object] = {
                "time": time,
                "level": record.levelname,
                "message": record.getMessage(),
            }
            event |= named | {"pid": record.process} | ({"traceback": trace} if trace else {})
            return json.dumps(event)
        pairs = (f"{name}={json.dumps(each, ensure_ascii=False)}" for name, each in named.items())
        line = " ".join([time, record.levelname, record.getMessage(), *pairs])
        return "\n    ".join(map(_printable, [line, *trace.splitlines()]))


def _printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def configure(log_format: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(as_json=log_format == "json"))
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(capture=True)
    logger.setLevel(logging.INFO)
