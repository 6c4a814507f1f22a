"""Values that must be one of a few options."""

from collections.abc import Collection, Mapping
from typing import TypeVar

from engine.ops.namespace import Array

Key = TypeVar("Key")
Option = TypeVar("Option")


def check_choice(attribute: str, value: Key, allowed: Collection[Key]) -> None:
    if value not in allowed:
        raise ValueError(f"{attribute} {value!r} is not one of {', '.join(map(str, allowed))}")


def choose(attribute: str, value: Key, options: Mapping[Key, Option]) -> Option:
    check_choice(attribute, value, options)
    return options[value]


def check_range(what: str, indices: Array, stop: int) -> None:
    """For indices that do not count from the back."""
    if (wrong := indices[(indices < 0) | (indices >= stop)]).size:
        raise ValueError(range_fault(what, wrong[0], stop))


def range_fault(what: str, index: int, stop: int) -> str:
    return f"{what} {index} is outside [0, {stop - 1}]"
