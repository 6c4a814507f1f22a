"""Reductions over axes, and running ones along an axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from engine.dims import Shape, product
from engine.ops import spelling
from engine.ops.axes import normalize_axes, normalize_axis
from engine.ops.claims import CHECK, require_at_least, require_rank, require_scalar
from engine.ops.namespace import Array, HostArray, Namespace
from engine.ops.precision import is_float, value_range, widen
from engine.ops.shapes import Assumptions, Operand
from engine.ops.table import Function, lowering, op, shape_of

if TYPE_CHECKING:
    from engine.graph.builder import Builder
    from engine.graph.ir import Value

Axes = tuple[int, ...]

# From this many elements, a call for each row costs little beside its arithmetic.
_WIDE_ROW = 1024


def reduced_axes(rank: int, axes: Sequence[int] | None, noop_with_empty_axes: int = 0) -> Axes:
    """The axes that a Reduce node removes."""
    if axes:
        return normalize_axes(axes, rank)
    return () if noop_with_empty_axes else tuple(range(rank))


def _without(shape: Shape, axes: Axes, keepdims: int) -> Shape:
    return tuple(
        1 if i in axes else dim for i, dim in enumerate(shape) if keepdims or i not in axes
    )


def reduce_shape(
    assume: Assumptions,
    data: Operand,
    axes: Operand | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Shape:
    listed = None if axes is None else axes.ints()
    return _without(data.shape, reduced_axes(data.ndim, listed, noop_with_empty_axes), keepdims)


def _reduction(name: str) -> Callable[[Function], Function]:
    """Declare a Reduce operator from a function of `(xp, x, axes)` that keeps the axes."""

    def declare(function: Function) -> Function:
        @op(name, host=["axes"])
        def reduce(
            xp: Namespace,
            data: Array,
            axes: HostArray | None = None,
            *,
            keepdims: int = 1,
            noop_with_empty_axes: int = 0,
        ) -> Array:
            listed = None if axes is None else axes.ravel().tolist()
            removed = reduced_axes(data.ndim, listed, noop_with_empty_axes)
            result = function(xp, widen(data), removed).astype(data.dtype, copy=False)
            return result.reshape(_without(data.shape, removed, keepdims))

        shape_of(reduce)(reduce_shape)
        return function

    return declare


@_reduction("ReduceSum")
def sum_over(xp: Namespace, x: Array, axes: Axes) -> Array:
    return xp.sum(x, axes, keepdims=True)


@_reduction("ReduceProd")
def product_over(xp: Namespace, x: Array, axes: Axes) -> Array:
    return xp.prod(x, axes, keepdims=True)


@_reduction("ReduceMean")
def mean_over(xp: Namespace, x: Array, axes: Axes) -> Array:
    total, count = sum_over(xp, x, axes), product(x.shape[axis] for axis in axes)
    return total / count if is_float(x.dtype) else (total - xp.fmod(total, count)) // count


@_reduction("ReduceMax")
def max_over(xp: Namespace, x: Array, axes: Axes) -> Array:
    if not x.size:
        return xp.full(_without(x.shape, axes, True), value_range(x.dtype)[0], x.dtype)
    return xp.max(x, axes, keepdims=True)


@_reduction("ReduceMin")
def min_over(xp: Namespace, x: Array, axes: Axes) -> Array:
    if not x.size:
        return xp.full(_without(x.shape, axes, True), value_range(x.dtype)[1], x.dtype)
    return xp.min(x, axes, keepdims=True)


@_reduction("ReduceLogSumExp")
def log_sum_exp_over(xp: Namespace, x: Array, axes: Axes) -> Array:
    x = x if is_float(x.dtype) else x.astype(np.float64)
    peak = max_over(xp, x, axes)
    shift = xp.where(xp.isfinite(peak), peak, 0)
    return xp.log(sum_over(xp, xp.exp(x - shift), axes)) + shift


def _declare_sum(name: str, before: str | None, after: str | None) -> None:
    """Declare a reduction that is a sum between two elementwise steps."""

    @lowering(name)
    def lower(
        g: Builder,
        data: Value,
        axes: Value | None = None,
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Any:
        x = spelling.as_real(g, data) if after else spelling.widened(g, data)
        if before:
            x = g.Mul(x, x) if before == "square" else g.Abs(x)
        total = g.ReduceSum(x, axes, keepdims=keepdims, noop_with_empty_axes=noop_with_empty_axes)
        return spelling.as_type_of(g, getattr(g, after)(total) if after else total, data)


_declare_sum("ReduceL1", "abs", None)
_declare_sum("ReduceL2", "square", "Sqrt")
_declare_sum("ReduceSumSquare", "square", None)
_declare_sum("ReduceLogSum", None, "Log")


@op("GlobalAveragePool")
def global_average_pool(xp: Namespace, x: Array) -> Array:
    return mean_over(xp, widen(x), _spatial_axes(x)).astype(x.dtype, copy=False)


@op("GlobalMaxPool")
def global_max_pool(xp: Namespace, x: Array) -> Array:
    return max_over(xp, x, _spatial_axes(x))


@shape_of(global_average_pool, global_max_pool)
def global_pool_shape(assume: Assumptions, x: Operand) -> Shape:
    return _without(x.shape, _spatial_axes(x), keepdims=True)


@op("GlobalLpPool")
def global_lp_pool(xp: Namespace, x: Array, *, p: float = 2) -> Array:
    if p <= 0:
        raise ValueError(f"p is {p}, but must be positive")
    total = sum_over(xp, xp.abs(widen(x)) ** p, _spatial_axes(x))
    return (total ** (1 / p)).astype(x.dtype, copy=False)


def _spatial_axes(x: Array | Operand) -> Axes:
    require_rank(x, "the input", 2)
    return tuple(range(2, x.ndim))


def arg_extreme_shape(
    assume: Assumptions, data: Operand, *, axis: int = 0, keepdims: int = 1, **_: Any
) -> Shape:
    axis = normalize_axis(axis, data.ndim)
    require_at_least(assume, data.shape[axis], 1, f"the length of axis {axis}")
    return _without(data.shape, (axis,), keepdims)


def _declare_arg_extreme(name: str, search: str) -> None:
    @op(name)
    def find(
        xp: Namespace, data: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Array:
        shape = arg_extreme_shape(CHECK, data, axis=axis, keepdims=keepdims)
        if select_last_index:
            index = data.shape[axis] - 1 - getattr(xp, search)(xp.flip(widen(data), axis), axis)
        else:
            index = getattr(xp, search)(widen(data), axis)
        return index.astype(np.int64, copy=False).reshape(shape)

    shape_of(find)(arg_extreme_shape)


_declare_arg_extreme("ArgMax", "argmax")
_declare_arg_extreme("ArgMin", "argmin")


def running_shape(assume: Assumptions, x: Operand, axis: Operand, **_: Any) -> Shape:
    axes = axis.ints()
    require_scalar(axis, "axis")
    normalize_axis(axes[0], x.ndim)
    return x.shape


def _accumulate(xp: Namespace, ufunc: str, method: str, terms: Array) -> Array:
    """Along axis 0. numpy walks it once for each column, so wide rows are combined whole."""
    if not terms.size:
        return terms
    if xp.is_device or terms[:1].size < _WIDE_ROW or abs(terms.strides[-1]) != terms.itemsize:
        return getattr(xp, method)(terms, 0)
    totals = terms.copy(order="K")
    for previous, row in pairwise(totals):
        getattr(xp, ufunc)(previous, row, out=row)
    return totals


def _declare_running(name: str, ufunc: str, method: str, neutral: int) -> None:
    @op(name, host=["axis"])
    def run(
        xp: Namespace, x: Array, axis: HostArray, *, exclusive: int = 0, reverse: int = 0
    ) -> Array:
        require_scalar(axis, "axis")
        along = normalize_axis(axis.item(), x.ndim)
        direction = slice(None, None, -1 if reverse else 1)
        terms = xp.swapaxes(widen(x), along, 0)[direction]
        if exclusive:
            terms = xp.concatenate([xp.full_like(terms[:1], neutral), terms[:-1]])
        totals = _accumulate(xp, ufunc, method, terms)[direction]
        return xp.swapaxes(totals, along, 0).astype(x.dtype, copy=False)

    shape_of(run)(running_shape)


_declare_running("CumSum", "add", "cumsum", neutral=0)
_declare_running("CumProd", "multiply", "cumprod", neutral=1)
