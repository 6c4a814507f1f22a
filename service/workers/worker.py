"""One worker: the app under uvicorn, serving the connections that the supervisor hands it."""

import asyncio
import gc
import math
import os
import socket
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, cast

import uvicorn
import uvloop
from threadpoolctl import threadpool_limits

from engine import MemoryBudget
from service.app import App
from service.isolation import FORK_SERVER
from service.memory import use_one_heap
from service.setup import Setup
from service.workers.board import Board
from service.workers.channel import Channel
from service.workers.connection import Connection
from service.workers.express import Express
from service.workers.peers import Arguments, Peers, T

# Longer than proxies and clients keep a connection, so that they are the ones to close it.
_IDLE_SECONDS = 75
_TICK_SECONDS = 0.1  # uvicorn's
_TICKS_BETWEEN_WATCHES = 5
# While another thread computes in Python, the event loop waits this long after each system call.
_GIL_SECONDS = 0.0002
# The requests of one turn pass the usual threshold, only to be freed in the next.
_OBJECTS_BETWEEN_COLLECTIONS = 10_000


class Post(NamedTuple):
    """What a worker is started with."""

    setup: Setup
    number: int
    is_replacement: bool
    board: Board
    calls: socket.socket
    connections: socket.socket


class _Colleagues(Peers):
    """The other workers, reached through the supervisor."""

    def __init__(self, post: Post) -> None:
        super().__init__()
        self.count, self.is_replacement, self._post = post.setup.workers, post.is_replacement, post
        self.channel = Channel(post.calls, lambda name, *values: self._methods[name](*values))
        # Without its supervisor, as after `kill -9`, a worker must not linger on the store.
        self.channel.listening.add_done_callback(lambda task: task.cancelled() or os._exit(1))
        self.offer(heartbeat)

    def memory_budget(self, size: int, on_gpu: bool = False) -> MemoryBudget:
        return self._post.board.memory_budget(self._post.number, size, on_gpu)

    async def ask(
        self, method: Callable[[*Arguments], Awaitable[T]], *arguments: *Arguments
    ) -> list[T]:
        answers: list[T] = await self.channel.call("ask", method.__qualname__, *arguments)
        return answers

    async def total(self, counters: Callable[[], Awaitable[T]]) -> list[T]:
        answers: list[T] = await self.channel.call("total", counters.__qualname__)
        return answers

    async def once(self, method: Callable[[], Awaitable[None]]) -> None:
        await self.channel.call("once", method.__qualname__)


async def heartbeat() -> None:
    """Its answer shows that the event loop turns."""


class _Server(uvicorn.Server):
    def __init__(self, app: App, post: Post) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                log_config=None,
                access_log=False,
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=_IDLE_SECONDS,
                timeout_graceful_shutdown=math.ceil(app.settings.timeout) + 1,
                lifespan="on",
                ws="none",
            )
        )
        self._app, self._connections = app, post.connections
        self._express = Express(app, post.setup.access)
        self._adopting: set[asyncio.Task[Any]] = set()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets=[])
        self._connections.setblocking(False)
        asyncio.get_running_loop().add_reader(self._connections, self._adopt_connections)

    def _adopt_connections(self) -> None:
        loop = asyncio.get_running_loop()
        new_protocol = partial(
            Connection,
            self._express,
            config=self.config,
            server_state=self.server_state,
            app_state=self.lifespan.state,
        )
        with suppress(BlockingIOError):
            while (message := socket.recv_fds(self._connections, 1, 1))[0]:
                for descriptor in message[1]:  # none, if this process has run out of them
                    connection = socket.socket(fileno=descriptor)
                    connection.set_inheritable(False)
                    task = loop.create_task(loop.connect_accepted_socket(new_protocol, connection))
                    self._adopting.add(task)
                    task.add_done_callback(self._adopting.discard)

    async def on_tick(self, counter: int) -> bool:
        if counter % _TICKS_BETWEEN_WATCHES == 0:
            self._watch_connections()
        # Only a new process can use the device again, and the supervisor will start one.
        return await super().on_tick(counter) or self._app.registry.device_fault is not None

    def _watch_connections(self) -> None:
        elapsed, limit = _TICKS_BETWEEN_WATCHES * _TICK_SECONDS, self._app.settings.stall_timeout
        for connection in cast(list[Connection], [*self.server_state.connections]):
            if code := connection.watch(elapsed, limit):
                self._app.registry.statistics.own.errors[code] += 1

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Refuse further connections, and let those already handed over send their request."""
        asyncio.get_running_loop().remove_reader(self._connections)
        self._connections.shutdown(socket.SHUT_RD)
        self._adopt_connections()
        await asyncio.sleep(0.1)
        await super().shutdown()


def work(post: Post) -> None:
    """The whole life of a worker's process."""
    use_one_heap()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    FORK_SERVER.start_by_forking()
    sys.setswitchinterval(_GIL_SECONDS)
    post.board.share_cores(post.number, post.setup.threads)
    # BLAS cannot see the other runs as the engine's threads do, so it keeps to this worker's part.
    threadpool_limits(max(post.setup.threads // post.setup.workers, 1))
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(_serve(post))


async def _serve(post: Post) -> None:
    """Answer the probes while the first models load, and tell the supervisor how that ends."""
    colleagues = _Colleagues(post)
    app = App(post.setup, colleagues)

    async def report() -> None:
        try:
            await app.start()
        except Exception as error:
            await colleagues.channel.call("failed", error)
        else:
            await colleagues.channel.call("ready")

    reporting = asyncio.create_task(report())
    await _Server(app, post).serve()
    reporting.cancel()
