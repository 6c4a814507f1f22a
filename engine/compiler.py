"""From a model's files to its plan: out of the cache, or else compiled and put there."""

import ctypes
import gc
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from engine.batching.merging import Batching
from engine.batching.planning import WithLengths, finish_with_batching
from engine.cache.folder import CacheDir, CacheSection, Folder
from engine.cache.keys import digest, key
from engine.cpu import allocator
from engine.cpu.backend import CpuBackend
from engine.cuda.backend import CudaBackend
from engine.errors import BudgetError, LimitError, ModelError, NotCachedError
from engine.graph.listed_weights import WithWeights
from engine.graph.load import LOAD_MEMORY, load, refusing_depth
from engine.graph.loading.axis_names import axis_names, naming_axes
from engine.graph.loading.files import (
    SMALLEST_MAPPED,
    ExternalData,
    PathOrBytes,
    Source,
    read,
)
from engine.graph.rewrites import Rewriting
from engine.limits import Limits
from engine.ops.namespace import NUMPY
from engine.runtime.plan import Plan
from engine.runtime.work import Work
from engine.signature import Signature

Backend = CpuBackend | CudaBackend
Made = TypeVar("Made")


class CompiledModel(NamedTuple):
    signature: Signature
    plan: Plan
    source: Source
    """Kept out of memory, for `fallbacks`."""
    packs_tokens: bool
    fixed_weights: frozenset[str]
    work: Work
    batching: Batching
    allocator_code: allocator.Code


def compile_model(
    model: PathOrBytes,
    files: Mapping[str, Path] | None,
    backend: Backend,
    cache_dir: CacheDir,
) -> CompiledModel:
    if isinstance(backend, CudaBackend):  # CuPy caches its kernels, and weights need no packing
        return limited(_compile, read(model, files), backend)
    folder = Folder.chosen(cache_dir, shared={"xp": NUMPY, "backend": backend})
    if folder and (found := _find(folder, model, files, backend)):
        return found
    if isinstance(cache_dir, CacheSection) and not cache_dir.may_compile:
        raise NotCachedError("the model is not in the compile cache")
    compiled = limited(_compile, read(model, files), backend)
    if folder:
        # In the stored one, tables that are mostly never read take no memory.
        compiled = _store(folder, compiled, backend) or compiled
        _give_back_memory(compiled.source)
    return compiled


def forget(what: PathOrBytes | CacheSection, cache_dir: CacheDir = None) -> None:
    """Delete all that the compile cache holds of a model, or in a section. Sessions go on."""
    if folder := Folder.chosen(what if isinstance(what, CacheSection) else cache_dir, shared={}):
        folder.delete("" if isinstance(what, CacheSection) else digest(what))


def fallbacks(
    compiled: CompiledModel, backend: Backend, fixed: frozenset[str]
) -> list[Callable[[], Plan]]:
    """What makes the plans to try next when a run breaks a guard but leaves `fixed` alone."""
    makers = [_general_plan]
    if compiled.packs_tokens or fixed != compiled.fixed_weights:
        # An unusual mask or a replaced weight is no reason to do without kernels.
        makers.insert(0, _unpacked_plan)
    return [cache(partial(limited, make, compiled.source, backend, fixed)) for make in makers]


def limited(make: Callable[..., Made], *arguments: object) -> Made:
    limits = Limits(memory=LOAD_MEMORY)
    try:
        with refusing_depth():
            return allocator.metered(limits, make, *arguments)
    except BudgetError:
        raise
    except LimitError as error:
        raise ModelError(
            f"loading the model passes the memory limit for its size, of {limits.memory:,} bytes"
        ) from error


def _unpacked_plan(source: Source, backend: Backend, fixed: frozenset[str]) -> Plan:
    compiled = _compile(source, backend, may_pack_tokens=False, may_fix_weights=bool(fixed))
    return _with_weights(compiled.plan, compiled.signature)


def _general_plan(source: Source, backend: Backend, fixed: frozenset[str]) -> Plan:
    loaded = load(*source, fixed)
    plan = _with_weights(backend.plan(loaded.graph, has_kernels=False), loaded.signature)
    del loaded
    _give_back_memory(source)
    return plan


def _with_weights(plan: Plan, signature: Signature) -> Plan:
    if defaults := signature.defaults:
        plan.run = WithWeights(plan.run, [defaults.get(spec.name) for spec in signature.inputs])
    return plan


def _compile(
    source: Source, backend: Backend, may_pack_tokens: bool = True, may_fix_weights: bool = True
) -> CompiledModel:
    loaded = load(*source)
    fixed = loaded.listed_weights if may_fix_weights else frozenset()
    try:
        if fixed:  # The outputs' shapes must hold whatever a request gives.
            outputs, loaded = loaded.signature.outputs, load(*source, fixed)
            loaded.signature.outputs = outputs
        signature = loaded.signature
        with naming_axes(axis_names(signature.inputs, loaded.graph.inputs)):
            rewriting = Rewriting(loaded.graph, backend.keeps_float16, backend.multiplies_bytes)
            may_pack_tokens &= backend.packs_tokens
            graph, batching = finish_with_batching(rewriting, signature, may_pack_tokens)
    except ModelError:
        if not fixed:
            raise
        # A default may be a mere placeholder, with which the model cannot run.
        return _compile(source, backend, may_pack_tokens, may_fix_weights=False)
    packs_tokens = any(node.name == "inferd.RealTokens" for node in graph.nodes)
    del loaded, rewriting
    _give_back_memory(source)  # before the weights are laid out for kernels, which doubles them
    work, plan = Work(graph), backend.plan(graph)
    if len(graph.inputs) > len(signature.inputs):
        plan.run = WithLengths(plan.run, len(graph.inputs))
    del graph
    _give_back_memory(source)
    return CompiledModel(
        signature, plan, source, packs_tokens, fixed, work, batching, allocator.code()
    )


def _find(
    folder: Folder, model: PathOrBytes, files: Mapping[str, Path] | None, backend: CpuBackend
) -> CompiledModel | None:
    """A first entry names the model's external data, which only parsing it would tell."""
    own = digest(model)
    if (locations := folder.get(key(own))) is None:
        return None
    external = [digest(path) for path in ExternalData(model, files).find(locations).values()]
    found: CompiledModel | None = folder.get(key(own, backend.target, *external))
    return found


def _store(folder: Folder, compiled: CompiledModel, backend: CpuBackend) -> CompiledModel | None:
    """Under the digests of the very bytes that were compiled: the files may differ by now."""
    own, *external = map(digest, compiled.source.contents)
    name, locations = key(own, backend.target, *external), [*compiled.source.external.copies]
    if not (folder.put(name, compiled) and folder.put(key(own), locations)):
        return None
    compiled.source.page_out()
    stored: CompiledModel | None = folder.get(name)
    return stored


def _give_back_memory(source: Source) -> None:
    if source.size < SMALLEST_MAPPED:
        return
    source.page_out()
    gc.collect()  # A graph's nodes and values refer to each other, and hold the unpacked weights.
    with suppress(AttributeError):  # glibc alone keeps freed memory until it is asked
        ctypes.CDLL(None).malloc_trim(0)
