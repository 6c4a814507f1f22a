"""`softmax(f(Q K)) V` on tensor cores, without ever storing the scores.

Each query keeps its largest score and its sum so far, and rescales as that score grows.
"""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from itertools import chain

from engine.cuda.codegen.function import BOOL, FLOAT32, INT64, WARP, Expr, Pointer, Variable
from engine.cuda.kernel import Kernel
from engine.cuda.kernels.head import SHARING_A_QUERY, WARPS, Head, Sums
from engine.dims import maximum, minimum
from engine.ops.shapes import static
from engine.runtime.epilogue import Epilogue
from engine.runtime.formula import Formula
from engine.runtime.view import View

LARGEST_HEAD = 128

_LARGEST_SPLIT_HEAD = 64  # a warp's part of a slab must be 16 keys
_FEW_BLOCKS = 64


def attention(
    epilogue: Epilogue, views: Sequence[View], before: Formula, after: Formula | None, failure: int
) -> list[Kernel]:
    """`views` are the queries, keys, values and masks. The formulas surround Softmax.

    Of the kernels, one has blocks in any run. In float32 a warp takes long over its keys, so if
    most of the GPU would idle, four share them.

    A NaN is reported as `failure`, since splitting a number in two makes one of an infinity.
    """
    plain = _attend(Head(epilogue, views, splits_keys=False), before, after, failure)
    size = max(static(views[0].shape[-1]), static(epilogue.out.shape[-1]))
    if after or views[0].dtype != FLOAT32 or size > _LARGEST_SPLIT_HEAD:
        return [plain]
    split = _attend(Head(epilogue, views, splits_keys=True), before, None, failure)
    is_few = minimum(_FEW_BLOCKS // maximum(plain.blocks, 1), 1)
    plain.blocks, split.blocks = plain.blocks * (1 - is_few), split.blocks * is_few
    return [k for k in (plain, split) if k.blocks != 0]


def _attend(head: Head, before: Formula, after: Formula | None, failure: int) -> Kernel:
    k = head.k
    tops = [Variable(k.constant(-math.inf)) for _ in range(2)]
    totals = [Variable(k.constant(0)) for _ in range(2)]
    outputs = [[Variable(k.constant(0)) for _ in range(4)] for _ in range(head.value_size // 8)]

    def accumulate(weights: Sums, values: Pointer, scales: Sequence[Expr | float]) -> None:
        so_far: Sums = [[x.value * scales[i // 2] for i, x in enumerate(four)] for four in outputs]
        for variables, sums in zip(outputs, head.weigh(weights, values, so_far), strict=True):
            for variable, value in zip(variables, sums, strict=True):
                variable.value = value

    def report_nan() -> None:
        everything = reduce(operator.add, (x.value for x in chain(totals, *outputs)))
        k.fail_if(everything.f.apply("isnan", BOOL, everything), failure, k.constant(0, INT64))

    for first, keys, values in head.slabs():
        weights, scales = _soften(k, head.scores(before, first, keys), tops, totals)
        if after is None:
            accumulate(weights, values, scales)
    if head.splits_keys:
        _join_warps(head, tops, totals, outputs)
    shares = [1 / k.across(SHARING_A_QUERY, operator.add, total.value) for total in totals]
    if after is None:
        report_nan()
        with k.when(not head.splits_keys or k.thread < WARP):
            head.write([[x.value * shares[i // 2] for i, x in enumerate(four)] for four in outputs])
        return k

    # This formula needs finished probabilities, so the scores are computed a second time.
    for first, keys, values in head.slabs():
        probabilities: Sums = [
            [_weight(x, tops[i // 2].value) * shares[i // 2] for i, x in enumerate(four)]
            for four in head.scores(before, first, keys)
        ]
        accumulate(head.apply(after, probabilities, first, beyond=0), values, [1.0, 1.0])
    report_nan()
    head.write([[x.value for x in four] for four in outputs])
    return k


def _soften(
    k: Kernel, scores: Sums, tops: Sequence[Variable], totals: Sequence[Variable]
) -> tuple[Sums, list[Expr]]:
    """One slab's weights, and for each query the factor that brings earlier ones to their scale."""
    shifts, scales = [], []
    for query, top in enumerate(tops):
        own = reduce(_larger, (x for four in scores for x in four[2 * query : 2 * query + 2]))
        largest = _larger(top.value, k.across(SHARING_A_QUERY, _larger, own))
        shifts.append(_shift(largest))
        scales.append(_weight(top.value, shifts[-1]))
        top.value = largest
    weights: Sums = [[_weight(x, shifts[i // 2]) for i, x in enumerate(four)] for four in scores]
    for query, total in enumerate(totals):
        terms = (x for four in weights for x in four[2 * query : 2 * query + 2])
        total.value = reduce(operator.add, terms, total.value * scales[query])
    return weights, scales


def _join_warps(
    head: Head,
    tops: Sequence[Variable],
    totals: Sequence[Variable],
    outputs: Sequence[Sequence[Variable]],
) -> None:
    """Give the first warp the sums of all, each of which has seen a part of the keys."""
    k = head.k
    sums = [[totals[i], *(x for four in outputs for x in four[2 * i :][:2])] for i in range(2)]
    variables = [*tops, *sums[0], *sums[1]]
    places = {x: head.shared + i * k.threads for i, x in enumerate(variables)}
    for variable, place in places.items():
        (place + k.thread).store([variable.value])
    k.barrier()

    def by_warp(x: Variable) -> list[Expr]:
        return [(places[x] + k.thread + warp * WARP).load()[0] for warp in range(WARPS)]

    with k.when(k.thread < WARP):
        for top, own in zip(tops, sums, strict=True):
            shift = _shift(reduce(_larger, by_warp(top)))
            scales = [_weight(each, shift) for each in by_warp(top)]
            for variable in own:
                variable.value = reduce(operator.add, map(operator.mul, by_warp(variable), scales))


def _shift(top: Expr) -> Expr:
    """While every key is hidden, weights must come to 0 and not NaN."""
    return top.equals(-math.inf).where(top.like(0), top)


def _weight(score: Expr, top: Expr) -> Expr:
    """Fused with the product that scaled it, a huge top score would not cancel, and overflow."""
    return score.call("unfused_subtract", top).call("quick_exp")


def _larger(a: Expr, b: Expr) -> Expr:
    """It passes over NaN, which reaches the result through the sum."""
    return a.call("fmax", b)
