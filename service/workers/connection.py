"""uvicorn's HTTP connection, with a way to send a whole reply in one step.

ASGI sends the head and the body apart. For a small model, the second system call and the checks of
each header cost more than the run.
"""

from functools import partial

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from service.api.call import SEND_WHOLE


class Connection(HttpToolsProtocol):
    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self.scope[SEND_WHOLE] = partial(_send_whole, self.cycle)  # type: ignore[literal-required]


def _send_whole(cycle: RequestResponseCycle, header_lines: bytes, body: bytes) -> bool:
    """Send a 200. Says False, and leaves it to ASGI, if the connection needs any special care."""
    if cycle.disconnected or cycle.flow.write_paused or not cycle.keep_alive:
        return False
    date = b"".join([b"%b: %b\r\n" % header for header in cycle.default_headers])
    cycle.transport.writelines([b"HTTP/1.1 200 OK\r\n%b%b\r\n" % (date, header_lines), body])
    cycle.response_started = cycle.response_complete = True
    cycle.message_event.set()
    cycle.on_response()
    return True
