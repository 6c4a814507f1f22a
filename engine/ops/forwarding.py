"""Operators that hand their attributes on to another function."""

import inspect
from collections.abc import Callable
from typing import Any

from engine.ops.table import Function


def attributes_of(receiver: Callable[..., Any]) -> Callable[[Function], Function]:
    """Declare that a function's `**attributes` are the keyword-only parameters of `receiver`."""

    def declare(function: Function) -> Function:
        *own, _attributes = inspect.signature(function).parameters.values()
        offered = inspect.signature(receiver).parameters.values()
        shared = [parameter for parameter in offered if parameter.kind is parameter.KEYWORD_ONLY]
        function.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        return function

    return declare
