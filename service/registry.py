"""The models of one server: the store, and the sessions loaded from it."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from engine import DeviceLostError, EngineError, ModelError, Session, ValueSpec
from service.budgets import Budgets
from service.cache import CONCURRENT_LOADS, Cache, Entry
from service.catalog import BucketCatalog, Catalog
from service.errors import ServiceError, StoreError
from service.settings import Settings
from service.statistics import Statistics
from service.store import Content, History, Port, Signature, Store, Upload, Version
from service.store.history import DEFAULT_ALIAS
from service.workers.peers import Peers

logger = logging.getLogger("inferd")


class Options(BaseModel):
    """The settings stored with a version. There are none yet, so any key is refused."""

    model_config = ConfigDict(extra="forbid")


class Registration(NamedTuple):
    history: History
    created: bool


class Registry:
    """Its methods run on the event loop, and do their blocking work in threads."""

    def __init__(self, store: Store, settings: Settings, budgets: Budgets, peers: Peers) -> None:
        self.store = store
        self.catalog = (
            BucketCatalog(store, store.feed, self._warm_successors, self._clear_deleted)
            if store.feed
            else Catalog(store)
        )
        self.device = budgets.device
        self.device_fault: str | None = None  # once set, this process can run nothing more
        self.cache = Cache(budgets.cache_bytes, peers)
        self.statistics = Statistics(peers, self.cache.events)
        self._threads = budgets.threads
        self._cache_dir = settings.cache_dir
        self._peers = peers
        # Compiling is slow. Some of the cache's threads stay free for the loads that requests need.
        self._compilations = asyncio.Semaphore(CONCURRENT_LOADS // 2)
        self._this_turn: dict[tuple[str, str | None], Version] = {}
        peers.offer(self._warm, self.load_here, self._catch_up)

    async def history(self, model_id: str, reference: str | None = None) -> History:
        return await self.catalog.history(model_id, reference)

    # Sessions

    def hold_if_ready(self, model_id: str, reference: str | None) -> tuple[Version, Entry] | None:
        """What `hold` would give, if that takes no waiting."""
        # The requests of one turn of the loop had all arrived before the first of them looked at
        # the store, so that one look shows each of them every change that it could know of.
        version = self._this_turn.get((model_id, reference))
        if version is None:
            if (history := self.catalog.at_hand(model_id, reference)) is None:
                return None
            version = history.resolve(reference)
            if not self._this_turn:
                asyncio.get_running_loop().call_soon(self._this_turn.clear)
            self._this_turn[model_id, reference] = version
        entry = self.cache.hold_if_loaded(version.digest)
        return (version, entry) if entry else None

    async def hold(self, model_id: str, reference: str | None) -> tuple[Version, Entry]:
        """A version and its session, which stays in memory until `cache.release`."""
        version = (await self.history(model_id, reference)).resolve(reference)
        load = partial(self._open_stored, version)
        try:
            return version, await self._hold(version.content, load)
        except (StoreError, ModelError):
            if version.version in (await self.catalog.catch_up(model_id)).versions:
                raise
        # It was deleted while it loaded, so the request now means another version, or none.
        return await self.hold(model_id, reference)

    async def _hold(self, content: Content, load: Callable[[], Session]) -> Entry:
        try:
            return await self.cache.hold(content.digest(), load, content.upload)
        except DeviceLostError as error:
            self.device_fault = str(error)
            raise

    async def load(self, model_id: str, reference: str | None = None) -> Version:
        """Have a version in memory in every worker, as a request would in one."""
        version = await self.load_here(model_id, reference)  # the others then find it compiled
        await self._peers.ask(self.load_here, model_id, reference)
        return version

    async def load_here(self, model_id: str, reference: str | None) -> Version:
        version, entry = await self.hold(model_id, reference)
        self.cache.release(entry)
        return version

    async def unload(self, model_id: str) -> None:
        """Free the memory of every version, once it is idle. A request loads one again."""
        history = await self.history(model_id)
        history.shown  # noqa: B018  # raises for an unknown model
        await self.cache.discard({each.digest for each in history.versions.values()})

    async def loaded(self) -> set[str]:
        """The digests of the versions that some worker holds in memory."""
        return {each.key for each in await self.cache.holdings()}

    def batch_obstacle(self, version: Version) -> str | None:
        """Why the version's requests cannot merge, or None if they can."""
        session = self.cache.peek(version.digest)
        return session.batching.obstacle if session else version.batch_obstacle

    def _open_stored(self, version: Version) -> Session:
        with self.store.verified(version):
            return self._open(version.content)

    def _open(self, content: Content) -> Session:
        return Session(
            self.store.path(content, content.model),
            self.device,
            self._threads,
            files={name: self.store.path(content, blob) for name, blob in content.files.items()},
            zip_maps=False,
            cache_dir=self._cache_dir,
        )

    # Changes

    @asynccontextmanager
    async def upload(self) -> AsyncIterator[Upload]:
        """A place for files, which leaves no trace unless they are registered."""
        upload = await asyncio.to_thread(self.store.begin_upload)
        try:
            yield upload
        finally:
            await asyncio.to_thread(upload.close)

    async def register(
        self,
        model_id: str,
        upload: Upload,
        content: Content,
        *,
        promote: bool = True,
        only_if_never_held: bool = False,
        number: int | None = None,
    ) -> Registration:
        """Load the model in every worker, and only then record it, so that it takes traffic."""
        async with self._compilations:
            entry = await self._hold(content, partial(self._open, content))
        try:
            await self._peers.ask(self._warm, content)
            history = await asyncio.to_thread(
                self.store.add,
                model_id,
                upload,
                content,
                _signature(entry.session),
                batch_obstacle=entry.session.batching.obstacle,
                promote=promote,
                only_if_never_held=only_if_never_held,
                number=number,
            )
            await self._tell_workers(model_id)
        finally:
            self.cache.release(entry)
        if upload.kept:
            logger.info("Registered %s, version %d", model_id, [*history.versions][-1])
        return Registration(history, created=upload.kept)

    async def _warm(self, content: Content) -> None:
        self.cache.release(await self._hold(content, partial(self._open, content)))

    async def set_alias(self, model_id: str, name: str, number: int) -> History:
        """`default` moves the traffic, so its new version must load first."""
        if name == DEFAULT_ALIAS:
            await self.load(model_id, str(number))
        history = await asyncio.to_thread(self.store.set_alias, model_id, name, number)
        await self._tell_workers(model_id)
        return history

    async def remove_alias(self, model_id: str, name: str) -> None:
        await asyncio.to_thread(self.store.remove_alias, model_id, name)
        await self._tell_workers(model_id)

    async def delete(self, model_id: str, reference: str | None) -> None:
        deleted = await asyncio.to_thread(self.store.delete, model_id, reference)
        logger.info("Deleted %s, versions %s", model_id, [each.version for each in deleted])
        await self._tell_workers(model_id)
        await self._forget(model_id, deleted)

    async def _forget(self, model_id: str, deleted: list[Version]) -> None:
        remaining = await self.catalog.histories()
        in_use = {each.digest for history in remaining for each in history.versions.values()}
        await self.cache.discard({each.digest for each in deleted} - in_use)
        await self.statistics.forget(model_id, [each.version for each in deleted])

    # Following a bucket

    async def _tell_workers(self, model_id: str) -> None:
        """So that the client's next request sees its change, whichever worker takes it."""
        if self.store.feed:
            await self._peers.ask(self._catch_up, model_id)

    async def _catch_up(self, model_id: str) -> None:
        with suppress(ServiceError):  # the change stands, and a later poll will show it
            await self.catalog.catch_up(model_id)

    async def _warm_successors(self, old: History, new: History) -> None:
        """Load each version that is about to take the traffic of a loaded one."""
        for before, after in new.successions(old):
            if self.cache.peek(before.digest) and not self.cache.peek(after.digest):
                try:
                    load = partial(self._open_stored, after)
                    self.cache.release(await self._hold(after.content, load))
                except (StoreError, EngineError, OSError) as error:
                    logger.error("Cannot load %s, version %d: %s", new.id, after.version, error)

    async def _clear_deleted(self, old: History, new: History) -> None:
        if deleted := [each for number, each in old.versions.items() if number not in new.versions]:
            await self._forget(new.id, deleted)


def _signature(session: Session) -> Signature:
    return Signature(
        inputs=[_port(spec, optional=not spec.required) for spec in session.inputs],
        outputs=[_port(spec, optional=spec.optional) for spec in session.outputs],
    )


def _port(spec: ValueSpec, *, optional: bool) -> Port:
    return Port(
        name=spec.name,
        dtype=spec.dtype_name,
        shape=None if spec.shape is None else list(spec.shape),
        kind=spec.kind,
        optional=optional,
        classes=None if spec.classes is None else list(spec.classes),
    )
