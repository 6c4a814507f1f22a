"""Which requests may merge, and the joining of their inputs and cutting of the results."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from engine.batching.proof import Cuts
from engine.errors import InputError
from engine.ops.namespace import HostArray
from engine.runtime.sizes import GuardError, Measure, Memo
from engine.signature import Signature

_LARGEST_COMPARED = 2**16  # bytes of an input that has no rows
_ROWS = attrgetter("rows")

Shapes = tuple[tuple[int, ...], ...]


class Extent(NamedTuple):
    """What the shapes of a request say about it."""

    key: Hashable | None
    rows: int
    length: int = 0
    """In tokens, if requests of different lengths merge."""


class Ragged(NamedTuple):
    """How text requests of different lengths merge."""

    cuts: Cuts
    mask: int
    """The position of that input."""
    tells_lengths: bool
    """Whether the plan takes the length of each row, after its other inputs."""


@dataclass(eq=False)
class _Extents(Memo[Shapes, Extent]):
    rows: Cuts
    ragged: Ragged | None
    measure: Measure
    """Checks the guards, without which nothing was proved."""

    def compute(self, key: Shapes) -> Extent:
        token_axes = self.ragged.cuts.inputs if self.ragged else [None] * len(key)
        rows, lengths, rest = set(), set(), []
        for shape, row_axis, token_axis in zip(key, self.rows.inputs, token_axes, strict=True):
            rows |= {n for axis, n in enumerate(shape) if axis == row_axis}
            lengths |= {n for axis, n in enumerate(shape) if axis == token_axis}
            rest += [n for axis, n in enumerate(shape) if axis not in (row_axis, token_axis)]
        is_regular = len(rows) == 1 and len(lengths) <= 1 and 0 not in rows | lengths
        mergeable = tuple(rest) if is_regular and self._passes_guards(key) else None
        return Extent(mergeable, max(rows), max(lengths, default=0))

    def _passes_guards(self, shapes: Shapes) -> bool:
        pairs = zip(self.measure.types, shapes, strict=True)
        try:
            self.measure.compute(((), *(x for (dtype, _), shape in pairs for x in (dtype, shape))))
        except GuardError:
            return False
        return True


class Batching:
    """Whether a model's requests may run together, and which of them."""

    def __init__(self, obstacle: str | None) -> None:
        self.obstacle = obstacle
        """None if requests may merge, else the node or input that prevents it."""

    def key(self, feeds: Mapping[str, Any]) -> Hashable | None:
        """Requests with equal keys may merge. None for one that runs alone, as a bad one does."""
        return None

    def rows(self, feeds: Mapping[str, Any]) -> int:
        """The length of the request's batch axis, or 1 if it has none."""
        return 1

    def extent(self, inputs: list[HostArray]) -> Extent:
        return Extent(None, 1)


class Merging(Batching):
    """For a model whose rows are proved independent."""

    def __init__(
        self, signature: Signature, rows: Cuts, ragged: Ragged | None, measure: Measure
    ) -> None:
        super().__init__(None)
        self._bind, self._rows, self._ragged = signature.bind, rows, ragged
        self._defaults = [signature.defaults.get(spec.name) for spec in signature.inputs]
        self._extents = _Extents(rows, ragged, measure)
        self.rowless = [index for index, axis in enumerate(rows.inputs) if axis is None]
        """The inputs without a batch axis, which merged requests must agree in."""

    def key(self, feeds: Mapping[str, Any]) -> Hashable | None:
        try:
            return self.extent(self._bind(feeds)).key
        except InputError:
            return None

    def rows(self, feeds: Mapping[str, Any]) -> int:
        try:
            return self.extent(self._bind(feeds)).rows
        except InputError:
            return 1

    def extent(self, inputs: list[HostArray]) -> Extent:
        extent = self._extents[tuple([x.shape for x in inputs])]
        if not self.rowless or extent.key is None:
            return extent
        given = {i: inputs[i] for i in self.rowless if inputs[i] is not self._defaults[i]}
        if any(x.nbytes > _LARGEST_COMPARED for x in given.values()):
            return extent._replace(key=None)
        contents = [
            (i, *x.flat) if x.dtype.hasobject else (i, x.tobytes()) for i, x in given.items()
        ]
        return extent._replace(key=(extent.key, *contents))

    def join(self, requests: Sequence[Sequence[HostArray]], extents: Sequence[Extent]) -> list[Any]:
        """The inputs of one run, for requests of one key."""
        columns: list[Sequence[HostArray]] = [*zip(*requests, strict=True)]
        if ragged := self._ragged:
            longest = max(extent.length for extent in extents)
            for index, axis in enumerate(ragged.cuts.inputs):
                if axis is not None:
                    is_mask = index == ragged.mask
                    columns[index] = [_lengthen(x, axis, longest, is_mask) for x in columns[index]]
        joined = [
            parts[0] if axis is None else np.ascontiguousarray(np.concatenate(parts, axis))
            for parts, axis in zip(columns, self._rows.inputs, strict=True)
        ]
        if ragged and ragged.tells_lengths:
            _, rows, lengths = zip(*extents, strict=True)
            joined.append(np.repeat(np.array(lengths, np.int64), rows))
        return joined

    def cut(self, index: int, result: HostArray, extents: Sequence[Extent]) -> list[HostArray]:
        """Each request's view of an output."""
        if (axis := self._rows.outputs[index]) is None:
            parts = [result] * len(extents)
        else:
            parts = _split(result, axis, [*map(_ROWS, extents)])
        if self._ragged and (axis := self._ragged.cuts.outputs[index]) is not None:
            before = (slice(None),) * axis
            return [x[(*before, slice(e.length))] for x, e in zip(parts, extents, strict=True)]
        return parts


def _split(x: HostArray, axis: int, rows: list[int]) -> list[HostArray]:
    """A row may have become several positions of the axis."""
    if axis == 0 and min(rows) == max(rows):
        return [*x.reshape(len(rows), len(x) // len(rows), *x.shape[1:])]
    each, before = x.shape[axis] // sum(rows), (slice(None),) * axis
    edges = pairwise(accumulate(rows, initial=0))
    return [x[(*before, slice(start * each, end * each))] for start, end in edges]


def _lengthen(x: HostArray, axis: int, length: int, is_mask: bool) -> HostArray:
    """Other inputs repeat their last token, which is as valid as the request is."""
    if x.shape[axis] == length:
        return x
    longer = x.take(np.arange(length), axis, mode="clip")
    if is_mask:
        longer[:, x.shape[1] :] = 0
    return longer
