"""Inference in our own protocol. The app calls `answer` directly, ahead of FastAPI's routing."""

import math
import re
from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, JsonValue

from engine import Session, ValueSpec
from service.api.bodies import BINARY_SCHEMA, documented_body
from service.api.call import Call
from service.api.models import ModelId, Reference
from service.codecs import FORMATS, Format, Reply, reply_format, request_format
from service.codecs.arrays import select_outputs
from service.codecs.format import JSON_TYPE
from service.codecs.json_format import InferRequest
from service.errors import BadRequestError, quote
from service.scheduling import Inference
from service.scheduling.exchange import RunRequest
from service.store import Version

INFER_PATH = re.compile(r"/models/([^/]+)(?:/versions/([^/]+))?/infer")


async def answer(inference: Inference, call: Call, model_id: str, reference: str | None) -> None:
    exchange = _Exchange(call)
    answer = await inference.answer(model_id, reference, call, exchange)
    await call.reply(answer, [(b"content-type", exchange.wanted.media_type.encode())])


class _Exchange:
    __slots__ = ("_call", "_given", "_names", "_outputs", "compresses", "timeout", "wanted")

    wanted: Format
    _outputs: Sequence[ValueSpec]

    def __init__(self, call: Call) -> None:
        self._call = call
        self._given = request_format(call.headers.get(b"content-type", b""))
        self.compresses = self._given.compresses
        self._names: list[str] | None = None
        self.timeout: float | None = None
        if call.scope["query_string"]:
            query = call.query()
            self._names = [name for name in ",".join(query.get("outputs", [])).split(",") if name]
            self.timeout = _seconds(query["timeout"][-1]) if "timeout" in query else None

    def decode(self, body: bytes, version: Version, session: Session) -> RunRequest:
        feeds, names = self._given.decode(body, session.inputs, self._call.limit)
        names = self._names or names
        self._outputs = outputs = (
            select_outputs(names, session.outputs) if names else session.outputs
        )
        self.wanted = reply_format(self._call.headers.get(b"accept", b""), self._given, outputs)
        return [spec.name for spec in outputs] if names else None, feeds

    def encode(self, version: Version, values: list[Any]) -> bytes:
        results = list(zip(self._outputs, values, strict=True))
        return self.wanted.encode(Reply(version.id, version.version, results))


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


_BINARY = {media_type: BINARY_SCHEMA for media_type in FORMATS if media_type != JSON_TYPE}
_DOCUMENTED: dict[str, Any] = {
    "response_model": InferReply,
    "responses": {200: {"content": {name: {"schema": each} for name, each in _BINARY.items()}}},
    "openapi_extra": documented_body({JSON_TYPE: InferRequest.model_json_schema(), **_BINARY}),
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
