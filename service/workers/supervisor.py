"""The parent process. It deals connections to the workers, relays their calls, and replaces them.

Workers that each accepted for themselves would get very unequal shares of a few connections.
It starts no thread and touches no device, so that it stays safe to fork.
"""

import asyncio
import logging
import os
import signal
import socket
from collections import deque
from contextlib import suppress
from typing import Any

from service.errors import ServiceError
from service.setup import Setup
from service.workers.board import Board
from service.workers.channel import Channel, ChannelClosedError
from service.workers.processes import STOP_SIGNALS, describe_exit, fork
from service.workers.worker import Post, heartbeat, work

logger = logging.getLogger("inferd")

_SECONDS_OF_SILENCE = 120  # far longer than the largest request can hold an event loop


class _Worker:
    def __init__(self, pid: int, channel: Channel, connections: socket.socket) -> None:
        self.pid, self.channel, self._connections = pid, channel, connections
        self.is_ready = False
        self.totals: dict[str, Any] = {}  # its last answers

    def take(self, connection: socket.socket) -> bool:
        """False if it is stopping, or too far behind."""
        try:
            socket.send_fds(self._connections, [b"."], [connection.fileno()])
        except OSError:
            return False
        return True

    async def until_dead(self) -> int:
        """Its wait status. One that has stopped answering is killed."""
        with suppress(ChannelClosedError, TimeoutError):
            while True:
                beat = self.channel.call(heartbeat.__qualname__)
                await asyncio.wait_for(beat, _SECONDS_OF_SILENCE)
                await asyncio.wait([self.channel.listening], timeout=5)
        self._connections.close()
        os.kill(self.pid, signal.SIGKILL)
        while not (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
            await asyncio.sleep(0.01)
        return ended[1]


class Supervisor:
    def __init__(self, setup: Setup, listener: socket.socket) -> None:
        self._setup, self._listener = setup, listener
        self._board = Board(setup.workers)
        self._workers: deque[_Worker] = deque()  # the next to get a connection is first
        self._totals_of_the_dead: list[dict[str, Any]] = []
        self._once: dict[str, asyncio.Task[Any]] = {}
        self._has_been_ready = False
        self._failure: Exception | None = None
        self._stopping = asyncio.Event()

    async def serve(self) -> None:
        """Until a signal, and then until the workers have drained. Raises what stops a start."""
        for stop in STOP_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(stop, self._stopping.set)
        async with asyncio.TaskGroup() as tasks:
            for number in range(self._setup.workers):
                tasks.create_task(self._keep_worker(number))
            dealing = tasks.create_task(self._deal())
            await self._stopping.wait()
            dealing.cancel()
            await asyncio.wait([dealing])
            self._listener.close()
            if not self._failure:
                logger.info("Stopping, once the requests in progress are answered")
            for worker in self._workers:
                os.kill(worker.pid, signal.SIGTERM)
        if self._failure:
            raise self._failure

    def _fail(self, error: Exception) -> None:
        if not self._stopping.is_set():
            self._failure = error
            self._stopping.set()

    async def _deal(self) -> None:
        self._listener.setblocking(False)
        while True:
            try:
                connection, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            except OSError:  # the client gave up already, or the system has no descriptor to spare
                await asyncio.sleep(0.01)
                continue
            with connection:
                while not self._hand_over(connection):
                    await asyncio.sleep(0.01)
            await asyncio.sleep(0)  # a flood of connections must not hold up the workers' calls

    def _hand_over(self, connection: socket.socket) -> bool:
        """In turn. A worker that is not ready gets one only if no other can take it."""
        for worker in sorted(self._workers, key=lambda each: not each.is_ready):
            if worker.take(connection):
                self._workers.remove(worker)
                self._workers.append(worker)
                return True
        return False

    async def _keep_worker(self, number: int) -> None:
        while not self._stopping.is_set():
            self._workers.append(worker := self._start_worker(number))
            ending = describe_exit(await worker.until_dead())
            self._workers.remove(worker)
            self._board.clear(number)
            self._totals_of_the_dead += filter(None, [worker.totals])
            if not self._has_been_ready:
                self._fail(ServiceError(f"a worker {ending} before the server was ready"))
            if not self._stopping.is_set():
                logger.error("Worker %d %s; starting another", worker.pid, ending)
                await asyncio.sleep(0 if worker.is_ready else 1)

    def _start_worker(self, number: int) -> _Worker:
        (calls, their_calls), (connections, theirs) = socket.socketpair(), socket.socketpair()
        with their_calls, theirs:
            post = Post(self._setup, number, self._has_been_ready, self._board, their_calls, theirs)
            pid = fork(lambda: work(post), keep=[their_calls, theirs])
        connections.setblocking(False)
        worker: _Worker = _Worker(
            pid, Channel(calls, lambda *call: self._answer(worker, *call)), connections
        )
        return worker

    async def _answer(self, caller: _Worker, *call: Any) -> Any:
        match call:
            case ["ask", *question]:
                return [*(await self._ask(*question)).values()]
            case ["total", name]:
                for worker, answer in (await self._ask(name)).items():
                    worker.totals[name] = answer
                totals = [*self._totals_of_the_dead, *(each.totals for each in self._workers)]
                return [each[name] for each in totals if name in each]
            case ["once", name]:
                if name not in self._once:
                    self._once[name] = asyncio.create_task(caller.channel.call(name))
                return await self._once[name]
            case ["ready"]:
                caller.is_ready = True
                if not self._has_been_ready and all(each.is_ready for each in self._workers):
                    self._has_been_ready = True
                    logger.info("Ready on %s", _url(self._listener))
            case ["failed", error] if not self._has_been_ready:
                self._fail(error)
            case ["failed", error]:
                logger.error("Worker %d could not start: %s", caller.pid, error)
                os.kill(caller.pid, signal.SIGTERM)
        return None

    async def _ask(self, *question: object) -> dict[_Worker, Any]:
        """The answer of each worker that lives to give one. It waits for all before it raises."""
        workers = list(self._workers)
        calls = (worker.channel.call(*question) for worker in workers)
        answers = {}
        for worker, answer in zip(
            workers, await asyncio.gather(*calls, return_exceptions=True), strict=True
        ):
            if not isinstance(answer, BaseException):
                answers[worker] = answer
            elif not isinstance(answer, ChannelClosedError):
                raise answer
        return answers


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
