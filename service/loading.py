"""Makes the sessions of stored models. A child compiles each, and this process maps the result."""

import secrets
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from engine import CacheSection, NotCachedError, Session, forget, machine_memory
from service.budgets import Budgets
from service.isolation import Caps, isolated
from service.processing import Variant
from service.processing.huggingface import MAX_FILE_BYTES, TOKENIZER
from service.processing.stored import StoredModel
from service.settings import Settings
from service.store import Content, Signature, Store
from service.triton import Kept

T = TypeVar("T")

_LEAST_MEMORY, _MEMORY_PER_BYTE = 2 << 30, 64
# The side files that requests read, and the size past which they refuse to.
_READ_BY_REQUESTS = {TOKENIZER: MAX_FILE_BYTES, Kept.FILE: Kept.MAX_BYTES}


class Loader:
    """Its methods block, and need a model's files to be at their paths in the store."""

    def __init__(self, store: Store, settings: Settings, budgets: Budgets) -> None:
        # With a GPU, `auto` stays undecided, since the engine chooses for each model.
        is_undecided = settings.device == "auto" and budgets.device != "cpu"
        self.device = "auto" if is_undecided else budgets.device
        self.keeps_compiled = settings.cache_dir != "off"
        self._store, self._settings, self._threads = store, settings, budgets.threads

    def open(self, content: Content, signature: Signature | None, variant: Variant) -> Session:
        session = self._open(content, signature, variant)
        for name, most in _READ_BY_REQUESTS.items():
            if name in content.files and content.files[name].size <= most:
                self._store.keep_in_memory(content, name, user=session)
        return session

    def _open(self, content: Content, signature: Signature | None, variant: Variant) -> Session:
        model, cache = StoredModel(self._store, content), self._section(content.digest())
        session = partial(_session, files=model.files, device=self.device, threads=self._threads)
        scratch = None
        if self.device == "cpu":  # for a GPU, the child can only show that the model is harmless
            if not self.keeps_compiled:
                scratch = Path(tempfile.gettempdir(), f"inferd-load-{secrets.token_hex(16)}")
                cache = cache._replace(folder=scratch)
            elif path := model.unchanged_file(variant):
                with suppress(NotCachedError):
                    return session(path, cache._replace(may_compile=False))
        job = partial(_compile, model, signature, variant, cache)
        with isolated(job, self._caps(content.size), scratch) as graph:
            # If the child could store nothing, this repeats what it has just survived.
            return session(graph, cache)

    def with_processing(self, content: Content, own: Signature) -> Signature:
        model = StoredModel(self._store, content)
        if not model.may_have_processing:
            return own
        return self.apart(partial(model.with_processing, own), content.size)

    def apart(self, job: Callable[[], T], size: int) -> T:
        """Do anything else that parses a model of this many bytes."""
        with isolated(job, self._caps(size)) as result:
            return result

    def forget(self, digests: Iterable[str]) -> None:
        """Delete what the compile cache holds of these versions, which includes their weights."""
        for digest in digests:
            forget(self._section(digest))

    def _section(self, digest: str) -> CacheSection:
        return CacheSection(self._settings.cache_dir, digest.removeprefix("sha256:")[:32])

    def _caps(self, size: int) -> Caps:
        usual = min(_LEAST_MEMORY + _MEMORY_PER_BYTE * size, machine_memory() * 3 // 4)
        return Caps(self._settings.load_timeout, self._settings.max_load_memory or usual)


def _session(
    graph: Path | bytes, cache: CacheSection, files: Mapping[str, Path], device: str, threads: int
) -> Session:
    return Session(graph, device, threads, files=files, zip_maps=False, cache_dir=cache)


def _compile(
    model: StoredModel, signature: Signature | None, variant: Variant, cache: CacheSection
) -> Path | bytes:
    """In the child. Returns the graph that it has put in the cache."""
    graph = model.graph(variant, signature)
    _session(graph, cache, model.files, "cpu", threads=1)
    return graph
