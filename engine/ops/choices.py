"""Values that must be one of a few options."""

from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

from engine.ops.namespace import Array, HostArray, Namespace

Key = TypeVar("Key")
Option = TypeVar("Option")


def check_choice(attribute: str, value: Key, allowed: Collection[Key]) -> None:
    if value not in allowed:
        raise ValueError(f"{attribute} {value!r} is not one of {', '.join(map(str, allowed))}")


def choose(attribute: str, value: Key, options: Mapping[Key, Option]) -> Option:
    check_choice(attribute, value, options)
    return options[value]


def require_within(
    xp: Namespace, values: Array, least: int, most: int, fault: Callable[[int], str]
) -> None:
    """A device goes on before it knows. That is safe for indices, which wrap there."""
    if not values.size:
        return
    low, high = values.min(), values.max()

    def explain() -> str:
        return fault(int(high if high > most else low))

    if most < least:  # No index can wrap into an empty axis.
        raise ValueError(explain())
    xp.require((low >= least) & (high <= most), explain)


def require_below(xp: Namespace, what: str, indices: Array, stop: int) -> None:
    """`check_range` for indices that may be on a device."""
    require_within(xp, indices, 0, stop - 1, lambda index: range_fault(what, index, stop))


def check_range(what: str, indices: HostArray, stop: int) -> None:
    """For indices that do not count from the back."""
    if (wrong := indices[(indices < 0) | (indices >= stop)]).size:
        raise ValueError(range_fault(what, wrong[0], stop))


def range_fault(what: str, index: int, stop: int) -> str:
    return f"{what} {index} is outside [0, {stop - 1}]"
