"""Inference. The app calls `Inference` directly, ahead of FastAPI's routing and validation."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import Annotated, Any, NamedTuple

from fastapi import APIRouter, Query
from pydantic import BaseModel, JsonValue
from starlette.requests import Request
from starlette.responses import Response

from engine import Session, ValueSpec
from service.api.bodies import BINARY_SCHEMA, documented_body, read_body
from service.api.models import ModelId, Reference
from service.codecs import FORMATS, Reply, reply_format, request_format
from service.codecs.format import JSON_TYPE
from service.codecs.json_format import InferRequest
from service.errors import BadInputError, quote, quote_all
from service.registry import Registry
from service.store import Version

INFER_PATH = re.compile(r"/models/([^/]+)(?:/versions/([^/]+))?/infer")


class _Job(NamedTuple):
    request: Request
    body: bytes
    version: Version
    session: Session
    queued: float


class Inference:
    def __init__(self, registry: Registry, max_request_size: int) -> None:
        self._registry = registry
        self._limit = max_request_size
        self._threads = ThreadPoolExecutor(thread_name_prefix="inferd-run")

    async def __call__(self, request: Request, model_id: str, reference: str | None) -> Response:
        body = await read_body(request, self._limit, "--max-request-size")
        queued = perf_counter()
        version, session = await self._registry.session(model_id, reference)
        job = _Job(request, body, version, session, queued)
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._answer, job)

    def _answer(self, job: _Job) -> Response:
        """Everything that grows with the tensors, in one trip off the event loop."""
        request, body, version, session, queued = job
        started = perf_counter()
        given = request_format(request.headers.get("content-type", ""))
        feeds, names = given.decode(body, session.inputs, self._limit)
        outputs = _select(session, _names_in_query(request) or names)
        wanted = reply_format(",".join(request.headers.getlist("accept")), given, outputs)
        decoded = perf_counter()
        values = session.run([spec.name for spec in outputs], feeds)
        ran = perf_counter()
        results = list(zip(outputs, values, strict=True))
        content = wanted.encode(Reply(version.id, version.version, results))
        phases = {
            "decode": decoded - started,
            "queue": started - queued,
            "run": ran - decoded,
            "encode": perf_counter() - ran,
        }
        timing = ", ".join(f"{name};dur={seconds * 1000:.3f}" for name, seconds in phases.items())
        headers = {"Server-Timing": timing, "Inferd-Version": str(version.version)}
        return Response(content, headers=headers, media_type=wanted.media_type)


def _names_in_query(request: Request) -> list[str]:
    lists = request.query_params.getlist("outputs") if request.scope["query_string"] else []
    return [name for each in lists for name in each.split(",") if name]


def _select(session: Session, names: list[str] | None) -> list[ValueSpec]:
    specs = {spec.name: spec for spec in session.outputs}
    try:
        return [specs[name] for name in dict.fromkeys(names or specs)]
    except KeyError as error:
        raise BadInputError(
            f"the model has no output {quote(error.args[0])}; its outputs are {quote_all(specs)}"
        ) from None


# The same two routes as FastAPI knows them, for the OpenAPI schema and for 405s.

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


@router.post("/{id}/infer", **_DOCUMENTED)
async def infer(request: Request, model_id: ModelId, outputs: Outputs = None) -> Any:
    """Run the version that the bare id serves."""
    return await request.app.inference(request, model_id, None)


@router.post("/{id}/versions/{version}/infer", **_DOCUMENTED)
async def infer_version(
    request: Request, model_id: ModelId, reference: Reference, outputs: Outputs = None
) -> Any:
    """Run one version."""
    return await request.app.inference(request, model_id, reference)
