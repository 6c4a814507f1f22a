"""Attributes that name one of a few options."""

from collections.abc import Collection, Mapping
from typing import TypeVar

Key = TypeVar("Key")
Option = TypeVar("Option")


def check_choice(attribute: str, value: Key, allowed: Collection[Key]) -> None:
    if value not in allowed:
        raise ValueError(f"{attribute} {value!r} is not one of {', '.join(map(str, allowed))}")


def choose(attribute: str, value: Key, options: Mapping[Key, Option]) -> Option:
    check_choice(attribute, value, options)
    return options[value]
