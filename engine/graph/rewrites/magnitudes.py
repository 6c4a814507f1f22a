"""Bounds on vectors that follow from the weights alone, whatever the input.

A normalisation puts each row inside a ball, and the dense layer after it can only stretch that.
"""

import math
from typing import NamedTuple

import numpy as np

from engine.graph.ir import Node, Value
from engine.graph.rewrites.rewriter import made_by
from engine.graph.rewrites.simplify import RESHAPES, axes_of
from engine.ops.namespace import HostArray

_DEEPEST = 16  # nodes between a normalisation and the vectors
_ROUNDING = 1.01


class _Affine(NamedTuple):
    """Each row is `z @ matrix + offset`, for some `z` of length at most 1."""

    matrix: HostArray
    """A vector stands for the matrix that has it as its diagonal."""
    offset: HostArray


def longest_vector(value: Value, axis: int) -> float:
    """A bound on the Euclidean length of the vectors along that axis, or infinity."""
    size, factor = value.operand.shape[axis], _ROUNDING
    if not (isinstance(size, int) and size):
        return math.inf
    # Through the splitting of heads, after which each vector is one of a row's equal parts.
    for _ in range(_DEEPEST):
        if move := made_by(value, "Transpose"):
            axis = axes_of(move)[axis] - value.operand.ndim
        elif (move := made_by(value, "Mul", "Div")) and (number := [*move.reads()][1].scalar):
            factor *= abs(number if move.name == "Mul" else 1 / number)
        elif not (axis == -1 and (move := made_by(value, *RESHAPES))):
            break
        value = next(move.reads())
        width = value.operand.shape[axis] if -axis <= value.operand.ndim else None
        if not isinstance(width, int) or width % size:
            return math.inf
    with np.errstate(all="ignore"):
        rows = _affine(value, _DEEPEST) if axis == -1 else None
        return factor * _longest_part(rows, size) if rows and rows.matrix.ndim == 2 else math.inf


def _longest_part(rows: _Affine, size: int) -> float:
    parts = rows.matrix.T.reshape(-1, size, len(rows.matrix))
    squares = parts @ parts.swapaxes(1, 2)
    if not (squares.size and np.isfinite(squares).all() and np.isfinite(rows.offset).all()):
        return math.inf
    stretches = np.sqrt(np.linalg.eigvalsh(squares)[:, -1].clip(0))
    return float((stretches + np.linalg.norm(rows.offset.reshape(-1, size), axis=1)).max())


def _affine(value: Value, depth: int) -> _Affine | None:
    if node := made_by(value, "LayerNormalization", "RMSNormalization"):
        return _normalized(node)
    node = made_by(value, "Add", "Mul", "MatMul")
    if not (node and depth):
        return None
    x, weights = node.reads()
    if x.constant is not None and node.name != "MatMul":
        x, weights = weights, x
    if weights.constant is None or not (rows := _affine(x, depth - 1)):
        return None
    if node.name == "MatMul":
        if weights.constant.ndim != 2 or rows.matrix.ndim == 2:
            return None
        matrix = weights.constant.astype(np.float64)
        return _Affine(rows.matrix[:, None] * matrix, rows.offset @ matrix)
    if (vector := _along_rows(weights, len(rows.offset))) is None:
        return None
    if node.name == "Add":
        return _Affine(rows.matrix, rows.offset + vector)
    return _Affine(rows.matrix * vector, rows.offset * vector)


def _normalized(node: Node) -> _Affine | None:
    _, scale, bias, *_ = *node.inputs, None
    shape = node.output.operand.shape
    is_by_row = node.attributes["axis"] in (-1, len(shape) - 1)
    if not (is_by_row and isinstance(shape[-1], int) and node.attributes["epsilon"] > 0):
        return None
    gain = _along_rows(scale, shape[-1])
    offset = _along_rows(bias, shape[-1]) if bias else np.zeros(shape[-1])
    if gain is None or offset is None:
        return None
    return _Affine(gain * math.sqrt(shape[-1]), offset)


def _along_rows(value: Value | None, width: int) -> HostArray | None:
    """A constant that is the same for every row."""
    constant = value.constant if value else None
    if constant is None or (
        constant.size != 1 and (constant.size, constant.shape[-1]) != (width,) * 2
    ):
        return None
    return np.broadcast_to(constant.ravel().astype(np.float64), width)
