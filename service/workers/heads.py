"""What the head of an HTTP request says, worked out once for all the requests that repeat it."""

from collections.abc import Callable
from contextvars import Context
from typing import Any, NamedTuple

import httptools

from service import v2
from service.api import infer
from service.api.access import Access
from service.api.call import Call, HttpExchange
from service.errors import ServiceError
from service.logs import plain_id
from service.scheduling.inference import SMALL_BODY_BYTES

_PROTOCOLS: dict[Any, Callable[[Call], HttpExchange]] = {
    infer.INFER_PATH: infer.OwnExchange,
    v2.INFER_PATH: v2.V2Exchange,
}
_NEED_CARE = {b"transfer-encoding", b"expect", b"upgrade"}

Address = tuple[str, int | None] | None


class Head(NamedTuple):
    """That of a small inference request, which its sender is allowed to make."""

    model: tuple[str, str | None]  # the id, and the version's number or alias
    body_length: int
    request_id: bytes | None  # the client's own
    call: Call  # which has no body, and no way to reply
    new_exchange: Callable[[Call], HttpExchange]


class _Parsed:
    """Receives the parser's calls."""

    def __init__(self) -> None:
        self.url = b""
        self.headers: list[tuple[bytes, bytes]] = []
        self.parser = httptools.HttpRequestParser(self)
        self.is_plain_post = False

    def on_url(self, url: bytes) -> None:
        self.url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        parser = self.parser
        is_post = parser.get_method() == b"POST" and parser.get_http_version() == "1.1"
        self.is_plain_post = is_post and parser.should_keep_alive()


def read_head(app: Any, access: Access, server: Address, text: bytes) -> Head | None:
    """`text` is all that comes before the empty line. None for any other kind of request."""
    parsed = _Parsed()
    try:
        parsed.parser.feed_data(text + b"\r\n\r\n")
        url = httptools.parse_url(parsed.url)
    except (httptools.HttpParserError, httptools.HttpParserUpgrade):
        return None
    finally:
        del parsed.parser  # each holds the other
    if not parsed.is_plain_post or not url.path or b"%" in url.path:
        return None
    path = url.path.decode("latin-1")
    scope = {
        "type": "http",
        "app": app,
        "server": server,
        "method": "POST",
        "path": path,
        "query_string": url.query or b"",
        "headers": parsed.headers,
    }
    # A call makes its id that of the log's lines, which this one must not.
    call = Context().run(Call, scope, _absent, _absent, app.settings.max_request_size)
    length = call.headers.get(b"content-length", b"")
    is_small = length.isdigit() and len(length) < 10 and int(length) <= SMALL_BODY_BYTES
    if not is_small or int(length) > call.limit or not _NEED_CARE.isdisjoint(call.headers):
        return None
    for pattern, new_exchange in _PROTOCOLS.items():
        if match := pattern.fullmatch(path):
            try:
                access.check(call, path)
                if new_exchange(call).compresses:
                    return None
            except ServiceError:
                return None
            request_id = plain_id(call.headers.get(b"x-request-id"))
            return Head((match[1], match[2]), int(length), request_id, call, new_exchange)
    return None


async def _absent(*_: object) -> Any:
    raise NotImplementedError("a head has no connection")
