"""What a server settles once, before any worker starts. A wrong setting shows here."""

import logging
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from engine import available_cores
from service.api.access import Access
from service.errors import ServiceError
from service.settings import Settings
from service.startup import Source, find_sources
from service.store import Store

logger = logging.getLogger("inferd")

# Each worker has its own queues and batches, so past this they cost more than they give.
_MOST_WORKERS_BY_DEFAULT = 8


class Setup(NamedTuple):
    settings: Settings
    device: str
    sources: list[Source]
    store: Store
    access: Access

    @property
    def threads(self) -> int:
        return self.settings.threads or available_cores()

    @property
    def workers(self) -> int:
        """Several by default only where they can share one copy of the weights."""
        can_share = self.device == "cpu" and self.settings.cache_dir != "off"
        default = min(self.threads, _MOST_WORKERS_BY_DEFAULT) if can_share else 1
        return self.settings.workers or default


def set_up(settings: Settings, device: str) -> Setup:
    sources = find_sources(settings)
    store = _open_store(settings, writes=bool(sources) or not settings.read_only)
    access = Access(settings, store)
    logger.info("Store: %s", settings.store)
    logger.info("Device: %s", device)
    return Setup(settings, device, sources, store, access)


def _open_store(settings: Settings, *, writes: bool) -> Store:
    if isinstance(settings.store, Path):
        return Store(settings.store)
    if find_spec("boto3") is None:
        raise ServiceError("a store in a bucket needs more packages: pip install 'inferd[s3]'")
    from service.store.bucket_store import BucketStore

    store = BucketStore(settings.store, settings.copy_dir.expanduser(), settings.copy_size)
    if writes:
        store.check_conditional_writes()
    return store
