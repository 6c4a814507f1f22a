"""Sums and extremes over any axes. Over windows, these are pooling and depthwise convolution."""

import math
import operator
from collections.abc import Callable, Sequence

from engine.cuda.codegen.formulas import widened
from engine.cuda.codegen.function import FLOAT32, FLOAT64, WARP, Expr, Variable
from engine.cuda.kernel import Kernel, merged, merged_with, vector_width
from engine.dims import Dim, product, typical
from engine.lowering.context import Reduction
from engine.runtime.epilogue import Epilogue
from engine.runtime.view import View

_EXTREMES: dict[Reduction, tuple[Callable[[Expr, Expr], Expr], float]] = {
    "max": (Expr.maximum, -math.inf),
    "min": (Expr.minimum, math.inf),
}
_LONGEST_CHAIN = 256  # float32 additions in a row, before rounding errors would show
_MOST_TERMS_ALONE, _MOST_TERMS_IN_A_WARP = 32, 2048
_BLOCK = 256


def team_for(terms: Dim) -> int:
    """How many threads share a reduction of that many terms."""
    return WARP if typical(terms) <= _MOST_TERMS_IN_A_WARP else _BLOCK


def reduce(epilogue: Epilogue, reduction: Reduction, inputs: Sequence[View]) -> Kernel:
    k = Kernel("Reduce", threads=_BLOCK)
    kept, order = epilogue.out.ndim, epilogue.out.order
    inputs = merged(inputs, range(kept, inputs[0].ndim))
    reduced = inputs[0].shape[kept:]
    epilogue, inputs = merged_with(
        epilogue.map(lambda x: x.insert_axes(kept, reduced)), inputs, order
    )
    shape, terms = inputs[0].shape[len(reduced) :], product(reduced)
    team = 1 if typical(terms) <= _MOST_TERMS_ALONE else team_for(terms)
    width = vector_width(epilogue.out) if inputs[0].strides[-1] == 1 else 1
    combine, identity = _EXTREMES.get(reduction, (operator.add, 0.0))
    is_short = isinstance(terms, int) and terms <= _LONGEST_CHAIN * team
    dtype = FLOAT32 if is_short or reduction in _EXTREMES else FLOAT64

    (*outer, vector), exists = k.teams((*shape[:-1], shape[-1] // width), team)
    position, member = [*outer, vector * width], k.thread % team
    totals = [Variable(k.constant(identity, dtype)) for _ in range(width)]
    for term in k.range(member, k.size(terms), team):
        loaded = [k.load(x, [*k.unravel(term, reduced), *position], width) for x in inputs]
        for total, *operands in zip(totals, *loaded, strict=True):
            total.value = combine(total.value, _term(reduction, *operands).astype(dtype))
    results = [k.across(team, combine, total.value).astype(FLOAT32) for total in totals]
    if reduction in ("mean", "variance"):
        results = [x / k.index(k.size(terms)).astype(FLOAT32) for x in results]
    with k.when(exists & member.equals(0)):
        k.write(epilogue, [*[0] * len(reduced), *position], results)
    k.flops = product(shape) * terms * len(inputs)
    return k


def _term(reduction: Reduction, x: Expr, other: Expr | None = None) -> Expr:
    if other is None:
        return widened(x)
    if reduction == "variance":
        return (widened(x) - widened(other)).call("square")
    return widened(x) * widened(other)
