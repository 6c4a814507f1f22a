"""The sessions held in memory, within budgets that all the workers of a server share."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Collection, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from time import monotonic
from typing import NamedTuple

from engine import DeviceMemoryError, Session
from service.memory import return_memory
from service.workers.peers import Peers

# Loads get their own threads, so that a queue of them delays neither uploads nor runs.
CONCURRENT_LOADS = 4


@dataclass(eq=False, slots=True)
class Entry:
    """A session, from when its load is asked for. While it has users, it stays."""

    key: str
    source: str
    users: int = 0
    last_used: float = field(default_factory=monotonic)
    unwanted: bool = False  # it goes with its last user
    loading: asyncio.Task[None] | None = None
    session: Session = field(init=False)
    counted_bytes: int = 0  # of main memory, when the budgets were last checked


class Holding(NamedTuple):
    """What one worker says of one of its sessions."""

    key: str
    size: int
    shared: int  # the part of `size` that every worker maps from the same file
    gpu_size: int
    last_used: float
    in_use: bool


class Cache:
    """Drops the least recently used idle sessions to stay within budget. For the event loop only.

    The latest one always stays, however large.
    """

    def __init__(
        self, budget: int, gpu_budget: int, peers: Peers, *, can_share: bool = True
    ) -> None:
        """Workers `can_share` weights only if they map them from one compile cache."""
        self.budget, self.gpu_budget, self._can_share = budget, gpu_budget, can_share
        self.events: Counter[str] = Counter(hits=0, misses=0, loads=0, evictions=0)
        self.drops = 0  # how often this worker has freed sessions
        self._freeing = asyncio.Lock()
        self._peers = peers
        self._entries: dict[str, Entry] = {}
        self._threads = ThreadPoolExecutor(CONCURRENT_LOADS, thread_name_prefix="inferd-load")
        self._turns = asyncio.Semaphore(CONCURRENT_LOADS)
        self._crowded = False  # sessions in use kept the last trim from reaching the budget
        self._chores: set[asyncio.Task[None]] = set()
        peers.offer(self._holdings, self._evict, self._discard)

    def peek(self, key: str) -> Session | None:
        entry = self._entries.get(key)
        return None if entry is None or entry.loading else entry.session

    def hold_if_loaded(self, key: str) -> Entry | None:
        entry = self._entries.get(key)
        if entry is None or entry.loading:
            return None
        entry.users += 1
        self.events["hits"] += 1
        return entry

    async def hold(self, key: str, load: Callable[[], Session], source: str) -> Entry:
        """The entry for `key`, until `release`. However many callers wait, one `load` runs.

        `source` names the copy that `load` reads. If another copy turns out to be damaged or gone,
        that is no failure of this caller's, which then loads its own.
        """
        while (entry := self.hold_if_loaded(key)) is None:
            self.events["misses"] += 1
            if (entry := self._entries.get(key)) is None:
                entry = self._entries[key] = Entry(key, source)
                entry.loading = asyncio.create_task(self._load(entry, load))
            assert entry.loading
            entry.users += 1
            try:
                # A caller that gives up must not cancel the load for the others.
                await asyncio.shield(entry.loading)
                break
            except BaseException as error:
                self.release(entry)
                if entry.source == source or not isinstance(error, Exception):
                    raise
        entry.unwanted = False
        return entry

    def release(self, entry: Entry) -> None:
        entry.users -= 1
        entry.last_used = monotonic()
        if entry.users or entry.loading:
            return
        if entry.unwanted:
            self._in_background(self._drop([entry]))
        elif self._crowded:
            self._crowded = False
            self._in_background(self._trim())

    def recount(self, entry: Entry) -> None:
        """After a run, which may have made the session a further plan."""
        if (size := entry.session.memory) > entry.counted_bytes:
            entry.counted_bytes = size
            self._in_background(self._trim())

    def _in_background(self, chore: Coroutine[None, None, None]) -> None:
        self._chores.add(task := asyncio.create_task(chore))
        task.add_done_callback(self._chores.discard)

    async def _load(self, entry: Entry, load: Callable[[], Session]) -> None:
        loop = asyncio.get_running_loop()
        async with self._turns:
            try:
                while entry.users:  # else everyone gave up before its turn came
                    drops = self.drops
                    try:
                        await loop.run_in_executor(self._threads, _fill, entry, load)
                    except DeviceMemoryError:
                        if not await self.make_room_on_the_gpu(drops):
                            raise
                    else:
                        entry.loading = None
                        break
            finally:
                if entry.loading:
                    del self._entries[entry.key]
            if not entry.loading:
                self.events["loads"] += 1
                await self._trim()

    async def holdings(self) -> list[Holding]:
        """The whole server's sessions, least recently used first."""
        return merge(each for part in await self._peers.ask(self._holdings) for each in part)

    async def _trim(self) -> None:
        holdings = await self.holdings()
        excess = sum(each.size for each in holdings) - self.budget
        gpu_excess = sum(each.gpu_size for each in holdings) - self.gpu_budget
        victims = []
        for each in holdings[:-1]:
            if not each.in_use and (excess > 0 or (gpu_excess > 0 and each.gpu_size)):
                victims.append(each.key)
                excess, gpu_excess = excess - each.size, gpu_excess - each.gpu_size
        is_over = excess > 0 or gpu_excess > 0
        if victims or is_over:
            await self._peers.ask(self._evict, victims, is_over and len(holdings) > 1)

    async def make_room_on_the_gpu(self, drops: int) -> bool:
        """Whether to repeat what found it full, and had begun after so many `drops`.

        It drops the older half of the idle sessions there, so that retries are few.
        """
        idle = [each.key for each in await self.holdings() if each.gpu_size and not each.in_use]
        async with self._freeing:
            if self.drops > drops:  # someone else has made room
                return True
        older = idle[: math.ceil(len(idle) / 2)]
        await self._peers.ask(self._evict, older, self._crowded)
        return bool(older)

    async def discard(self, keys: Collection[str]) -> None:
        """Drop these in every worker, each as soon as it is idle."""
        await self._peers.ask(self._discard, keys)

    # What each worker does when it is asked

    async def _holdings(self) -> list[Holding]:
        now = monotonic()
        return [
            Holding(
                key,
                entry.session.memory,
                entry.session.shared_memory if self._can_share else 0,
                entry.session.gpu_memory,
                now if entry.users else entry.last_used,
                entry.users > 0,
            )
            for key, entry in self._entries.items()
            if not entry.loading
        ]

    async def _evict(self, keys: Collection[str], crowded: bool) -> None:
        chosen = [self._entries[key] for key in keys if self.peek(key)]
        idle = [entry for entry in chosen if not entry.users]
        self._crowded = crowded or len(idle) < len(chosen)
        self.events["evictions"] += len(idle)
        await self._drop(idle)

    async def _discard(self, keys: Collection[str]) -> None:
        chosen = [self._entries[key] for key in keys if self.peek(key)]
        for entry in chosen:
            entry.unwanted = True
        await self._drop(chosen)

    async def _drop(self, entries: list[Entry]) -> None:
        sessions = []
        for entry in entries:
            if not entry.users and self._entries.get(entry.key) is entry:
                sessions.append(self._entries.pop(entry.key).session)
                del entry.session  # a finished request may still point at the entry
        if sessions:
            async with self._freeing:
                await asyncio.to_thread(return_memory, sessions)
                self.drops += 1


def _fill(entry: Entry, load: Callable[[], Session]) -> None:
    entry.session = load()
    entry.counted_bytes = entry.session.memory  # the first counts are slow, so they are made here
    _ = entry.session.shared_memory


def merge(holdings: Iterable[Holding]) -> list[Holding]:
    """One holding for each session, whose shared bytes count once. Least recently used first."""
    merged: dict[str, Holding] = {}
    for each in holdings:
        if other := merged.get(each.key):
            each = Holding(
                each.key,
                each.size + other.size - min(each.shared, other.shared),
                max(each.shared, other.shared),
                each.gpu_size + other.gpu_size,
                max(each.last_used, other.last_used),
                each.in_use or other.in_use,
            )
        merged[each.key] = each
    return sorted(merged.values(), key=lambda each: each.last_used)
