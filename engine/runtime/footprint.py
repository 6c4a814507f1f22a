"""How much memory a plan holds, and how much its results will take."""

import gc
import sys
from collections.abc import Iterable, Iterator
from mmap import mmap
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from engine.limits import Limits
from engine.meter import extent
from engine.ops.namespace import Namespace
from engine.ops.table import Operator

_OF_THE_PROCESS = (type, ModuleType, Namespace, Operator)


class Footprint(NamedTuple):
    main: int
    gpu: int


def footprint(roots: Iterable[object]) -> Footprint:
    """The bytes of all that the roots keep alive, in each memory. Mapped files count in full."""
    sizes = [0, 0]
    for thing, size in _reachable(roots):
        sizes[_is_on_a_gpu(thing)] += size
    return Footprint(*sizes)


def mapped_bytes(roots: Iterable[object]) -> int:
    """The part of the footprint that is mapped read-only, which processes therefore share."""
    views = (thing for thing, _ in _reachable(roots) if isinstance(thing, memoryview))
    return sum(view.nbytes for view in views if view.readonly and isinstance(view.obj, mmap))


def _reachable(roots: Iterable[object]) -> Iterator[tuple[object, int]]:
    seen: dict[int, object] = {}
    pending = [*roots]
    while pending:
        thing = pending.pop()
        if id(thing) not in seen and not isinstance(thing, _OF_THE_PROCESS):
            seen[id(thing)] = thing
            size, parts = _open(thing)
            yield thing, size
            pending += parts


def require_deliverable(results: list[Any], limits: Limits) -> None:
    """Results are copied or written out, and may repeat one array or text any number of times."""
    limits.refuse_above(_unshared_bytes(results))


def _unshared_bytes(results: list[Any]) -> int:
    total = 0
    for result in results:
        if isinstance(result, np.ndarray):
            total += result.nbytes or extent(result)
            total += sum(map(len, result.flat)) if result.dtype.hasobject else 0
        elif isinstance(result, list):
            total += _unshared_bytes(result)
    return total


def _is_on_a_gpu(thing: object) -> bool:
    return hasattr(type(thing), "__cuda_array_interface__")


def _open(thing: Any) -> tuple[int, Iterable[object]]:
    """An object's own bytes, and the objects that it holds."""
    if isinstance(thing, np.ndarray):
        items = [*thing.flat] if thing.dtype.hasobject and thing.base is None else []
        return sys.getsizeof(thing), [thing.base, *items]
    if isinstance(thing, memoryview):
        return thing.nbytes, ()
    if _is_on_a_gpu(thing):
        return (thing.nbytes, ()) if thing.base is None else (0, [thing.base])
    if isinstance(type(thing).__sizeof__, FunctionType):  # its class has summed it up
        return sys.getsizeof(thing), ()
    if isinstance(thing, FunctionType):
        # A generated function has globals of its own, and any other those of its module.
        own = {} if thing.__globals__.get("__name__") in sys.modules else thing.__globals__
        named = (value for name, value in own.items() if name != "__builtins__")
        return sys.getsizeof(thing), [thing.__code__, thing.__closure__, *named]
    return sys.getsizeof(thing), gc.get_referents(thing)
