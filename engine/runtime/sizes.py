"""Symbols at run time: read off real shapes, checked against guards, and turned into numbers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from engine.dims import FUNCTIONS, Dim, Symbol, as_symbol, symbols_in
from engine.graph.ir import Value
from engine.ops.shapes import Guard

Sizes: TypeAlias = tuple[int, ...]
"""The value of each symbol known so far, in the order that they became known."""

REMEMBERED_SHAPES = 256

Key = TypeVar("Key")
Result = TypeVar("Result")


class GuardError(Exception):
    """This run breaks an assumption of the plan, which says nothing yet about its validity."""


def evaluator(symbols: Sequence[Symbol], dims: Iterable[Dim]) -> Callable[..., tuple[int, ...]]:
    """One function from the symbols' values to all of `dims`.

    Its source holds only integers and numbered symbols, never a name from the model.
    """
    source = f"lambda {', '.join(map(str, symbols))}: ({''.join(f'{dim},' for dim in dims)})"
    return eval(source, {"__builtins__": {}, **FUNCTIONS})  # type: ignore[no-any-return]


class Memo(dict[Key, Result], ABC):
    """Computes what it lacks. A repeat costs one look-up and no call."""

    @abstractmethod
    def compute(self, key: Key) -> Result: ...

    def __missing__(self, key: Key) -> Result:
        if len(self) >= REMEMBERED_SHAPES:
            self.clear()
        result = self[key] = self.compute(key)
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        """What was computed may hold addresses, so it is never stored."""
        return dict.__new__, (type(self),), vars(self)


@dataclass(eq=False)
class Measure(Memo[tuple[Any, ...], Sizes]):
    """`measure[sizes, dtype, shape, dtype, shape...]` gives `sizes` and those newly learnt.

    Kernels trust shapes and types, so every array from outside them passes through here.
    """

    types: list[tuple[Any, int]]
    """The dtype and rank of each array."""
    new: list[int]
    """Which of all the arrays' lengths give new symbols."""
    exact: list[bool]
    """Whether each guard must come to zero, or only not be negative."""
    evaluate: Callable[..., tuple[int, ...]]
    """Gives the lengths to expect, and then the guards."""

    def compute(self, key: tuple[Any, ...]) -> Sizes:
        sizes, dtypes, shapes = key[0], key[1::2], key[2::2]
        if [*zip(dtypes, map(len, shapes), strict=True)] != self.types:
            raise GuardError
        lengths = tuple(length for shape in shapes for length in shape)
        known: Sizes = (*sizes, *(lengths[position] for position in self.new))
        expected = self.evaluate(*known)
        margins = zip(expected[len(lengths) :], self.exact, strict=True)
        if expected[: len(lengths)] != lengths or any(n < 0 or (n and eq) for n, eq in margins):
            raise GuardError
        return known


class Symbols:
    """Follows which symbols are known at each point of a plan, while the plan is made."""

    def __init__(self, guards: Sequence[Guard]) -> None:
        self.known: tuple[Symbol, ...] = ()
        self._unchecked = {guard: set(symbols_in([guard.dim])) for guard in guards}

    def measure(self, values: Sequence[Value]) -> Measure:
        """What to learn from the arrays of `values`, and to check. Each value has a shape."""
        dims = [dim for value in values for dim in value.shape or ()]
        sources = {as_symbol(dim): position for position, dim in enumerate(dims)}
        new = {s: position for s, position in sources.items() if s and s not in self.known}
        self.known += tuple(new)
        guards = [guard for guard, needs in self._unchecked.items() if needs.issubset(self.known)]
        for guard in guards:
            del self._unchecked[guard]
        return Measure(
            types=[(value.dtype, len(value.shape or ())) for value in values],
            new=list(new.values()),
            exact=[guard.exact for guard in guards],
            evaluate=evaluator(self.known, [*dims, *(guard.dim for guard in guards)]),
        )
