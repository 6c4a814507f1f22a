"""The models of one server: the store, and the sessions loaded from it."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from engine import ModelError, Session, ValueSpec
from service.cache import Cache
from service.errors import StoreError
from service.settings import Settings
from service.store import Content, History, Port, Signature, Store, Upload, Version

logger = logging.getLogger("inferd")


class Options(BaseModel):
    """The settings stored with a version. There are none yet, so any key is refused."""

    model_config = ConfigDict(extra="forbid")


class Registration(NamedTuple):
    history: History
    created: bool


class Registry:
    """Its methods run on the event loop, and do their blocking work in threads."""

    def __init__(self, store: Store, settings: Settings, device: str) -> None:
        self.store = store
        self.device = device
        self._threads = settings.threads
        self._cache_dir = settings.cache_dir
        self._sessions: Cache[Session] = Cache(settings.cache_size)

    async def history(self, model_id: str) -> History:
        known = self.store.unchanged_history(model_id)
        return known or await asyncio.to_thread(self.store.history, model_id)

    def is_loaded(self, version: Version) -> bool:
        return version.digest in self._sessions

    async def session(self, model_id: str, reference: str | None) -> tuple[Version, Session]:
        version = (await self.history(model_id)).resolve(reference)
        content, load = version.content, partial(self._load_stored, version)
        try:
            session = await self._sessions.get(version.digest, content.size, load, content.upload)
            return version, session
        except (StoreError, ModelError):
            if version.version in (await self.history(model_id)).versions:
                raise
        # It was deleted while it loaded, so the request now means another version, or none.
        return await self.session(model_id, reference)

    def _load_stored(self, version: Version) -> Session:
        self.store.verify(version)
        return self._load(version.content)

    def _load(self, content: Content) -> Session:
        return Session(
            self.store.path(content, content.model),
            self.device,
            self._threads,
            files={name: self.store.path(content, blob) for name, blob in content.files.items()},
            zip_maps=False,
            cache_dir=self._cache_dir,
        )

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
    ) -> Registration:
        """Load the model, and only then record it: what cannot run never takes traffic."""
        load = partial(self._load, content)
        session = await self._sessions.get(content.digest(), content.size, load, content.upload)
        signature = Signature(
            inputs=[_port(spec, optional=not spec.required) for spec in session.inputs],
            outputs=[_port(spec, optional=spec.optional) for spec in session.outputs],
        )
        history = await asyncio.to_thread(
            self.store.add,
            model_id,
            upload,
            content,
            signature,
            promote=promote,
            only_if_never_held=only_if_never_held,
        )
        if upload.kept:
            logger.info("Registered %s, version %d", model_id, history.last_number)
        return Registration(history, created=upload.kept)

    async def delete(self, model_id: str, reference: str | None) -> None:
        deleted = await asyncio.to_thread(self.store.delete, model_id, reference)
        logger.info("Deleted %s, versions %s", model_id, [each.version for each in deleted])
        remaining = await asyncio.to_thread(self.store.histories)
        in_use = {each.digest for history in remaining for each in history.versions.values()}
        for digest in {each.digest for each in deleted} - in_use:
            self._sessions.discard(digest)


def _port(spec: ValueSpec, *, optional: bool) -> Port:
    return Port(
        name=spec.name,
        dtype=spec.dtype_name,
        shape=None if spec.shape is None else list(spec.shape),
        kind=spec.kind,
        optional=optional,
        classes=None if spec.classes is None else list(spec.classes),
    )
