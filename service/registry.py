"""The models of one server: the store, and the sessions loaded from it."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from engine import EngineError, ModelError, Session, ValueSpec, device_fault
from service import hub
from service.budgets import Budgets
from service.cache import CONCURRENT_LOADS, Cache, Entry
from service.catalog import BucketCatalog, Catalog
from service.errors import ServiceError, StoreError
from service.loading import Loader
from service.processing import OWN, Variant
from service.processing.nodes import digest_in, session_keys
from service.processing.stored import Processors
from service.settings import Settings
from service.statistics import Statistics
from service.store import Content, History, Port, Signature, Store, Upload, Version
from service.store.history import DEFAULT_ALIAS
from service.workers.peers import Peers

logger = logging.getLogger("inferd")

_TRIAL_SECONDS = 2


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
        self.loader = Loader(store, settings, budgets)
        self.cache = Cache(
            budgets.cache_bytes,
            budgets.gpu_cache_bytes,
            peers,
            can_share=self.loader.keeps_compiled,
        )
        self.statistics = Statistics(peers, self.cache.events)
        self.processors = Processors(store)
        self._peers, self._budgets = peers, budgets
        # Compiling is slow. Some of the cache's threads stay free for the loads that requests need.
        self._compilations = asyncio.Semaphore(CONCURRENT_LOADS // 2)
        self._this_turn: dict[tuple[str, str | None], Version] = {}
        peers.offer(self._warm, self.load_here, self._catch_up)

    @property
    def device_fault(self) -> str | None:
        """Once there is one, only a new process can use the device."""
        return device_fault(self._budgets.device)

    async def history(self, model_id: str, reference: str | None = None) -> History:
        return await self.catalog.history(model_id, reference)

    # Sessions

    def hold_if_ready(
        self, model_id: str, reference: str | None, *, unless_processed: bool = False
    ) -> tuple[Version, Entry] | None:
        """The version and the session of its own graph, if that takes no waiting."""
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
        if unless_processed and version.signature.processing:
            return None
        entry = self.cache.hold_if_loaded(version.digest)
        return (version, entry) if entry else None

    async def hold(
        self,
        model_id: str,
        reference: str | None,
        choose: Callable[[Version], Awaitable[Variant]] | None = None,
    ) -> tuple[Version, Entry]:
        """A version and a session of it, which stays in memory until `cache.release`.

        A version with processing has several. The usual one is held, unless `choose` picks.
        """
        version = (await self.history(model_id, reference)).resolve(reference)
        try:
            return version, await self._hold_stored(version, choose and await choose(version))
        except (StoreError, ModelError):
            if version.version in (await self.catalog.catch_up(model_id)).versions:
                raise
        # It was deleted while it loaded, so the request now means another version, or none.
        return await self.hold(model_id, reference, choose)

    async def _hold_stored(self, version: Version, variant: Variant | None = None) -> Entry:
        variant = variant or Variant.usual(version.signature)
        return await self._hold(version.content, variant, partial(self._open_stored, version))

    async def _hold_uploaded(self, content: Content, signature: Signature | None) -> Entry:
        """The usual session, or until there is a signature, the one that will tell it."""
        variant = Variant.usual(signature) if signature else OWN
        return await self._hold(content, variant, partial(self.loader.open, content, signature))

    async def _hold(
        self, content: Content, variant: Variant, load: Callable[[Variant], Session]
    ) -> Entry:
        key = variant.key(content.digest())
        return await self.cache.hold(key, partial(load, variant), content.upload)

    async def load(self, model_id: str, reference: str | None = None) -> Version:
        """Have a version in memory in every worker, as a request would in one."""
        version = await self.load_here(model_id, reference)  # the others then find it compiled
        await self._peers.ask(self.load_here, model_id, reference)
        return version

    async def load_here(self, model_id: str, reference: str | None) -> Version:
        version, entry = await self.hold(model_id, reference)
        await self._try_out(entry)
        return version

    async def unload(self, model_id: str) -> None:
        """Free the memory of every version, once it is idle. A request loads one again."""
        history = await self.history(model_id)
        history.shown  # noqa: B018  # raises for an unknown model
        await self.cache.discard(session_keys(each.digest for each in history.versions.values()))

    async def loaded(self) -> set[str]:
        """The digests of the versions that some worker holds in memory."""
        return {digest_in(each.key) for each in await self.cache.holdings()}

    def batch_obstacle(self, version: Version) -> str | None:
        """Why the version's requests cannot merge, or None if they can."""
        session = self._peek(version)
        return session.batching.obstacle if session else version.batch_obstacle

    def device(self, version: Version) -> str:
        """Where it runs. With a GPU, that may be `auto` until it is loaded."""
        session = self._peek(version)
        return session.device if session else self.loader.device

    def _peek(self, version: Version) -> Session | None:
        return self.cache.peek(Variant.usual(version.signature).key(version.digest))

    def _open_stored(self, version: Version, variant: Variant) -> Session:
        with self.store.verified(version):
            return self.loader.open(version.content, version.signature, variant)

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
            signature, entry = await self._compile(content)
        try:
            await self._peers.ask(self._warm, content, signature)
            history = await asyncio.to_thread(
                self.store.add,
                model_id,
                upload,
                content,
                signature,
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

    async def files_of(self, model: Path) -> hub.ModelFiles:
        """Only parsing a model tells which files beside it are its own."""
        async with self._compilations:
            find = partial(hub.locate, model)
            return await asyncio.to_thread(self.loader.apart, find, model.stat().st_size)

    async def _compile(self, content: Content) -> tuple[Signature, Entry]:
        """The model's own session gives its signature, and stays only if it is the usual one."""
        own = await self._hold_uploaded(content, None)
        try:
            settle = partial(self.loader.with_processing, content, _signature(own.session))
            signature = await asyncio.to_thread(settle)
        except BaseException:
            self.cache.release(own)
            raise
        if Variant.usual(signature) == OWN:
            return signature, own
        self.cache.release(own)
        await self.cache.discard([own.key])
        return signature, await self._hold_uploaded(content, signature)

    async def _warm(self, content: Content, signature: Signature) -> None:
        await self._try_out(await self._hold_uploaded(content, signature))

    async def _try_out(self, entry: Entry) -> None:
        """Release a held session after a trial run, whose failure says nothing of real inputs."""
        try:
            with suppress(Exception):
                limits = self._budgets.limits(entry.session, _TRIAL_SECONDS)
                await asyncio.to_thread(entry.session.warm, limits=limits)
        finally:
            self.cache.release(entry)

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
        gone = {each.digest for each in deleted} - in_use
        await self.cache.discard(session_keys(gone))
        await asyncio.to_thread(self.loader.forget, gone)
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
            if self._peek(before) and not self._peek(after):
                try:
                    await self._try_out(await self._hold_stored(after))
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
