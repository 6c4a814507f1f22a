"""Computing at load what depends on no input, unless that would take too much."""

import numpy as np

from engine.dims import product
from engine.errors import LimitError
from engine.graph.ir import Node, Value
from engine.meter import current
from engine.ops.namespace import NUMPY

# Folding may make this many elements from nothing, plus a multiple of those that it reads.
_FREE_ELEMENTS, _GROWTH = 2**18, 8
_SHARE_FOR_GROWTH = 1 / 16  # of the memory that loading may take, lest fold after fold fill it
_FOLD_SECONDS, _FOLD_BYTES = 2e-5, 256  # what one fold may take, for each element that it may make


def fold(node: Node) -> list[Value] | None:
    """The node's outputs as constants, or None."""
    constants = [value.constant if value else None for value in node.inputs]
    if node.subgraphs or not node.operator.deterministic:
        return None
    if any(x.constant is None for x in node.reads()) or any(x.dtype is None for x in node.outputs):
        return None
    meter = current()
    growth = _GROWTH if meter.share_used < _SHARE_FOR_GROWTH else 1
    allowed = _FREE_ELEMENTS + growth * sum(x.size for x in constants if x is not None)
    sizes = [product(value.shape or ()) for value in node.outputs]
    if sum(size for size in sizes if isinstance(size, int)) > allowed:
        return None
    try:
        with (
            meter.capped(_FOLD_SECONDS * allowed, _FOLD_BYTES * allowed),
            np.errstate(all="ignore"),
        ):
            results = node.operator.apply(NUMPY, constants, node.attributes, len(node.outputs))
    except LimitError:
        return None  # It is left to runs, which have limits of their own.
    return [Value.of(x) for x in results] if sum(x.size for x in results) <= allowed else None
