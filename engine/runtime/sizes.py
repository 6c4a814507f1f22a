"""Symbols at run time: read off real shapes, checked against guards, and turned into numbers."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from engine.dims import FUNCTIONS, Dim, Symbol, as_symbol, symbols_in
from engine.graph.ir import Value
from engine.ops.shapes import Guard

Sizes: TypeAlias = tuple[int, ...]
"""The value of each symbol known so far, in the order that they became known."""

REMEMBERED_SHAPES = 256


class GuardError(Exception):
    """This run breaks an assumption of the plan, which says nothing yet about its validity."""


def evaluator(symbols: Sequence[Symbol], dims: Iterable[Dim]) -> Callable[..., tuple[int, ...]]:
    """One function from the symbols' values to all of `dims`.

    Its source holds only integers and numbered symbols, never a name from the model.
    """
    source = f"lambda {', '.join(map(str, symbols))}: ({''.join(f'{dim},' for dim in dims)})"
    return eval(source, {"__builtins__": {}, **FUNCTIONS})  # type: ignore[no-any-return]


class Symbols:
    """Follows which symbols are known at each point of a plan, while the plan is made."""

    def __init__(self, guards: Sequence[Guard]) -> None:
        self.known: tuple[Symbol, ...] = ()
        self._unchecked = {guard: set(symbols_in([guard.dim])) for guard in guards}

    def measure(self, values: Sequence[Value]) -> Callable[[Sizes, Sequence[Any]], Sizes]:
        """A function that takes the arrays of `values`, learns new sizes and checks the others.

        Kernels trust shapes and types, so every array from outside them passes through here.
        """
        shaped = [(i, x.dtype, x.shape) for i, x in enumerate(values) if x.shape is not None]
        dims = [dim for *_, shape in shaped for dim in shape]
        sources = {as_symbol(dim): position for position, dim in enumerate(dims)}
        new = {s: position for s, position in sources.items() if s and s not in self.known}
        self.known += tuple(new)
        guards = [guard for guard, needs in self._unchecked.items() if needs.issubset(self.known)]
        for guard in guards:
            del self._unchecked[guard]
        evaluate = evaluator(self.known, [*dims, *(guard.dim for guard in guards)])
        indices = [index for index, *_ in shaped]
        types = [(dtype, len(shape)) for _, dtype, shape in shaped]

        @lru_cache(REMEMBERED_SHAPES)
        def check(sizes: Sizes, *found: tuple[Any, Sizes]) -> Sizes:
            if [(dtype, len(shape)) for dtype, shape in found] != types:
                raise GuardError
            actual = tuple(length for _, shape in found for length in shape)
            sizes += tuple(actual[position] for position in new.values())
            expected = evaluate(*sizes)
            claims = zip(guards, expected[len(actual) :], strict=True)
            if expected[: len(actual)] != actual or any(
                n < 0 or (n and g.exact) for g, n in claims
            ):
                raise GuardError
            return sizes

        return lambda sizes, arrays: check(
            sizes, *[(arrays[i].dtype, arrays[i].shape) for i in indices]
        )
