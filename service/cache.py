"""The sessions held in memory."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

T = TypeVar("T")

# Loads get their own threads, so that a queue of them delays neither uploads nor runs.
_CONCURRENT_LOADS = 4


class Cache(Generic[T]):
    """Drops the least recently used entries to stay within a budget. For the event loop only.

    The latest entry always stays, however heavy. A run in progress keeps its own reference, so
    dropping an entry never disturbs one.
    """

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._weight = 0
        self._entries: OrderedDict[str, tuple[T, int]] = OrderedDict()
        self._loads: dict[str, tuple[asyncio.Task[T], str]] = {}
        self._threads = ThreadPoolExecutor(_CONCURRENT_LOADS, thread_name_prefix="inferd-load")

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    async def get(self, key: str, weight: int, load: Callable[[], T], source: str) -> T:
        """The entry for `key`. However many callers wait for it, one `load` runs.

        `source` names the copy that `load` reads. If another copy turns out to be damaged or gone,
        that is no failure of this caller's, which then loads its own.
        """
        while key not in self._entries:
            if key not in self._loads:
                self._loads[key] = asyncio.create_task(self._load(key, weight, load)), source
            task, loading_from = self._loads[key]
            try:
                # A caller that gives up must not cancel the load for the others.
                return await asyncio.shield(task)
            except Exception:
                if loading_from == source:
                    raise
        self._entries.move_to_end(key)
        return self._entries[key][0]

    async def _load(self, key: str, weight: int, load: Callable[[], T]) -> T:
        try:
            value = await asyncio.get_running_loop().run_in_executor(self._threads, load)
        finally:
            del self._loads[key]
        self._entries[key] = value, weight
        self._weight += weight
        while self._weight > self._budget and len(self._entries) > 1:
            self.discard(next(iter(self._entries)))
        return value

    def discard(self, key: str) -> None:
        if key in self._entries:
            self._weight -= self._entries.pop(key)[1]
