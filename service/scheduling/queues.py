"""Admission: how many requests may wait, and for how long."""

import asyncio
import math
from collections.abc import Awaitable
from time import perf_counter
from typing import TypeVar

from service.budgets import Budgets
from service.errors import ClientGoneError, OverloadedError, TimedOutError, quote
from service.scheduling.exchange import Client, Exchange

T = TypeVar("T")


class Queues:
    """Each model's requests, from when they have arrived whole until they are answered."""

    def __init__(self, budgets: Budgets) -> None:
        self.budgets = budgets
        self.lengths: dict[str, int] = {}
        self.bytes = 0  # of their bodies, and of those still arriving

    def room(self, model_id: str) -> int:
        return self.budgets.queue_length - self.lengths.get(model_id, 0)

    def check_room(self, model_id: str) -> None:
        if not self.room(model_id):
            raise OverloadedError(f"the queue of model {quote(model_id)} is full (--max-queue)")


class Ticket:
    """One request's place in its queue. It ends every wait when time is up or the client goes."""

    __slots__ = (
        "_bytes",
        "_client",
        "_exchange",
        "_gone",
        "_model_id",
        "_queues",
        "arrived",
        "preparing",
    )

    def __init__(self, queues: Queues, client: Client, exchange: Exchange) -> None:
        self._queues, self._client, self._exchange = queues, client, exchange
        self._bytes, self.preparing = 0, 0.0
        self._model_id: str | None = None
        self._gone: asyncio.Task[None] | None = None

    def count_bytes(self, size: int) -> None:
        """For a body that comes in pieces. One alone is always let in, or it never would be."""
        queues = self._queues
        self._bytes += size
        queues.bytes += size
        if queues.bytes > queues.budgets.queue_bytes and queues.bytes > self._bytes:
            raise OverloadedError("the queued requests hold too much memory (--max-queue-size)")

    def join(self, model_id: str) -> None:
        queues = self._queues
        queues.check_room(model_id)
        queues.lengths[model_id] = queues.lengths.get(model_id, 0) + 1
        self._model_id, self.arrived = model_id, perf_counter()

    def leave(self) -> None:
        queues = self._queues
        queues.bytes -= self._bytes
        if self._model_id is not None and (others := queues.lengths.pop(self._model_id) - 1):
            queues.lengths[self._model_id] = others
        if self._gone:
            self._gone.cancel()

    @property
    def seconds(self) -> float:
        return min(self._exchange.timeout or math.inf, self._queues.budgets.seconds)

    async def wait(self, work: Awaitable[T]) -> T:
        """The work's result. If the request ends first, the work is cancelled."""
        future = asyncio.ensure_future(work)
        gone = self._gone = self._gone or asyncio.create_task(self._client.until_gone())
        left = self.arrived + self.seconds - perf_counter()
        try:
            await asyncio.wait([future, gone], timeout=left, return_when=asyncio.FIRST_COMPLETED)
            if future.done():
                return future.result()
        finally:
            future.cancel()
        if gone.done():
            raise ClientGoneError("the client closed the connection before its answer")
        raise self.timed_out()

    def timed_out(self) -> TimedOutError:
        is_the_servers = self.seconds == self._queues.budgets.seconds
        limit = "the server's limit (--timeout)" if is_the_servers else "its own timeout"
        return TimedOutError(f"the request needs more than {self.seconds:g} s, which is {limit}")
