"""An SVM's class probabilities from pairwise ones. `ops/ml/svm.py` describes the method."""

from __future__ import annotations

from dataclasses import dataclass

from engine.cpu.codegen import maths
from engine.cpu.codegen.values import Expr, Index, Pointer
from engine.cpu.kernel import Task
from engine.cpu.kernels.elementwise import RowKernel
from engine.dims import Dim
from engine.ops.ml.svm import COUPLING_SWEEPS, COUPLING_TOLERANCE, LEAST_PROBABILITY
from engine.runtime.view import Address


@dataclass(frozen=True)
class CoupleProbabilities(RowKernel):
    first_wins: Address
    stride: Dim
    classes: int

    @property
    def scratch(self) -> Dim:
        return 2 * self.classes * (self.classes + 2)

    def emit(self, k: Task) -> None:
        (rows, _), n = k.share(self.rows, self.columns), self.classes
        q = k.scratch.cast(self.first_wins.buffer.dtype)
        p, slope = q + n * n, q + n * (n + 1)
        for offsets in k.walk(self.loops, *rows):
            self._fill(k, q, k.pointer(self.first_wins) + offsets[-1])
            for i in k.range(n):
                p[i] = 1 / n
            self._minimize(k, q, p, slope)
            places = self.store.rows(k, offsets)
            for i in k.range(n):
                self.store.write(k, places, i, p[i])

    def _fill(self, k: Task, q: Pointer, first_wins: Pointer) -> None:
        n, pair = self.classes, k.variable(0)
        for i in k.range(n):
            q[i * n + i] = 0
        for i in k.range(n):
            for j in k.range(i + 1, n):
                given = first_wins[pair.value * k.size(self.stride)]
                wins = maths.at_most(
                    maths.at_least(given, LEAST_PROBABILITY), 1 - LEAST_PROBABILITY
                )
                q[i * n + j] = q[j * n + i] = wins * (wins - 1)
                q[i * n + i] += (1 - wins) * (1 - wins)
                q[j * n + j] += wins * wins
                pair.value += 1

    def _minimize(self, k: Task, q: Pointer, p: Pointer, slope: Pointer) -> None:
        """A NaN never settles, and spreads to every class."""
        n, sweeps = self.classes, k.variable(0)

        def dot(a: Pointer, b: Pointer) -> Expr:
            total = k.variable(k.constant(0, a.dtype))
            for i in k.range(n):
                total.value += a[i] * b[i]
            return total.value

        def is_unsettled() -> Expr:
            for i in k.range(n):
                slope[i] = dot(q + i * n, p)
            mean, worst = dot(p, slope), k.variable(k.constant(0, q.dtype))
            for i in k.range(n):
                worst.value = maths.maximum(worst.value, (slope[i] - mean).intrinsic("fabs"))
            return ~(worst.value < COUPLING_TOLERANCE / n) & (sweeps.value < COUPLING_SWEEPS)

        def improve(i: Index) -> None:
            change = (dot(p, slope) - slope[i]) / q[i * n + i]
            p[i] += change
            for j in k.range(n):
                p[j] /= 1 + change
                slope[j] = (slope[j] + change * q[i * n + j]) / (1 + change)

        for _ in k.while_(is_unsettled):
            for i in k.range(n):
                improve(i)
            sweeps.value += 1
