"""What a worker takes the store to hold, when it answers a request. For the event loop only."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from time import monotonic
from typing import TypeVar

from service.errors import NotFoundError, ServiceError, StoreUnavailableError
from service.store import History, Store
from service.store.feed import Feed

T = TypeVar("T")

_SECONDS_BETWEEN_POLLS = 0.75
_SECONDS_BETWEEN_LISTINGS = 60

logger = logging.getLogger("inferd")


class Catalog:
    """Of a folder, which is cheap enough to ask on every request."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def at_hand(self, model_id: str, reference: str | None) -> History | None:
        """What `history` would give, if that takes no waiting."""
        return self._store.unchanged_history(model_id)

    async def history(self, model_id: str, reference: str | None) -> History:
        """The id's state, in which to resolve `reference`."""
        known = self.at_hand(model_id, reference)
        return known or await asyncio.to_thread(self._store.history, model_id)

    async def histories(self) -> list[History]:
        return await asyncio.to_thread(self._store.histories)

    async def catch_up(self, model_id: str) -> History:
        """The id's true state, which requests see from now on."""
        return await self.history(model_id, None)

    async def follow(self) -> None:
        """Keep up with other servers, until cancelled."""


class BucketCatalog(Catalog):
    """Answers from memory, and follows the bucket in the background.

    `prepare(old, new)` runs before requests see a change, and `clear(old, new)` after.
    """

    def __init__(
        self,
        store: Store,
        feed: Feed,
        prepare: Callable[[History, History], Awaitable[None]],
        clear: Callable[[History, History], Awaitable[None]],
    ) -> None:
        super().__init__(store)
        self._feed, self._prepare, self._clear = feed, prepare, clear
        self._shown: dict[str, History] = {}
        self._listed_at: float | None = None
        self._behind: set[str] = set()  # ids to look at in the next round
        self._outage: str | None = None  # why the last poll failed
        # Its own threads, so that neither uploads nor a flood of unknown ids delays a poll.
        self._threads = ThreadPoolExecutor(4, thread_name_prefix="inferd-follow")

    def at_hand(self, model_id: str, reference: str | None) -> History | None:
        if history := self._shown.get(model_id):
            with suppress(NotFoundError):
                history.resolve(reference)
                return history
        return None

    async def history(self, model_id: str, reference: str | None) -> History:
        if known := self.at_hand(model_id, reference):
            return known
        if self._outage is not None:  # lookups would only pile up, each waiting for its timeout
            raise StoreUnavailableError(self._outage)
        history = await asyncio.to_thread(self._read, model_id)
        self._meet(history)
        return history

    async def histories(self) -> list[History]:
        if self._listed_at is None:
            await self._list()
        elif self._outage is None and monotonic() > self._listed_at + _SECONDS_BETWEEN_LISTINGS:
            with suppress(StoreUnavailableError):
                await self._list()
        return [history for _, history in sorted(self._shown.items()) if history.versions]

    async def _list(self) -> None:
        await asyncio.to_thread(self._feed.start)
        for history in await super().histories():
            self._meet(history)
        self._listed_at = monotonic()

    def _read(self, model_id: str) -> History:
        self._feed.start()
        return self._store.history(model_id)

    def _meet(self, history: History) -> None:
        """Show a new id at once. One that may have traffic changes only through `catch_up`."""
        if history.length and self._shown.setdefault(history.id, history).length < history.length:
            self._behind.add(history.id)

    async def catch_up(self, model_id: str) -> History:
        new = await self._in_thread(lambda: self._read(model_id))
        self._meet(new)
        if self._shown.get(model_id, new).length < new.length:
            await self._prepare(self._shown[model_id], new)
            if (old := self._shown[model_id]).length < new.length:  # else a later change came first
                self._shown[model_id] = new
                await self._clear(old, new)
        return new

    async def follow(self) -> None:
        turns = self._in_turn()
        running: dict[str, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                changed = await self._poll()
                if self._outage is None:
                    running = {key: task for key, task in running.items() if not task.done()}
                    # One more id each round finds a change whose writer died before announcing it.
                    doubtful = (self._behind | next(turns)) - running.keys()
                    self._behind -= doubtful
                    for model_id in changed | doubtful:
                        running[model_id] = tasks.create_task(self._try_to_catch_up(model_id))
                await asyncio.sleep(_SECONDS_BETWEEN_POLLS)

    async def _poll(self) -> set[str]:
        try:
            changed = await self._in_thread(self._feed.poll)
        except Exception as error:  # whatever it is, the next poll must come
            if self._outage is None:
                logger.error("Serving what is at hand, since %s", error)
            self._outage = str(error)
            return set()
        if self._outage is not None:
            logger.info("The store's bucket is back")
        self._outage = None
        return changed

    def _in_turn(self) -> Iterator[set[str]]:
        while True:
            yield from [{model_id} for model_id in self._shown] or [set()]

    async def _try_to_catch_up(self, model_id: str) -> None:
        try:
            await self.catch_up(model_id)
        except StoreUnavailableError:
            self._behind.add(model_id)
        except Exception as error:  # one model's trouble must not end the following of all
            is_expected = isinstance(error, ServiceError)
            logger.error("Cannot follow %r: %s", model_id, error, exc_info=not is_expected)

    def _in_thread(self, work: Callable[[], T]) -> Awaitable[T]:
        return asyncio.get_running_loop().run_in_executor(self._threads, work)
