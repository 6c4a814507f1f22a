"""numpy's functions that can compute far more than they store.

Nothing can interrupt one call of numpy, so a long one is made a piece at a time.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from engine.meter import current

_Array: TypeAlias = NDArray[Any]
_Term: TypeAlias = tuple[_Array, list[int]]
"""An operand of einsum, and a number for each of its axes."""

# Multiplications in one piece, which takes about a tenth of a second.
_PIECE, _BLAS_PIECE = 2**26, 2**31


def broadcast_to(x: _Array, shape: Sequence[int]) -> _Array:
    """It takes no memory, but whatever reads it takes as long as if it did."""
    current().limits.refuse_above(math.prod(shape) * x.itemsize)
    return np.broadcast_to(x, shape)


def matmul(a: _Array, b: _Array) -> Any:
    if a.size * b.size <= _PIECE * a.shape[-1] or a.ndim < 2 or b.ndim < 2:
        return np.matmul(a, b)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    out = np.empty((*batch, a.shape[-2], b.shape[-1]), np.result_type(a, b))
    if out.size:
        _multiply(*(np.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b)), out=out)
    return out


def _multiply(*factors: _Array, out: _Array) -> None:
    a, b = factors
    if out.size == 1 or out.size * a.shape[-1] <= _piece(out):
        current().limits.check()
        np.matmul(a, b, out=out)
        return
    # The batch goes first, and the matrices stay square, which suits BLAS.
    axis = int(np.argmax(out.shape[:-2] if max(out.shape[:-2], default=1) > 1 else out.shape))
    for half in _halves(out.shape[axis]):
        part = (slice(None),) * axis + (half,)
        rows = a if axis == out.ndim - 1 else a[part]
        columns = b if axis == out.ndim - 2 else b[part]
        _multiply(rows, columns, out=out[part])


def einsum(equation: str, *operands: _Array, optimize: bool) -> Any:
    if len(operands) == 1 or math.prod(x.size or 1 for x in operands) <= _PIECE:
        return np.einsum(equation, *operands, optimize=optimize)
    terms, wanted = _numbered(equation, operands)
    # With a limit on memory, numpy would rather multiply all the operands in one call.
    _, *path = np.einsum_path(equation, *operands, optimize=("greedy", 2**62))[0]
    for chosen in path:
        taken = [terms.pop(index) for index in sorted(chosen, reverse=True)]
        needed = {*wanted, *(axis for _, axes in terms for axis in axes)}
        kept = sorted(needed & _lengths(taken).keys()) if terms else wanted
        terms.append((_contract(taken, kept), kept))
    return terms[0][0]


def _numbered(equation: str, operands: Sequence[_Array]) -> tuple[list[_Term], list[int]]:
    """The operands and the result's axes, with the equation's ellipses and defaults spelled out."""
    left, arrow, result = equation.partition("->")
    letters, subscripts = sorted(set(left) - {".", ","}), left.split(",")
    unnamed = [x.ndim - len(s.replace(".", "")) for x, s in zip(operands, subscripts, strict=True)]
    end = len(letters) + max(unnamed)
    if not arrow:
        result = "..." + "".join(letter for letter in letters if left.count(letter) == 1)

    def numbers(subscript: str, count: int) -> list[int]:
        before, ellipsis, after = subscript.partition("...")
        middle = range(end - count, end) if ellipsis else ()
        return [*map(letters.index, before), *middle, *map(letters.index, after)]

    terms = zip(operands, map(numbers, subscripts, unnamed), strict=True)
    return [*terms], numbers(result, max(unnamed))


def _contract(terms: Sequence[_Term], kept: list[int]) -> _Array:
    lengths = _lengths(terms)
    current().limits.check()
    current().limits.refuse_above(math.prod(lengths[axis] for axis in kept) * terms[0][0].itemsize)
    if math.prod(lengths.values()) <= _piece(terms[0][0]):
        arguments = [*(part for term in terms for part in term), kept]
        return np.asarray(np.einsum(*arguments, optimize=True))
    axis = max(lengths, key=lengths.__getitem__)
    first, second = (
        _contract([_part(term, axis, half) for term in terms], kept)
        for half in _halves(lengths[axis])
    )
    if axis in kept:
        return np.concatenate([first, second], kept.index(axis))
    return np.asarray(first + second)


def _lengths(terms: Sequence[_Term]) -> Mapping[int, int]:
    pairs = [pair for x, axes in terms for pair in zip(axes, x.shape, strict=True)]
    return dict(pairs) | {axis: length for axis, length in pairs if length != 1}


def _part(term: _Term, axis: int, half: slice) -> _Term:
    x, axes = term
    cuts = (
        half if own == axis and n > 1 else slice(None) for own, n in zip(axes, x.shape, strict=True)
    )
    index: Any = (*cuts, ...)
    return x[index], axes


def _halves(length: int) -> tuple[slice, slice]:
    return slice(length // 2), slice(length // 2, None)


def _piece(like: _Array) -> int:
    return _BLAS_PIECE if like.dtype.char in "fd" else _PIECE
