"""How a worker reaches all the workers of its server, itself included."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, TypeVarTuple

from engine import MemoryBudget

Arguments = TypeVarTuple("Arguments")
T = TypeVar("T")


class Peers:
    """A server of one process. `service.workers.worker` extends this to several."""

    count = 1
    is_replacement = False  # whether this worker took the place of one that died

    def __init__(self) -> None:
        self._methods: dict[str, Callable[..., Awaitable[Any]]] = {}

    def memory_budget(self, size: int, on_gpu: bool = False) -> MemoryBudget:
        """One that the runs of all workers share, or those of them that are on a GPU."""
        return MemoryBudget(size)

    def offer(self, *methods: Callable[..., Awaitable[Any]]) -> None:
        """Let any worker call these methods here."""
        self._methods |= {method.__qualname__: method for method in methods}

    async def ask(
        self, method: Callable[[*Arguments], Awaitable[T]], *arguments: *Arguments
    ) -> list[T]:
        """What an offered method returns in each worker. If it raises in any, this raises too."""
        return [await method(*arguments)]

    async def once(self, method: Callable[[], Awaitable[None]]) -> None:
        """Wait for an offered method, which runs only in the first worker that wants it."""
        await method()

    async def total(self, counters: Callable[[], Awaitable[T]]) -> list[T]:
        """Like `ask`, with the last answer of each worker that has died, so that no sum falls."""
        return await self.ask(counters)
