"""What a shape rule sees, and how it states what it takes for granted."""

from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from engine.dims import Dim, Shape, is_nonnegative
from engine.ops.namespace import HostArray


class UnknowableError(Exception):
    """A rule cannot give its answer before the run, so the outputs get fresh symbols."""


@dataclass(frozen=True, eq=False)
class Operand:
    """What is known of a tensor before the run."""

    dtype: np.dtype[Any]
    shape: Shape
    contents: HostArray | None = None
    """The values of a constant, or an object array of sizes computed from shapes."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def dims(self) -> list[Dim]:
        """The flattened contents, which may be symbolic."""
        if self.contents is None:
            raise UnknowableError
        return self.contents.ravel().tolist()

    def ints(self) -> list[int]:
        """The flattened contents, which must be constant."""
        return [static(dim) for dim in self.dims()]


def static(dim: Dim) -> int:
    """`dim`, for a rule that cannot work with a symbolic one."""
    if not isinstance(dim, int):
        raise UnknowableError
    return dim


class Guard(NamedTuple):
    """The claim that `dim == 0` (if `exact`) or `dim >= 0`."""

    dim: Dim
    exact: bool


@dataclass
class Assumptions:
    """Claims about sizes, which become guards. A run that breaks one takes the general path.

    Generated code trusts shapes, so a rule must claim everything that its operator requires.
    A claim that is false whatever the input raises UnknowableError.
    """

    guards: list[Guard] = field(default_factory=list)

    def equal(self, a: Dim, b: Dim) -> Dim:
        """Claim `a == b`, and return the simpler of the two."""
        if a != b:
            self._claim(Guard(a - b, exact=True))
        return min(a, b, key=lambda dim: (not isinstance(dim, int), len(str(dim)), str(dim)))

    def at_least(self, a: Dim, b: Dim) -> None:
        """Claim `a >= b`."""
        if not is_nonnegative(a - b):
            self._claim(Guard(a - b, exact=False))

    def broadcast(self, *shapes: Shape) -> Shape:
        """The common shape, claiming that only axes known to be 1 are stretched."""
        result: list[Dim] = []
        for dims in zip_longest(*map(reversed, shapes), fillvalue=1):
            common: Dim = 1
            for dim in dims:
                if dim != 1:
                    common = dim if common == 1 else self.equal(common, dim)
            result.append(common)
        return tuple(reversed(result))

    def _claim(self, guard: Guard) -> None:
        if isinstance(guard.dim, int):
            raise UnknowableError
        self.guards.append(guard)
