"""Softmax and LayerNorm, along the last axis. A team of threads shares each row."""

import math
import operator
from collections.abc import Callable, Iterator

from engine.cuda.codegen.formulas import widened
from engine.cuda.codegen.function import FLOAT32, WARP, Expr, Variable
from engine.cuda.kernel import Kernel, merged_with, vector_width
from engine.cuda.kernels.reductions import team_for
from engine.runtime.epilogue import Epilogue
from engine.runtime.view import View

_MOST_HELD = 64  # values in a thread's registers


def softmax(epilogue: Epilogue, x: View, logarithm: bool) -> Kernel:
    row = _Row("LogSoftmax" if logarithm else "Softmax", epilogue, x)
    top = row.combined(Expr.maximum, -math.inf, lambda value: value)
    if not logarithm:
        scale = 1 / row.combined(operator.add, 0, lambda value: (value - top).call("exp"))
        return row.write(lambda value: (value - top).call("exp") * scale)

    def below_top(value: Expr) -> Expr:
        return value.equals(top).where(value - top, (value - top).call("exp"))

    # The largest term is 1. Left out of the sum, it rounds away none of the others.
    ties = row.combined(operator.add, 0, lambda value: value.equals(top).astype(FLOAT32))
    shift = (row.combined(operator.add, 0, below_top) + (ties - 1)).call("log1p")
    return row.write(lambda value: value - top - shift)


def layer_norm(epilogue: Epilogue, x: View, epsilon: float, centres: bool) -> Kernel:
    row = _Row("LayerNorm", epilogue, x)
    mean = row.mean(lambda value: value) if centres else 0.0
    scale = 1 / (row.mean(lambda value: (value - mean).call("square")) + epsilon).call("sqrt")
    return row.write(lambda value: (value - mean) * scale)


class _Row:
    """A thread's share of a row. It is read once if it fits in registers, and else on each pass."""

    def __init__(self, name: str, epilogue: Epilogue, x: View) -> None:
        self._team = team = team_for(x.shape[-1])
        self._k = k = Kernel(name, threads=max(team, 4 * WARP))
        epilogue, (x,) = merged_with(epilogue, [x], (a for a in x.order if a != x.ndim - 1))
        self._epilogue, self._x = epilogue.map(lambda v: v.move_axis(0, -1)), x.move_axis(0, -1)
        self._width, self._length = vector_width(self._x), k.size(x.shape[0])
        self._position, self._exists = k.teams(x.shape[1:], team)
        self._first, self._step = k.thread % team * self._width, team * self._width
        self._held: list[tuple[Expr | bool, Expr, list[Expr]]] = []
        if isinstance(length := self._length, int) and length <= _MOST_HELD * team:
            for start in range(0, length, self._step):
                column = self._first + start
                exists = start + self._step <= length or column < length
                self._held.append(
                    (exists, column, self._load(column.minimum(length - self._width)))
                )

    def combined(
        self, combine: Callable[[Expr, Expr], Expr], identity: float, term: Callable[[Expr], Expr]
    ) -> Expr:
        total = Variable(self._k.constant(identity))
        for _, values in self._pieces():
            for value in values:
                total.value = combine(total.value, term(value))
        return self._k.across(self._team, combine, total.value)

    def mean(self, term: Callable[[Expr], Expr]) -> Expr:
        return self.combined(operator.add, 0, term) / self._k.index(self._length).astype(FLOAT32)

    def write(self, result: Callable[[Expr], Expr]) -> Kernel:
        with self._k.when(self._exists):
            for column, values in self._pieces():
                self._k.write(self._epilogue, [*self._position, column], [*map(result, values)])
        return self._k

    def _pieces(self) -> Iterator[tuple[Expr, list[Expr]]]:
        for exists, column, values in self._held:
            with self._k.when(exists):
                yield column, values
        if not self._held:
            for column in self._k.range(self._first, self._length, self._step):
                yield column, self._load(column)

    def _load(self, column: Expr) -> list[Expr]:
        return [*map(widened, self._k.load(self._x, [*self._position, column], self._width))]
