"""One node's server, which keeps Ray told of the models that it holds."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, suppress
from typing import Any

from ray import serve
from ray.serve._private.common import RequestRoutingInfo
from ray.serve.context import _get_global_client
from starlette.types import Message

from service import create_app, logs
from service.api.access import Access
from service.errors import BadRequestError, ServiceError
from service.metrics import Snapshot
from service.ray.messages import Question, Reply
from service.settings import Settings

_SECONDS_BETWEEN_REPORTS = 0.1


class Replica:
    async def __init__(self, arguments: dict[str, Any]) -> None:  # type: ignore[misc]
        settings = Settings(**arguments)
        _check_for_a_cluster(settings)
        logs.configure(settings.log_format)
        self._id = serve.get_replica_context().replica_id
        self._lifespan = AsyncExitStack()
        self._in_flight: Counter[str] = Counter()  # by id; an id stays for as long as it is held
        self._app = await asyncio.to_thread(create_app, settings)
        await self._lifespan.enter_async_context(self._app.router.lifespan_context(self._app))
        await self._app.start()
        self._reporting = asyncio.create_task(self._keep_reporting())
        self._lifespan.callback(self._reporting.cancel)

    async def __del__(self) -> None:
        """Ray awaits this when it stops a replica."""
        await self._lifespan.aclose()

    async def check_health(self) -> None:
        """Ray replaces a replica for which this raises."""
        self._app.check_ready()
        if self._reporting.done():
            self._reporting.result()

    async def snapshot(self) -> tuple[str, Snapshot]:
        return self._id.unique_id, await self._app.metrics.snapshot()

    async def answer(self, question: Question) -> Reply:
        reply, gone = Reply(), asyncio.Event()
        messages = _messages(question, gone)

        async def send(message: Message) -> None:
            if message["type"] == "http.response.start":
                reply.status, reply.headers = message["status"], message["headers"]
            else:
                await reply.body.append(message.get("body", b""))

        async def receive() -> Message:
            return await anext(messages, {"type": "http.disconnect"})

        model_id = serve.get_multiplexed_model_id()
        self._in_flight[model_id] += 1
        try:
            # Ray cancels a call whose client has left. The app expects to be told instead.
            await asyncio.shield(self._app(question.scope, receive, send))
        except Exception:
            if reply.status != 500:  # Starlette raises again what it has answered and logged
                raise
        finally:
            gone.set()
            self._in_flight[model_id] -= 1
        return reply

    async def _keep_reporting(self) -> None:
        """As `serve.multiplexed` would, but that counts models, and the cache counts bytes."""
        reported: list[str] = []
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_REPORTS)
            loaded = await self._app.registry.loaded()
            for model_id in list(self._in_flight):
                if not (await self._holds(model_id, loaded) or self._in_flight[model_id]):
                    del self._in_flight[model_id]
            if (held := sorted(self._in_flight.keys() - {""})) != reported:
                report = RequestRoutingInfo(replica_id=self._id, multiplexed_model_ids=held)
                _get_global_client().record_request_routing_info(report)
                reported = held

    async def _holds(self, model_id: str, loaded: set[str]) -> bool:
        if model_id:
            with suppress(ServiceError, OSError):
                history = await self._app.registry.history(model_id)
                return any(each.digest in loaded for each in history.versions.values())
        return False


def _check_for_a_cluster(settings: Settings) -> None:
    """On each node, since its variables may differ from those of the gateway's."""
    Access(settings, store=None)  # which refuses to go without a key
    if "store" not in settings.model_fields_set:
        raise BadRequestError(
            "a cluster must be given a store that all its nodes share, such as s3://BUCKET/PREFIX"
        )


async def _messages(question: Question, gone: asyncio.Event) -> AsyncIterator[Message]:
    async for piece in question.body.pieces():
        yield {"type": "http.request", "body": piece, "more_body": True}
    if question.is_whole:
        yield {"type": "http.request"}
        await gone.wait()
