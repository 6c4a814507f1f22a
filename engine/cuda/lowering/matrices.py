"""Views as cuBLAS's matrices, and one product of them with its epilogue."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from engine.cuda.blas import Form
from engine.cuda.codegen.function import FLOAT16, FLOAT32, WIDEST_ACCESS
from engine.cuda.launch import SCRATCH, Launch, start_product
from engine.cuda.lowering.endings import sum_and_activation
from engine.dims import Dim, ceil_divide, is_nonnegative, product
from engine.ops.namespace import HostArray
from engine.ops.precision import DType
from engine.ops.shapes import static
from engine.runtime.epilogue import Epilogue
from engine.runtime.view import Address, View

if TYPE_CHECKING:
    from engine.cuda.lowering.context import CudaContext

_WORTH_ALIGNING = 256  # columns


class Matrix(NamedTuple):
    start: Address
    leading: Dim
    batch_stride: Dim
    is_transposed: bool

    @classmethod
    def of(cls, view: View, batch_axes: int) -> Matrix | None:
        """From `[*batch, *rows, columns]`, if each of the three can be made one axis."""
        batch, rows, columns = view.shape[:batch_axes], view.shape[batch_axes:-1], view.shape[-1]
        flat = view.reshape((product(batch), product(rows), columns))
        # Where the sign of the batches' stride cannot be proved, each run checks it.
        if flat is None or (flat.strides[0] != 0 and is_nonnegative(-flat.strides[0])):
            return None
        for dense, other in ((2, 1), (1, 2)):
            leading = flat.shape[dense] if flat.shape[other] == 1 else flat.strides[other]
            if flat.is_dense_along(dense) and is_nonnegative(leading - flat.shape[dense]):
                return cls(flat.start, leading, flat.strides[0], is_transposed=dense == 1)
        return None


class _Target(NamedTuple):
    """Where a product goes, and what cuBLAS adds to it on the way."""

    out: Matrix
    bias: View | None = None
    residual: View | None = None


def padded_length(length: Dim, dtype: DType) -> Dim:
    """Of a row, so that each is aligned: cuBLAS's fast kernels take no other."""
    multiple = WIDEST_ACCESS // dtype.itemsize
    return ceil_divide(length, multiple) * multiple


def weights(c: CudaContext, key: Hashable, matrices: HostArray, dtype: DType, depth: int) -> View:
    """Constant `[..., depth, columns]`, padded with zeros, in the layout that is fastest."""
    *batch, given_depth, given_columns = matrices.shape
    by_column, columns = dtype == FLOAT16, given_columns
    if by_column and columns >= _WORTH_ALIGNING:  # or it would use an old GPU's kernel
        columns = static(padded_length(columns, dtype))
    shape = (*batch, columns, depth) if by_column else (*batch, depth, columns)

    def fill(out: HostArray) -> None:
        stored = out.reshape(shape)
        (stored.mT if by_column else stored)[..., :given_depth, :given_columns] = matrices

    view = c.prepared(key, shape, fill, dtype)
    return view.move_axis(-1, -2) if by_column else view


def multiply(c: CudaContext, epilogue: Epilogue, a: View, b: View, wide: bool = False) -> None:
    """`[*batch, *rows, depth]` by `[*batch, depth, columns]`, which may have spare columns.

    What cuBLAS cannot do of the epilogue is a second kernel. If `wide`, that gets float32.
    """
    batch_axes, out = b.ndim - 2, epilogue.out
    left, right = (Matrix.of(x, batch_axes) or Matrix.of(c.copy(x), batch_axes) for x in (a, b))
    assert left is not None
    assert right is not None
    form = Form(a.dtype, a.dtype, left.is_transposed, right.is_transposed)
    sizes = product(b.shape[:-2]), product(a.shape[batch_axes:-1]), b.shape[-1], b.shape[-2]

    def launch(form: Form, target: _Target) -> None:
        bias = target.bias.start if target.bias else 0
        residual = target.residual.start if target.residual else target.out.start
        addresses = Address(SCRATCH), left.start, right.start, bias, residual, target.out.start
        strides = [n for x in (left, right, target.out) for n in (x.leading, x.batch_stride)]
        form = form._replace(adds_bias=bool(target.bias), adds_residual=bool(target.residual))
        start, arguments = partial(start_product, form), [*addresses, *sizes, *strides]
        extent, flops = product(sizes[:3]), 2 * product(sizes)
        c.launches.append(Launch(start, extent, arguments, c.label, "cuBLAS", flops, sizes[3]))

    fits = (out.dtype, out.shape[-1]) == (a.dtype, b.shape[-1])
    direct = Matrix.of(out, batch_axes) if fits else None
    direct = None if direct and direct.is_transposed else direct
    is_plain, activation = sum_and_activation(epilogue.formula, a.dtype)
    if direct and is_plain and (target := _with_terms(direct, epilogue, batch_axes)):
        launch(form._replace(activation=activation), target)
        return
    # Spare columns keep cuBLAS from adding a bias, which must still meet the unrounded sum.
    awaits_terms = out.shape[-1] != b.shape[-1] and len(epilogue.views) > 1
    dtype = FLOAT32 if wide or awaits_terms else a.dtype
    is_free = all(view.buffer is not out.buffer for view in epilogue.views[1:])
    if not (direct and is_free and dtype == out.dtype):
        rows = c.allocate((*out.shape[:-1], padded_length(b.shape[-1], dtype)), dtype)
        out = rows.slice(-1, 0, out.shape[-1])
        direct = Matrix.of(rows, batch_axes)
        assert direct is not None
    launch(form._replace(out_dtype=dtype), _Target(direct))
    c.elementwise(epilogue, out)


def _with_terms(out: Matrix, epilogue: Epilogue, batch_axes: int) -> _Target | None:
    """If the epilogue's operands are at most a bias and a residual."""
    target = _Target(out)
    for view in epilogue.views[1:]:
        matrix = Matrix.of(view, batch_axes)
        is_row = set(view.strides[:-1]) == {0} and view.is_dense_along(-1)
        if view.dtype != epilogue.out.dtype:
            return None
        # A single row may be the very one that is overwritten, which only a residual may be.
        if is_row and not target.bias and view.start != out.start:
            target = target._replace(bias=view)
        elif matrix and matrix._replace(start=out.start) == out and not target.residual:
            target = target._replace(residual=view)
        else:
            return None
    return target
