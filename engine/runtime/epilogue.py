"""The elementwise formula that every kernel applies to its results on their way to memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from engine.runtime.formula import Formula, Traced, Tracer
from engine.runtime.view import View


@dataclass(frozen=True)
class Epilogue:
    """`views[0] = formula(the kernel's result, *views[1:])`, with all views in one shape."""

    views: tuple[View, ...]
    formula: Formula

    @classmethod
    def into(cls, out: View) -> Epilogue:
        return cls((out,), Formula.trace(lambda _, result: result, [out.dtype]))

    @property
    def out(self) -> View:
        return self.views[0]

    def map(self, change: Callable[[View], View]) -> Epilogue:
        return Epilogue(tuple(map(change, self.views)), self.formula)

    def preceded_by(self, function: Callable[..., Any], *operands: View) -> Epilogue:
        """Apply `function(result, *operands)` first, which keeps the result's type."""
        own = len(self.views) - 1

        def composed(xp: Tracer, result: Traced, *inputs: Traced) -> Traced:
            return self.formula(xp, function(result, *inputs[own:]), *inputs[:own])

        views = (*self.views, *(view.broadcast(self.out.shape) for view in operands))
        dtypes = [self.formula.instructions[0].dtype, *(view.dtype for view in views[1:])]
        return Epilogue(views, Formula.trace(composed, dtypes))
