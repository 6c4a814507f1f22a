"""A request and its reply, as they travel between a gateway and a replica."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import ray
from starlette.types import Scope

_PIECE_BYTES = 8 << 20


@dataclass
class Body:
    """A call cannot stream, so all but the end of a large body goes through Ray's object store."""

    stored: list[Any] = field(default_factory=list)
    end: bytearray = field(default_factory=bytearray)
    size: int = 0

    async def append(self, chunk: bytes) -> None:
        self.size += len(chunk)
        self.end += chunk
        if len(self.end) >= _PIECE_BYTES:
            self.stored.append(await asyncio.to_thread(ray.put, bytes(self.end)))
            self.end.clear()

    async def pieces(self) -> AsyncIterator[bytes]:
        for reference in self.stored:
            yield await reference
        yield bytes(self.end)


class Question(NamedTuple):
    scope: Scope
    body: Body
    is_whole: bool
    """If not, the gateway stopped reading, and the app is about to say why."""


@dataclass
class Reply:
    status: int = 500
    headers: list[tuple[bytes, bytes]] = field(default_factory=list)
    body: Body = field(default_factory=Body)
