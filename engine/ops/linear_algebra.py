"""Matrix products and determinants."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from engine.dims import Shape, product
from engine.meter import expect_work
from engine.ops import spelling
from engine.ops.claims import CHECK, Shaped, broadcast, is_static, require_equal, require_rank
from engine.ops.namespace import Array, Namespace
from engine.ops.precision import widen, widened
from engine.ops.shapes import Assumptions, Operand, UnknowableError
from engine.ops.table import lowering, op, shape_of

if TYPE_CHECKING:
    from engine.graph.builder import Builder
    from engine.graph.ir import Value


@op("MatMul")
def matmul(xp: Namespace, a: Array, b: Array) -> Array:
    shape, dtype = matmul_shape(CHECK, a, b), a.dtype
    # A device multiplies two float16 matrices as they are, and still sums in float32.
    if not (xp.is_device and b.ndim == 2 and product(shape) != 1):
        a, b = widen(a), widen(b)
    if b.ndim == 2:
        # One large product is faster than one for each matrix of the batch.
        a = a.reshape(product(a.shape[:-1]), a.shape[-1])
    return xp.matmul(a, b).reshape(shape).astype(dtype, copy=False)


@shape_of(matmul)
def matmul_shape(assume: Assumptions, a: Operand, b: Operand) -> Shape:
    require_rank(a, "A", 1)
    require_rank(b, "B", 1)
    inner = a.shape[-1], b.shape[-2 if b.ndim > 1 else 0]
    if inner[0] != inner[1]:
        if is_static(inner):
            raise ValueError(
                f"cannot multiply {list(a.shape)} by {list(b.shape)}: "
                f"{inner[0]} columns meet {inner[1]} rows"
            )
        assume.equal(*inner)
    batch = broadcast(assume, a.shape[:-2], b.shape[:-2])
    return (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))


@lowering("Gemm")
def gemm(
    g: Builder,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
    broadcast: int = 1,
) -> Any:
    convert = spelling.widened if {alpha, beta} <= {0, 1} else spelling.as_real

    def scaled(term: Value, factor: float) -> Any:
        return term if factor == 1 else g.Mul(term, factor)

    left = _swap_last_axes(g, a) if transA else a
    right = g.Transpose(b, perm=(1, 0)) if transB else b
    result = convert(g, g.MatMul(spelling.widened(g, left), spelling.widened(g, right)))
    result = scaled(result, alpha)
    if c is not None and beta != 0:
        result = g.Add(result, scaled(convert(g, c), beta))
    return spelling.as_type_of(g, result, a)


def _swap_last_axes(g: Builder, x: Value) -> Any:
    if x.shape is None:
        return g.Einsum(x, equation="...ij->...ji")
    axes = range(len(x.shape))
    return g.Transpose(x, perm=(*axes[:-2], *reversed(axes[-2:])))


@op("Einsum")
@widened
def einsum(xp: Namespace, *operands: Array, equation: str) -> Array:
    _check_ranks(equation, operands)
    return xp.einsum(equation.replace(" ", ""), *operands, optimize=len(operands) > 1)


@shape_of(einsum)
def einsum_shape(assume: Assumptions, *operands: Operand, equation: str) -> Shape:
    _check_ranks(equation, operands)
    _, arrow, result = equation.replace(" ", "").partition("->")
    if not arrow or "." in equation:
        raise UnknowableError
    sizes: dict[str, Shape] = {}
    for term, operand in zip(einsum_terms(equation, len(operands)), operands, strict=True):
        if len(set(term)) < len(term):
            raise UnknowableError
        for label, dim in zip(term, operand.shape, strict=True):
            sizes[label] = assume.broadcast(sizes.get(label, ()), (dim,))
    return tuple(sizes[label][0] for label in result)


def einsum_terms(equation: str, operands: int) -> list[str]:
    """The subscripts of each operand. Raises ValueError for a malformed equation."""
    left, _, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    for term in (*terms, result):
        if not re.fullmatch("[a-zA-Z]*", term.replace("...", "", 1)):
            raise ValueError(f"equation {equation!r} has the malformed term {term!r}")
    require_equal(CHECK, len(terms), operands, f"the number of terms in equation {equation!r}")
    letters = result.replace("...", "")
    if len(set(letters) & set(left)) < len(letters):
        raise ValueError(f"the result of equation {equation!r} repeats or invents a subscript")
    return terms


def _check_ranks(equation: str, operands: tuple[Shaped, ...]) -> None:
    for term, operand in zip(einsum_terms(equation, len(operands)), operands, strict=True):
        named, what = len(term.replace("...", "")), f"the operand for {term!r}"
        require_rank(operand, what, named, None if "..." in term else named)


@op("Det")
@widened
def determinant(xp: Namespace, x: Array) -> Array:
    require_rank(x, "the input", 2)
    require_equal(CHECK, x.shape[-1], x.shape[-2], "the number of columns")
    expect_work(x.size * x.shape[-1] // 16)  # BLAS does many operations in a step
    return xp.linalg.det(x)
