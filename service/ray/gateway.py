"""Takes requests from Ray's proxy, and tells Ray which model each is for."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import orjson
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
from prometheus_client.registry import Collector
from ray.exceptions import RayError
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from service.api import embeddings
from service.api.access import Access
from service.api.bodies import check_declared_length
from service.api.call import Call
from service.api.failures import failure_in_protocol
from service.errors import OverloadedError, ServiceError
from service.metrics import Snapshot
from service.names import is_id
from service.ray.messages import Body, Question, Reply
from service.settings import Settings

_MODEL_PATH = re.compile(r"(?:/v2|/v2/repository|/console)?/models/([^/]+)")
_UPLOAD = re.compile(r"PUT /models/[^/]+|POST /models")
_HTTP_SCOPE = (
    *("type", "asgi", "http_version", "scheme", "client", "server", "method"),
    *("path", "raw_path", "root_path", "query_string", "headers"),
)
_SCRAPE_SECONDS = 5


class Gateway:
    def __init__(self, arguments: dict[str, Any], replicas: Any) -> None:
        self._settings = Settings(**arguments)
        self._access = Access(self._settings, store=None)
        self._replicas = replicas

    async def __call__(self, request: Request) -> Response:
        path = request.scope["path"].removeprefix(request.scope["root_path"])
        body = Body()
        is_whole = request.method in ("GET", "HEAD") or await self._read(request, path, body)
        scope = {key: request.scope[key] for key in _HTTP_SCOPE}
        replicas = self._replicas
        if is_whole and (model_id := model_of(path, body.end)):
            replicas = replicas.options(multiplexed_model_id=model_id)
        try:
            reply: Reply = await replicas.answer.remote(Question(scope, body, is_whole))
            if path == "/metrics" and reply.status == 200:
                return await self._metrics()
        except (RayError, TimeoutError):
            lost = OverloadedError("a replica was lost while it had this request")
            return failure_in_protocol(request, lost.status, lost.code, str(lost))
        return _response(reply)

    async def _read(self, request: Request, path: str, body: Body) -> bool:
        """False as soon as the replica is sure to refuse, so that Ray stores no more than that."""
        is_upload = _UPLOAD.fullmatch(f"{request.method} {path}")
        limit = self._settings.max_upload_size if is_upload else self._settings.max_request_size
        call = Call(request.scope, request.receive, _never_send, limit)
        try:
            self._access.check(call, path)
            check_declared_length(call.headers.get(b"content-length", b""), limit, "")
        except ServiceError:
            return False
        async for chunk in request.stream():
            await body.append(chunk)
            if body.size > limit:
                return False
        return True

    async def _metrics(self) -> Response:
        answers = self._replicas.broadcast("snapshot")
        results = await answers.results_async(timeout_s=_SCRAPE_SECONDS, return_exceptions=True)
        snapshots = dict(each for each in results if not isinstance(each, BaseException))
        text = await asyncio.to_thread(generate_latest, _ByReplica(snapshots))
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


def model_of(path: str, body: bytes | bytearray) -> str | None:
    """The id that a request names. It only steers the request, which the replica judges."""
    name = ""
    if match := _MODEL_PATH.match(path):
        name = match[1]
    elif embeddings.PATH.fullmatch(path):
        with suppress(ValueError, TypeError, KeyError):
            name = str(orjson.loads(body)["model"]).partition(":")[0]
    return name if is_id(name) else None


def _response(reply: Reply) -> Response:
    body, status = reply.body, reply.status
    response = (
        StreamingResponse(body.pieces(), status)
        if body.stored
        else Response(bytes(body.end), status)
    )
    # Ray's proxy adds the request's id again.
    response.raw_headers = [each for each in reply.headers if each[0] != b"x-request-id"]
    return response


async def _never_send(message: object) -> None:
    raise AssertionError("replies come from replicas")


@dataclass
class _ByReplica(Collector):
    """A label and not a sum, which would fall whenever a replica went."""

    snapshots: dict[str, Snapshot]

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        for replica, snapshot in self.snapshots.items():
            for part in snapshot.collect():
                empty = Metric(part.name, part.documentation, part.type)
                family = families.setdefault(part.name, empty)
                for sample in part.samples:
                    family.add_sample(
                        sample.name, sample.labels | {"replica": replica}, sample.value
                    )
        return iter(families.values())
