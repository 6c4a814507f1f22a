"""The arithmetic that exporters do on shapes, done on symbols so that none is left to run."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from engine.dims import Dim, is_nonnegative, is_unwieldy, maximum, minimum, product, typical
from engine.graph.ir import Node, Value
from engine.graph.rewrites.rewriter import Rewriter, rule
from engine.ops.namespace import NUMPY, HostArray
from engine.ops.shapes import Assumptions, static

_MOST_SIZES = 64


def _contents(node: Node) -> list[HostArray] | None:
    """The inputs as object arrays, if the node makes a short list from sizes and constants."""
    count = product(node.output.shape or ())
    if not (node.has_proven_shapes and isinstance(count, int) and count <= _MOST_SIZES):
        return None
    known = [value.contents for value in node.reads() if value.contents is not None]
    if len(known) < len([*node.reads()]) or not any(value.is_symbolic for value in node.reads()):
        return None
    return [contents.astype(object) for contents in known]


@rule("Shape")
def shape_is_known(g: Rewriter, node: Node) -> Value | None:
    if not node.has_proven_shapes:
        return None
    return g.sizes(node.operands()[0].shape[node.attributes["start"] : node.attributes["end"]])


@rule("Size")
def size_is_known(g: Rewriter, node: Node) -> Value | None:
    return g.sizes(product(node.operands()[0].shape)) if node.has_proven_shapes else None


@rule(
    "Gather",
    "Slice",
    "Split",
    "Squeeze",
    "Unsqueeze",
    "Reshape",
    "Flatten",
    "Transpose",
    "Expand",
    "Concat",
)
def move_sizes(g: Rewriter, node: Node) -> list[Value] | None:
    """These functions only move their data, so they work on symbols as they are."""
    moved = len(node.inputs) if node.name == "Concat" else 1
    if _contents(node) is None or any(x and x.is_symbolic for x in node.inputs[moved:]):
        return None
    inputs: list[Any] = [value and value.contents for value in node.inputs]
    inputs[:moved] = [contents.astype(object) for contents in inputs[:moved]]
    try:
        results = node.operator.apply(NUMPY, inputs, node.attributes, len(node.outputs))
    except ValueError:
        return None  # the run will report it
    return [g.sizes(result, node.output.dtype) for result in results]


@rule("Cast")
def cast_sizes(g: Rewriter, node: Node) -> Value | None:
    if (inputs := _contents(node)) is None or node.output.dtype not in (np.int32, np.int64):
        return None
    return _if_they_fit(g, inputs[0], node.output)


def _if_they_fit(g: Rewriter, sizes: HostArray, like: Value) -> Value | None:
    """Polynomials are exact, whereas the type's own arithmetic would wrap around."""
    if like.operand.dtype.kind == "b":
        return g.sizes(sizes, bool)
    limits = np.iinfo(like.operand.dtype)
    if any(is_unwieldy(dim) or not limits.min <= typical(dim) <= limits.max for dim in sizes.flat):
        return None
    for dim in sizes.flat:
        if limits.bits < 64 or abs(typical(dim)) > 2**40:  # no real size comes near otherwise
            g.assume.at_least(limits.max, dim)
            g.assume.at_least(dim, limits.min)
    return g.sizes(sizes, like.dtype)


@rule("ReduceProd")
def multiply_sizes(g: Rewriter, node: Node) -> Value | None:
    if (inputs := _contents(node)) is None or product(node.output.operand.shape) != 1:
        return None
    total = np.array(product(inputs[0].flat), object)
    return _if_they_fit(g, total.reshape((1,) * node.output.operand.ndim), node.output)


def _quotient(assume: Assumptions, a: Dim, b: Dim) -> Dim | None:
    """ONNX rounds toward zero, which is downward for sizes."""
    if typical(a) < 0 or typical(b) < 1:
        return None
    assume.at_least(a, 0)
    assume.at_least(b, 1)
    return a // b


def _remainder(assume: Assumptions, a: Dim, b: Dim) -> Dim | None:
    quotient = _quotient(assume, a, b)
    return None if quotient is None else a - quotient * b


def _less(assume: Assumptions, a: Dim, b: Dim) -> bool | None:
    return True if is_nonnegative(b - a - 1) else False if is_nonnegative(a - b) else None


def _equal(assume: Assumptions, a: Dim, b: Dim) -> bool | None:
    if isinstance(b, int) and b < 0 <= typical(a):  # how exporters look for -1 in a shape
        assume.at_least(a, 0)
        return False
    return True if a == b else False if _less(assume, a, b) or _less(assume, b, a) else None


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, *dims: function(*dims)


# Each gives None where the answer depends on the run.
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": _plain(operator.add),
    "Sub": _plain(operator.sub),
    "Mul": _plain(operator.mul),
    "Neg": _plain(operator.neg),
    "Min": _plain(lambda *dims: reduce(minimum, dims)),
    "Max": _plain(lambda *dims: reduce(maximum, dims)),
    "Where": _plain(lambda condition, a, b: a if condition else b),
    "Div": _quotient,
    "Mod": _remainder,
    "Equal": _equal,
    "Less": _less,
    "Greater": lambda assume, a, b: _less(assume, b, a),
    "LessOrEqual": lambda assume, a, b: _less(assume, a, b + 1),
    "GreaterOrEqual": lambda assume, a, b: _less(assume, b, a + 1),
}


@rule(*_ELEMENTWISE)
def compute_sizes(g: Rewriter, node: Node) -> Value | None:
    if (inputs := _contents(node)) is None:
        return None
    shape = tuple(map(static, node.output.operand.shape))
    cells = zip(*(np.broadcast_to(x, shape).flat for x in inputs), strict=True)
    results = [_ELEMENTWISE[node.name](g.assume, *dims) for dims in cells]
    if None in results:
        return None
    return _if_they_fit(g, np.array(results, object).reshape(shape), node.output)
