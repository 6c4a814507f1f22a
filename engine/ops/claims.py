"""Requirements on sizes, written once for an operator function and its shape rule.

On plain integers each is a check that raises ValueError. On symbolic sizes it becomes a guard.
"""

from collections.abc import Iterable
from typing import Protocol

from engine.dims import Dim, Shape
from engine.ops.shapes import Assumptions

CHECK = Assumptions()
"""What a function passes for its assumptions. Real sizes leave no guard, so it stays empty."""


class Shaped(Protocol):
    """An array or an `Operand`."""

    @property
    def shape(self) -> Shape: ...

    @property
    def ndim(self) -> int: ...


def is_static(dims: Iterable[Dim]) -> bool:
    return all(isinstance(dim, int) for dim in dims)


def require_equal(assume: Assumptions, actual: Dim, expected: Dim, what: str) -> Dim:
    """Returns the simpler of the two."""
    if actual == expected:
        return actual
    if isinstance(actual, int) and isinstance(expected, int):
        raise ValueError(f"{what} is {actual}, but must be {expected}")
    return assume.equal(actual, expected)


def require_at_least(assume: Assumptions, actual: Dim, least: Dim, what: str) -> None:
    if not (isinstance(actual, int) and isinstance(least, int)):
        assume.at_least(actual, least)
    elif actual < least:
        raise ValueError(f"{what} is {actual}, but must be at least {least}")


def require_at_most(assume: Assumptions, actual: Dim, most: Dim, what: str) -> None:
    if not (isinstance(actual, int) and isinstance(most, int)):
        assume.at_least(most, actual)
    elif actual > most:
        raise ValueError(f"{what} is {actual}, but must be at most {most}")


def require_multiple(assume: Assumptions, actual: Dim, factor: Dim, what: str) -> Dim:
    """Returns `actual // factor`."""
    require_at_least(assume, factor, 1, f"the divisor of {what}")
    if isinstance(actual, int) and isinstance(factor, int) and actual % factor:
        raise ValueError(f"{what} is {actual}, but must be a multiple of {factor}")
    quotient = actual // factor
    require_equal(assume, quotient * factor, actual, what)
    return quotient


def require_rank(tensor: Shaped, what: str, least: int, most: int | None = None) -> None:
    if tensor.ndim < least or (most is not None and tensor.ndim > most):
        allowed = f"at least {least}" if most is None else f"{least} to {most}"
        raise ValueError(
            f"{what} has rank {tensor.ndim}, but needs {least if least == most else allowed}"
        )


def require_shape(assume: Assumptions, actual: Shape, expected: Shape, what: str) -> Shape:
    if actual == expected:
        return actual
    pairs = list(zip(actual, expected, strict=False))
    if len(actual) != len(expected) or any(a != b and is_static((a, b)) for a, b in pairs):
        raise ValueError(f"{what} has shape {list(actual)}, but must have {list(expected)}")
    return tuple(assume.equal(a, b) for a, b in pairs)


def require_stretch(assume: Assumptions, actual: Shape, target: Shape, what: str) -> None:
    """`actual` broadcasts to `target` without changing it."""
    pairs = [(a, b) for a, b in zip(actual[::-1], target[::-1], strict=False) if a not in (1, b)]
    if len(actual) > len(target) or any(map(is_static, pairs)):
        raise ValueError(
            f"{what} has shape {list(actual)}, which does not broadcast to {list(target)}"
        )
    for a, b in pairs:
        assume.equal(a, b)


def broadcast(assume: Assumptions, a: Shape, b: Shape) -> Shape:
    pairs = zip(a[::-1], b[::-1], strict=False)
    if any(m != n and 1 not in (m, n) and is_static((m, n)) for m, n in pairs):
        raise ValueError(f"shapes {list(a)} and {list(b)} do not broadcast")
    return assume.broadcast(a, b)


def require_scalar(tensor: Shaped, what: str) -> None:
    """Exporters write a scalar with rank 0 or 1."""
    if tensor.shape not in ((), (1,)):
        raise ValueError(f"{what} has shape {list(tensor.shape)}, but must be a scalar")
