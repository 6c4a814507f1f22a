"""Inference in our own protocol. The app calls `answer` directly, ahead of FastAPI's routing."""

import math
import re
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple, cast

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field, JsonValue
from python_multipart.multipart import parse_options_header

from engine import Session, ValueSpec
from service.api.bodies import BINARY_SCHEMA, documented_body
from service.api.call import Call, Headers
from service.api.models import ModelId, Reference
from service.codecs import FORMATS, Format, Reply, reply_format, request_format
from service.codecs.arrays import select_outputs
from service.codecs.format import JSON_TYPE, Body, Decoded
from service.codecs.json_format import InferRequest
from service.errors import BadRequestError, quote
from service.processing import Processor, Variant
from service.processing.images import split_form
from service.processing.processor import Selection, not_taken
from service.processing.rows import read_rows
from service.processing.text import read_pairs, read_texts
from service.scheduling import Inference
from service.scheduling.exchange import RunRequest
from service.store import Version

INFER_PATH = re.compile(r"/models/([^/]+)(?:/versions/([^/]+))?/infer")
_TYPE_HEADERS = {name: [(b"content-type", name.encode())] for name in FORMATS}
JSON_HEADERS = _TYPE_HEADERS[JSON_TYPE]

_MULTIPART = b"multipart/form-data"


async def answer(inference: Inference, call: Call, model_id: str, reference: str | None) -> None:
    exchange = OwnExchange(call)
    answer = await inference.answer(model_id, reference, call, exchange, exchange.prepare)
    await call.reply(answer, exchange.reply_headers)


def truncation_headers(truncated: list[bool]) -> list[tuple[bytes, bytes]]:
    return [(b"inferd-truncated", b"%d" % sum(truncated))]


class _Prepared(NamedTuple):
    processor: Processor
    selection: Selection
    feeds: dict[str, Any]


class OwnExchange:
    __slots__ = (
        "_call",
        "_given",
        "_has_images",
        "_names",
        "_outputs",
        "_prepared",
        "_type",
        "compresses",
        "reply_headers",
        "timeout",
        "truncated",
        "wanted",
    )

    reply_headers: Headers
    wanted: Format

    def __init__(self, call: Call) -> None:
        self._call = call
        self._type = call.headers.get(b"content-type", b"")
        self._given = request_format(self._type)
        self.compresses = self._given.compresses
        self.truncated: list[bool] | None = None
        self._prepared: _Prepared | None = None
        self._names: list[str] | None = None
        self._outputs: Sequence[ValueSpec] = []
        self._has_images = self._type.lower().startswith((b"image/", _MULTIPART))
        self.timeout: float | None = None
        if call.scope["query_string"]:
            query = call.query()
            self._names = [name for name in ",".join(query.get("outputs", [])).split(",") if name]
            self.timeout = _seconds(query["timeout"][-1]) if "timeout" in query else None

    def prepare(self, body: bytes, version: Version, processor: Processor) -> Variant:
        if self._has_images:
            feeds, names, kind = processor.pixels(self._images(body)), None, "image"
        else:
            feeds, names, kind, content = self._read(body, version, processor.inputs)
            if kind in ("text", "pairs"):
                items = read_pairs(content) if kind == "pairs" else read_texts(content, kind)
                feeds, _, self.truncated = processor.tokens(items)
        selection = processor.select(self._names or names, kind)
        self._prepared = _Prepared(processor, selection, feeds)
        self._negotiate(selection.outputs)
        return selection.variant

    def decode(self, body: bytes, version: Version, session: Session) -> RunRequest:
        if self._prepared and version.signature.processing:
            return self._prepared.selection.names_in_graph, self._prepared.feeds
        if self._has_images:
            raise not_taken("images")
        feeds, names, kind, _ = self._read(body, version, session.inputs)
        if kind in ("text", "pairs"):
            raise not_taken("text")
        if names := self._names or names:
            self._negotiate(outputs := select_outputs(names, session.outputs))
            return [spec.name for spec in outputs], feeds
        if self._outputs is not session.outputs:
            self._negotiate(session.outputs)
        return None, feeds

    def _read(self, body: bytes, version: Version, inputs: Sequence[ValueSpec]) -> Decoded:
        decoded = self._given.decode(body, inputs, self._call.limit)
        if decoded.kind != "rows":
            return decoded
        columns = cast(list[str] | None, version.content.options.get("columns"))
        return decoded._replace(feeds=read_rows(decoded.content, inputs, columns))

    def _images(self, body: bytes) -> list[bytes]:
        media_type, parameters = parse_options_header(self._type)
        if media_type.lower() != _MULTIPART:
            return [body]
        return split_form(body, parameters.get(b"boundary", b""))

    def _negotiate(self, outputs: Sequence[ValueSpec]) -> None:
        self.wanted = reply_format(self._call.headers.get(b"accept", b""), self._given, outputs)
        self._outputs, self.reply_headers = outputs, _TYPE_HEADERS[self.wanted.media_type]

    def encode(self, version: Version, values: list[Any]) -> Body:
        if self._prepared and version.signature.processing:
            values = self._prepared.processor.finish(self._prepared.selection, values)
            if self.truncated:
                self.reply_headers = [*self.reply_headers, *truncation_headers(self.truncated)]
        results = list(zip(self._outputs, values, strict=True))
        return self.wanted.encode(Reply(version.id, version.version, results, self.truncated))


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise BadRequestError(f"'timeout' must be a number of seconds above 0, not {quote(text)}")
    return seconds


# The same two routes as FastAPI knows them. They are never called, and serve only
# the OpenAPI schema and 405s.

router = APIRouter(prefix="/models", tags=["inference"])


class Tensor(BaseModel):
    dtype: str
    shape: list[int]
    data: JsonValue


class InferReply(BaseModel):
    model: str
    version: int
    outputs: dict[str, Tensor | list[Tensor] | JsonValue]
    truncated: list[bool] | None = Field(default=None, description="Whether each text was cut.")


_BINARY = {media_type: BINARY_SCHEMA for media_type in FORMATS if media_type != JSON_TYPE}
_IMAGES = {
    "image/*": BINARY_SCHEMA,
    _MULTIPART.decode(): {"properties": {"images": {"type": "array", "items": BINARY_SCHEMA}}},
}
_DOCUMENTED: dict[str, Any] = {
    "response_model": InferReply,
    "responses": {200: {"content": {name: {"schema": each} for name, each in _BINARY.items()}}},
    "openapi_extra": documented_body(
        {JSON_TYPE: InferRequest.model_json_schema(), **_BINARY, **_IMAGES}
    ),
}
Outputs = Annotated[str | None, Query(description="The outputs wanted, with commas between them.")]
Timeout = Annotated[float | None, Query(gt=0, description="Seconds, capped by the server's limit.")]


@router.post("/{id}/infer", **_DOCUMENTED)
async def infer(model_id: ModelId, outputs: Outputs = None, timeout: Timeout = None) -> None:
    """Run the version that the bare id serves."""


@router.post("/{id}/versions/{version}/infer", **_DOCUMENTED)
async def infer_version(
    model_id: ModelId, reference: Reference, outputs: Outputs = None, timeout: Timeout = None
) -> None:
    """Run one version."""
