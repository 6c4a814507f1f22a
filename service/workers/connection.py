"""uvicorn's HTTP connection, with a way to send a whole reply in one step.

ASGI sends the head and the body apart. For a small model, the second system call, the checks of
each header and a new idle timer for each reply cost more than the run.
"""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from service.api.call import SEND_WHOLE


class Connection(HttpToolsProtocol):
    _idle_timer: asyncio.TimerHandle | None = None
    _last_reply = 0.0
    _common_headers: list[tuple[bytes, bytes]] | None = None  # uvicorn renews them each second

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self.scope[SEND_WHOLE] = self._send_whole  # type: ignore[literal-required]

    def _send_whole(self, scope: object, header_lines: bytes, body: bytes) -> bool:
        """Send a 200. Says False, and leaves it to ASGI, if the connection needs special care."""
        cycle = self.cycle  # the latest request's, which is another's if they are pipelined
        is_plain = cycle.scope is scope and cycle.keep_alive
        if not is_plain or cycle.disconnected or self.flow.write_paused:
            return False
        if cycle.default_headers is not self._common_headers:
            self._common_headers = cycle.default_headers
            lines = (b"%b: %b\r\n" % header for header in cycle.default_headers)
            self._head = b"".join([b"HTTP/1.1 200 OK\r\n", *lines])
        self.transport.writelines([self._head + header_lines + b"\r\n", body])
        cycle.response_started = cycle.response_complete = True
        if self.flow.read_paused:
            self.flow.resume_reading()
        self._last_reply = self.loop.time()
        if self._idle_timer is None:
            self._close_if_idle()
        return True

    def _close_if_idle(self) -> None:
        self._idle_timer = None
        if self.timeout_keep_alive_task or not self.cycle.response_complete:
            return  # whoever sends the latest reply sets a timer
        left = self._last_reply + self.timeout_keep_alive - self.loop.time()
        if left > 0:
            self._idle_timer = self.loop.call_later(left, self._close_if_idle)
        else:
            self.transport.close()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        super().connection_lost(exc)
