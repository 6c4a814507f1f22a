"""The ASGI app: FastAPI, behind the access check and a short cut for inference."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from engine import EngineError, resolve_device
from service.api import health, infer, models
from service.api.access import Access
from service.api.failures import Failure, failure_response
from service.errors import NotReadyError, ServiceError, StoreError
from service.registry import Registry
from service.settings import Settings
from service.startup import find_sources, register_source
from service.store import Store

logger = logging.getLogger("inferd")

_EXPECTED = (
    ServiceError,
    EngineError,
    HTTPException,
    RequestValidationError,
    ClientDisconnect,
    OSError,
)
_SECONDS_BETWEEN_SWEEPS = 60


class App(FastAPI):
    def __init__(self, settings: Settings) -> None:
        super().__init__(
            title="inferd",
            summary="Upload ONNX models and run them.",
            lifespan=App._lifespan,
            exception_handlers=dict.fromkeys((*_EXPECTED, Exception), failure_response),
            responses={"4XX": {"model": Failure}, "5XX": {"model": Failure}},
            redoc_url=None,
            swagger_ui_oauth2_redirect_url=None,
        )
        self.settings = settings
        self._sources = find_sources(settings)
        device = resolve_device(settings.device)
        store = Store(settings.store)
        logger.info("Store: %s", settings.store)
        logger.info("Device: %s", device)
        self._access = Access(settings, store)
        self.registry = Registry(store, settings, device)
        self.inference = infer.Inference(self.registry, settings.max_request_size)
        self._swept = settings.read_only or _sweep(store)
        self.is_ready = not self._sources
        self._starting: asyncio.Task[None] | None = None

        # This only describes the keys in the schema. `Access` enforces them.
        bearer = Depends(HTTPBearer(auto_error=False))
        self.include_router(infer.router, dependencies=[bearer])
        self.include_router(models.router, dependencies=[bearer])
        self.include_router(health.router)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = super().__call__
        if scope["type"] == "http":
            request = Request(scope, receive)
            path = scope["path"].removeprefix(scope.get("root_path", ""))
            try:
                self._access.check(request, path)
                if not self.is_ready and path.startswith("/models"):
                    await self._wait_until_ready()
                if request.method == "POST" and (match := infer.INFER_PATH.fullmatch(path)):
                    handler = await self.inference(request, match[1], match[2])
            except Exception as error:
                handler = await failure_response(request, error)
        await handler(scope, receive, send)

    def start(self) -> asyncio.Task[None]:
        """The registration of the models named in the settings, which begins at the first call."""
        if self._starting is None:
            self._starting = asyncio.create_task(self._register_sources())
        return self._starting

    async def _register_sources(self) -> None:
        for source in self._sources:
            try:
                await register_source(self.registry, source)
            except StoreError as error:
                # The repair is to delete and upload again, which takes a running server.
                logger.error("%s", error)
        self.is_ready = True

    async def _wait_until_ready(self) -> None:
        try:
            await asyncio.shield(self.start())
        except _EXPECTED as error:
            raise NotReadyError(f"the server could not start: {error}") from None

    async def _sweep_when_quiet(self) -> None:
        while not self._swept:
            await asyncio.sleep(_SECONDS_BETWEEN_SWEEPS)
            self._swept = await asyncio.to_thread(_sweep, self.registry.store)

    @asynccontextmanager
    async def _lifespan(self) -> AsyncIterator[None]:
        tasks = [self.start(), asyncio.create_task(self._sweep_when_quiet())]
        yield
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _sweep(store: Store) -> bool:
    """False if another process was writing, so that it is worth trying again."""
    try:
        return store.sweep()
    except (StoreError, OSError) as error:
        logger.warning("The store was not cleaned up: %s", error)
        return True
