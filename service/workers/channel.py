"""Calls in both directions between the supervisor and one worker.

The socket is a pair that only those two processes hold, so its pickles are our own.
"""

import asyncio
import pickle
import socket
import struct
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count
from typing import Any

_LENGTH = struct.Struct("=Q")


class ChannelClosedError(Exception):
    """The other process has ended."""


class Channel:
    def __init__(self, end: socket.socket, answer: Callable[..., Awaitable[Any]]) -> None:
        """`answer` gets the arguments of each of the other side's calls."""
        self._answer = answer
        self._numbers = count()
        self._awaited: dict[int, asyncio.Future[Any]] = {}
        self._answering: set[asyncio.Task[None]] = set()
        self._streams = asyncio.create_task(asyncio.open_unix_connection(sock=end))
        self.listening = asyncio.create_task(self._listen())  # ends when the other process does

    async def call(self, *arguments: object) -> Any:
        if self.listening.done():
            raise ChannelClosedError
        number = next(self._numbers)
        reply = self._awaited[number] = asyncio.get_running_loop().create_future()
        try:
            await self._send("call", number, arguments)
            return await reply
        finally:
            del self._awaited[number]

    async def _send(self, kind: str, number: int, value: object) -> None:
        message = pickle.dumps((kind, number, value))
        _, writer = await asyncio.shield(self._streams)
        if not writer.is_closing():
            writer.write(_LENGTH.pack(len(message)) + message)

    async def _listen(self) -> None:
        reader, writer = await self._streams
        try:
            with suppress(asyncio.IncompleteReadError, ConnectionError):
                while True:
                    (length,) = _LENGTH.unpack(await reader.readexactly(_LENGTH.size))
                    self._receive(*pickle.loads(await reader.readexactly(length)))
        finally:
            writer.close()
            for number in self._awaited:
                self._receive("raise", number, ChannelClosedError())

    def _receive(self, kind: str, number: int, value: Any) -> None:
        if kind == "call":
            self._answering.add(task := asyncio.create_task(self._reply(number, value)))
            task.add_done_callback(self._answering.discard)
        elif (reply := self._awaited.get(number)) and not reply.done():
            (reply.set_exception if kind == "raise" else reply.set_result)(value)

    async def _reply(self, number: int, arguments: tuple[Any, ...]) -> None:
        try:
            await self._send("return", number, await self._answer(*arguments))
        except Exception as error:
            await self._send("raise", number, _portable(error))


def _portable(error: Exception) -> Exception:
    """Some libraries' exceptions do not survive pickling."""
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"in another process: {error!r}")
    return error
