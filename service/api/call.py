"""One HTTP request and its reply, at a fraction of the cost of Starlette's classes."""

import io
from collections.abc import Callable, Iterable
from time import perf_counter
from typing import Protocol
from urllib.parse import parse_qs

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from service.api.bodies import check_declared_length
from service.codecs.format import whole
from service.errors import over_limit
from service.logs import begin_request
from service.scheduling import Answer, Exchange
from service.statistics import Phases
from service.store import Version

Headers = Iterable[tuple[bytes, bytes]]

SEND_WHOLE = "inferd.send_whole"  # in the scope, where the server is our own

_FLAG = "--max-request-size"
_ANSWER_HEADERS = (
    b"server-timing: decode;dur=%.3f, queue;dur=%.3f, run;dur=%.3f, encode;dur=%.3f\r\n"
    b"inferd-version: %d\r\n"
    b"inferd-batch-size: %d\r\n"
)


class HttpExchange(Exchange, Protocol):
    reply_headers: Headers
    """The protocol's own, once the reply is encoded."""


class Call:
    """The `Client` of an inference request."""

    __slots__ = (
        "_receive",
        "_send",
        "began",
        "headers",
        "id",
        "limit",
        "scope",
        "status",
    )

    def __init__(self, scope: Scope, receive: Receive, send: Send, limit: int) -> None:
        self.scope, self._receive, self._send = scope, receive, send
        self.limit = limit  # on the bytes of the body
        self.headers: dict[bytes, bytes] = dict(scope["headers"])  # names are in lower case
        if len(self.headers) < len(scope["headers"]):
            self.headers = _joined(scope["headers"])
        self.id = begin_request(self.headers.get(b"x-request-id"))
        self.began, self.status = perf_counter(), 200

    def query(self) -> dict[str, list[str]]:
        return parse_qs(self.scope["query_string"].decode("latin-1"))

    async def read_body(self, count: Callable[[int], None]) -> bytes:
        check_declared_length(self.headers.get(b"content-length", b""), self.limit, _FLAG)
        body = io.BytesIO()  # which grows in place, and hands over its bytes with no copy
        while (message := await self._receive())["type"] != "http.disconnect":
            body.write(chunk := message.get("body", b""))
            if body.tell() > self.limit:
                raise over_limit("the body", self.limit, _FLAG)
            if not message.get("more_body"):
                return body.getvalue()
            count(len(chunk))
        raise ClientDisconnect

    async def until_gone(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass

    async def send(self, message: Message) -> None:
        """For replies that are not answers: it adds the request's id, and notes the status."""
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message.get("headers", []), (b"x-request-id", self.id)]
        await self._send(message)

    async def reply(self, answer: Answer, headers: Headers) -> None:
        """Send a 200. The protocol's own `headers` go unchecked, so they hold no client's text."""
        lines = answer_lines(answer.version, answer.phases, answer.batch_size)
        pieces = [answer.body] if isinstance(answer.body, bytes) else answer.body
        lines += request_lines(self.id, sum(map(len, pieces)), headers)
        if SEND_WHOLE in self.scope and self.scope[SEND_WHOLE](self.scope, lines, pieces):
            return
        headers = [line.partition(b": ")[::2] for line in lines.splitlines()]
        await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        await self._send({"type": "http.response.body", "body": whole(answer.body)})


def answer_lines(version: Version, phases: Phases, batch_size: int) -> bytes:
    """The headers that the answers of one run can share."""
    decode, queue, run, encode = phases
    milliseconds = decode * 1e3, queue * 1e3, run * 1e3, encode * 1e3
    return _ANSWER_HEADERS % (*milliseconds, version.version, batch_size)


def request_lines(request_id: bytes, body_length: int, headers: Headers) -> bytes:
    lines = b"content-length: %d\r\nx-request-id: %b\r\n" % (body_length, request_id)
    for header in headers:
        lines += b"%b: %b\r\n" % header
    return lines


def _joined(headers: Headers) -> dict[bytes, bytes]:
    """A header that is repeated means its values with commas between them."""
    values: dict[bytes, list[bytes]] = {}
    for name, value in headers:
        values.setdefault(name, []).append(value)
    return {name: b",".join(each) for name, each in values.items()}
