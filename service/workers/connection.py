"""One client's connection. It offers small inference requests to `Express`, ahead of the parser.

Bytes that are not answered that way reach uvicorn's parser just as they came, and so the ASGI app.
"""

from typing import Any

from service.api.call import SEND_WHOLE, HttpExchange
from service.codecs.format import Pieces
from service.workers.express import Express
from service.workers.heads import Head
from service.workers.stalls import WatchedConnection

_LONGEST_HEAD = 4096  # that is worth remembering


class Connection(WatchedConnection):
    # The request that waits for the end of the turn
    head: Head = None  # type: ignore[assignment]
    body: bytes
    exchange: HttpExchange

    def __init__(self, express: Express, **for_uvicorn: Any) -> None:
        super().__init__(**for_uvicorn)
        self._express = express
        self._unparsed = b""
        self._joined_bytes = 0  # how many of those are the request that waits
        self._common_headers: list[tuple[bytes, bytes]] | None = None

    def data_received(self, data: bytes) -> None:
        self._unparsed = data = self._unparsed + data
        if self._joined_bytes:
            return None
        is_free = not (self.receiving or self.flow.write_paused) and (
            self.cycle is None or self.cycle.response_complete
        )
        if is_free and self._express.is_open and data.startswith(b"POST "):
            end = data.find(b"\r\n\r\n", 0, _LONGEST_HEAD)
            if end > 0 and (head := self._express.read_head(self.server, data[:end])):
                body = data[end + 4 :]
                if len(body) == head.body_length:
                    if head is not self.head:
                        self.head, self.exchange = head, head.new_exchange(head.call)
                    self.body, self._joined_bytes = body, len(data)
                    return self._express.join(self)
                if not body:  # many clients write it separately
                    return None
        return self._parse()

    def send_answer(self, header_lines: bytes, body: bytes) -> None:
        if self._joined_bytes:
            self.requests += 1
            self._unparsed = self._unparsed[self._joined_bytes :]
            self._send(header_lines, [body])

    def resume(self) -> None:
        self._joined_bytes = 0
        if self._unparsed:
            self._parse()

    def _parse(self) -> None:
        data, self._unparsed = self._unparsed, b""
        if not self.transport.is_closing():
            super().data_received(data)

    def _send(self, header_lines: bytes, body: Pieces) -> None:
        """A 200 in one system call. ASGI sends the head and the body apart."""
        if (common := self.server_state.default_headers) is not self._common_headers:
            self._common_headers = common  # which uvicorn renews each second, for the date
            self._start = b"HTTP/1.1 200 OK\r\n" + b"".join(b"%b: %b\r\n" % each for each in common)
        if not self.transport.is_closing():
            self.transport.writelines([self._start + header_lines + b"\r\n", *body])

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self.scope[SEND_WHOLE] = self._send_whole  # type: ignore[literal-required]

    def _send_whole(self, scope: object, header_lines: bytes, body: Pieces) -> bool:
        """For the app. Says False, and leaves it to ASGI, if the connection needs special care."""
        cycle = self.cycle  # the latest request's, which is another's if they are pipelined
        if cycle.scope is not scope or not cycle.keep_alive or self.flow.write_paused:
            return False
        self._send(header_lines, body)
        cycle.response_started = cycle.response_complete = True
        self.flow.resume_reading()
        return True

    def watch(self, elapsed: float, limit: float) -> str | None:
        if not self._joined_bytes:
            self.resume()  # with a head whose body is slow to follow
        return super().watch(elapsed, limit)

    def shutdown(self) -> None:
        """The app answers any request that has begun, and then closes the connection."""
        self.resume()
        super().shutdown()
