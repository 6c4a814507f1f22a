"""Translating keys, numbers or text, through a constant table."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np

from engine.dims import Shape
from engine.ops.namespace import Array, HostArray, Namespace
from engine.ops.private import PRIVATE
from engine.ops.shapes import Assumptions, Operand
from engine.ops.table import op, shape_of

if TYPE_CHECKING:
    from engine.graph.builder import Builder
    from engine.graph.ir import Value


def translate(g: Builder, x: Value, keys: HostArray, values: HostArray, default: Any) -> Any:
    """Emit the value for each element of `x`. Of a repeated key, the last counts."""
    if keys.shape != values.shape:
        raise ValueError(f"there are {keys.size} keys but {values.size} values")
    ordered, position = np.unique(keys[::-1], return_index=True)
    table = np.append(values[::-1][position], np.asarray(default, values.dtype))
    return g.Lookup(table, ordered, x, domain=PRIVATE)


@op("Lookup", domain=PRIVATE)
def lookup(xp: Namespace, values: Array, keys: Array, x: Array) -> Array:
    """`keys` are sorted. `values` has one more entry, for what is not among them."""
    if (keys.dtype == object) != (x.dtype == object):
        raise ValueError("of the input and the keys, one is text and the other is not")
    return values[find(xp, keys, x.ravel())].reshape(x.shape)


@shape_of(lookup)
def lookup_shape(assume: Assumptions, values: Operand, keys: Operand, x: Operand) -> Shape:
    return x.shape


@op("LookupText", domain=PRIVATE, on_host=True)
def lookup_text(
    xp: Namespace, values: HostArray, x: HostArray, *, positions: Mapping[str, int]
) -> Array:
    found = map(positions.get, x.ravel().tolist(), repeat(len(positions)))
    return values.take(np.fromiter(found, np.intp, x.size)).reshape(x.shape)


@shape_of(lookup_text)
def lookup_text_shape(assume: Assumptions, values: Operand, x: Operand, **_: Any) -> Shape:
    return x.shape


def find(xp: Namespace, keys: Array, x: Array) -> Array:
    """The position of each element among sorted `keys`, or `len(keys)`. NaN finds NaN."""
    if not len(keys):
        return xp.zeros(x.shape, xp.int64)
    position = xp.minimum(xp.searchsorted(keys, x), len(keys) - 1)
    nearest = keys[position]
    found = nearest == x
    if keys.dtype.kind == "f":
        found |= xp.isnan(nearest) & xp.isnan(x)
    return xp.where(found, position, len(keys))
