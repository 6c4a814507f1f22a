"""uvicorn's HTTP connection, with limits on a client that keeps the server waiting."""

import json
import logging
from typing import Literal

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from service.logs import fields

logger = logging.getLogger("inferd")

MAX_HEAD_BYTES = 64 << 10
_BYTES_OF_PROGRESS = 1024  # or a byte now and then would keep a body's place for ever

Awaited = Literal["first request", "next request", "head", "body", "reading"]


class WatchedConnection(HttpToolsProtocol):
    """It keeps no timer. The server calls `watch` on every connection, a few times a second."""

    receiving: Literal["head", "body"] | None = None  # None between requests
    requests = 0
    _received = 0  # bytes, since the start of the latest request
    _last_seen: object = None
    _waited = 0.0

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        super().data_received(data)
        is_endless = self.receiving == "head" and self._received > MAX_HEAD_BYTES
        if is_endless and not self.transport.is_closing():
            self._refuse(431, "too_large", "the request's head is over the limit of 64 KiB")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self.receiving, self._received = "head", 0
        self.requests += 1

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self.receiving = "body"

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self.receiving = None

    def timeout_keep_alive_handler(self) -> None:
        """`watch` does this, for replies that bypass uvicorn too."""

    def watch(self, elapsed: float, limit: float) -> str | None:
        """End the connection if it has waited too long. Gives the code of the error, if it is one.

        Seconds are counted here and not read off a clock, so a busy server blames no client.
        """
        awaited, progress = self._awaited()
        if awaited is None or (awaited, progress, self.requests) != self._last_seen:
            self._last_seen, self._waited = (awaited, progress, self.requests), 0.0
            return None
        self._waited += elapsed
        if self._waited < (self.timeout_keep_alive if awaited == "next request" else limit):
            return None
        self._waited = 0.0
        if awaited in ("first request", "next request"):
            self.transport.close()
            return None
        if awaited == "reading":
            _log(499, "stalled", f"the client read nothing for {limit:g} s (--stall-timeout)")
            self.transport.abort()
        else:
            reason = f"the request's {awaited} was stalled for {limit:g} s (--stall-timeout)"
            self._refuse(408, "stalled", reason)
        return "stalled"

    def _awaited(self) -> tuple[Awaited | None, int]:
        """What the client has to do next, if anything, and a number that changes as it does so."""
        if unsent := self.transport.get_write_buffer_size():
            return "reading", unsent
        cycle = self.cycle
        is_answering = cycle is not None and not cycle.response_complete
        if self.receiving == "body":
            is_held_up = self.flow.read_paused or self.pipeline or cycle.waiting_for_100_continue
            is_wanted = not (is_answering and is_held_up)
            return "body" if is_wanted else None, self._received // _BYTES_OF_PROGRESS
        if is_answering:
            return None, 0
        return self.receiving or ("next request" if self.requests else "first request"), 0

    def _refuse(self, status: int, code: str, reason: str) -> None:
        _log(status, code, reason)
        cycle, is_in_body = self.cycle, self.receiving == "body"
        if cycle is None or (not cycle.response_started if is_in_body else cycle.response_complete):
            body = json.dumps({"error": reason, "code": code}).encode()
            lines = b"content-type: application/json\r\ncontent-length: %d\r\n" % len(body)
            self.transport.write(STATUS_LINE[status] + lines + b"connection: close\r\n\r\n" + body)
        if cycle:
            cycle.disconnected = True
        self.transport.close()


def _log(status: int, code: str, reason: str) -> None:
    logger.info("Closed a connection", extra=fields(status=status, code=code, error=reason))
