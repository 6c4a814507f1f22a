"""The ASGI app: FastAPI, behind the access check and a short cut for inference."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from time import perf_counter
from typing import Any, Concatenate

from fastapi import Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from engine import EngineError
from service import v2
from service.api import embeddings, health, infer, models
from service.api.call import Call
from service.api.failures import (
    FAILURE,
    Failure,
    OpenAiFailure,
    V2Failure,
    documented_failures,
    failure_response,
)
from service.api.schema import share_definitions
from service.budgets import Budgets
from service.console import pages, profile, routes
from service.errors import NotReadyError, ServiceError, StoreError
from service.logs import fields
from service.metrics import Metrics
from service.registry import Registry
from service.scheduling import Inference
from service.setup import Setup
from service.startup import register_source
from service.store import Store
from service.workers.peers import Peers

logger = logging.getLogger("inferd")

_EXPECTED = (
    ServiceError,
    EngineError,
    HTTPException,
    RequestValidationError,
    ClientDisconnect,
    OSError,
)
_SECONDS_BETWEEN_SWEEPS = 600

# Answers a POST, given what its path holds: mostly an id, and a version's number or alias.
Answerer = Callable[Concatenate[Inference, Call, ...], Awaitable[None]]
_SHORT_CUTS: dict[re.Pattern[str], Answerer] = {
    infer.INFER_PATH: infer.answer,
    v2.INFER_PATH: v2.answer,
    embeddings.PATH: embeddings.answer,
    profile.PATH: profile.answer,
}
_NEED_MODELS = ("/models", "/v1/", "/v2/models", "/v2/repository")


class App(FastAPI):
    def __init__(self, setup: Setup, peers: Peers) -> None:
        super().__init__(
            title="inferd",
            summary="Upload ONNX models and run them.",
            lifespan=App._lifespan,
            exception_handlers=dict.fromkeys((*_EXPECTED, Exception), failure_response),
            responses=documented_failures(Failure),
            docs_url=None,  # FastAPI's own page loads its viewer from another site
            redoc_url=None,
        )
        settings, device, self._sources, store, self._access = setup
        self.settings, self._peers = settings, peers
        peers.offer(self._register_sources)
        self._max_request_size = settings.max_request_size
        self._logs_every_request = settings.log_requests
        budgets = Budgets(settings, device, peers)
        self.registry = Registry(store, settings, budgets, peers)
        self.inference = Inference(self.registry, budgets)
        self.metrics = Metrics(self.registry, self.inference.queues, peers)
        if not (settings.read_only or store.feed):  # a bucket's litter is not due for a day
            _sweep(store)
        self.is_ready = not self._sources
        self._starting: asyncio.Task[None] | None = None

        # This only describes the keys in the schema. `Access` enforces them.
        bearer = Depends(HTTPBearer(auto_error=False))
        as_openai, as_v2 = documented_failures(OpenAiFailure), documented_failures(V2Failure)
        self.include_router(infer.router, dependencies=[bearer])
        self.include_router(embeddings.router, dependencies=[bearer], responses=as_openai)
        self.include_router(models.router, dependencies=[bearer])
        self.include_router(v2.router, dependencies=[bearer], responses=as_v2)
        self.include_router(v2.probes, responses=as_v2)
        self.include_router(health.router)
        self.include_router(pages.router)
        self.include_router(routes.router)

    def openapi(self) -> dict[str, Any]:
        schema = super().openapi()
        share_definitions(schema["paths"], schema["components"]["schemas"])
        return schema

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await super().__call__(scope, receive, send)
        scope["app"] = self
        call = Call(scope, receive, send, self._max_request_size)
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        short_cut = _short_cut(path) if scope["method"] == "POST" else None
        try:
            self._access.check(call, path)
            if not self.is_ready and path.startswith(_NEED_MODELS):
                await self._wait_until_ready()
            if short_cut:
                answer, parts = short_cut
                await answer(self.inference, call, *parts)
        except Exception as error:
            refusal = await failure_response(Request(scope), error)
            await refusal(scope, receive, call.send)
        else:
            if not short_cut:
                await super().__call__(scope, receive, call.send)
        finally:
            is_change = not short_cut and scope["method"] not in ("GET", "HEAD")
            # 503s come in floods, when the server can least afford to write about each.
            is_failure = FAILURE in scope and call.status != 503
            if self._logs_every_request or is_change or is_failure:
                _log(call)

    def check_ready(self) -> None:
        if fault := self.registry.device_fault:
            raise NotReadyError(fault)
        if not self.is_ready:
            raise NotReadyError("the models named at start-up are not loaded yet")

    def start(self) -> asyncio.Task[None]:
        """The registration of the models named in the settings, which begins at the first call."""
        if self._starting is None:
            self._starting = asyncio.create_task(self._start())
        return self._starting

    async def _start(self) -> None:
        if self._peers.is_replacement:
            for source in self._sources:
                with suppress(ServiceError):  # it may have been deleted since
                    await self.registry.load_here(source.id, None)
        else:
            await self._peers.once(self._register_sources)
        self.is_ready = True

    async def _register_sources(self) -> None:
        for source in self._sources:
            try:
                await register_source(self.registry, source)
            except StoreError as error:
                # The repair is to delete and upload again, which takes a running server.
                logger.error("%s", error)

    async def _wait_until_ready(self) -> None:
        try:
            await asyncio.shield(self.start())
        except _EXPECTED as error:
            raise NotReadyError(f"the server could not start: {error}") from None

    async def _keep_sweeping(self) -> None:
        while not self.settings.read_only:
            await asyncio.sleep(_SECONDS_BETWEEN_SWEEPS)
            await asyncio.to_thread(_sweep, self.registry.store)

    @asynccontextmanager
    async def _lifespan(self) -> AsyncIterator[None]:
        chores = self._keep_sweeping(), self.registry.catalog.follow()
        tasks = [self.start(), *map(asyncio.create_task, chores)]
        yield
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


@lru_cache(maxsize=256)
def _short_cut(path: str) -> tuple[Answerer, tuple[str | None, ...]] | None:
    for pattern, answer in _SHORT_CUTS.items():
        if match := pattern.fullmatch(path):
            return answer, match.groups()
    return None


def _log(call: Call) -> None:
    """With neither the headers nor the query, which may hold a key."""
    scope, milliseconds = call.scope, round((perf_counter() - call.began) * 1000, 3)
    values = {"method": scope["method"], "path": scope["path"][:300], "status": call.status}
    if FAILURE in scope:
        values["code"], values["error"] = scope[FAILURE]
    logger.info("Request", extra=fields(**values, ms=milliseconds))


def _sweep(store: Store) -> None:
    try:
        store.sweep()
    except (ServiceError, OSError) as error:
        logger.warning("The store was not cleaned up: %s", error)
