"""The operator table: which function gives a node its meaning, at each opset version."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from engine.dims import Shape
from engine.meter import current, extent
from engine.ops.namespace import Namespace

Function = TypeVar("Function", bound=Callable[..., Any])
ShapeRule = Callable[..., Shape | list[Shape]]

REFUSALS = (ValueError, IndexError, ArithmeticError, TypeError)
"""How a function, or numpy within it, refuses values, sizes or types that no schema rules out."""

_FEW = 1024
_LISTED_BYTES = 40  # of a number in a list


@dataclass(eq=False)
class Operator:
    """One meaning of an operator, from opset version `since` until a later entry takes over.

    The function's first parameter is the array namespace. Its other positional parameters are the
    node's inputs (None if omitted) and its keyword-only ones the attributes; one called `outputs`
    receives the node's number of outputs. An attribute named like a positional parameter is loaded
    as that input, which covers the many operators whose attributes later became inputs.

    It returns an array, or a tuple for several outputs, never writes to an input, and raises
    ValueError for values that it cannot take.
    """

    name: str
    domain: str
    since: int
    function: Callable[..., Any]
    host: Sequence[str] = ()
    """Inputs whose values steer the function, and so stay in main memory on every device."""
    on_host: bool = False
    """It runs on numpy on every device, with all its inputs and results in main memory."""
    reads_only_shapes: bool = False
    """It takes its inputs wherever they are, and gives its results in main memory."""
    elementwise: bool = False
    """Inputs broadcast, and the function is a formula that can be traced and fused."""
    deterministic: bool = True
    is_lowering: bool = False
    """The function gets a graph builder for a namespace, and runs once, at load."""
    shape_rule: ShapeRule | None = None

    def apply(
        self, xp: Namespace, inputs: Sequence[Any], attributes: Mapping[str, Any], outputs: int
    ) -> list[Any]:
        """The function's first `outputs` results, with no bare scalar among them."""
        for position in self._host_positions:
            if position < len(inputs) and not 0 < getattr(inputs[position], "size", 1) <= _FEW:
                current().require(extent(inputs[position]) * _LISTED_BYTES)
        results = self.function(xp, *inputs, **attributes)
        wanted = results[:outputs] if isinstance(results, tuple) else (results,)
        return [xp.asarray(x) if isinstance(x, xp.generic) else x for x in wanted]

    @cached_property
    def _host_positions(self) -> list[int]:
        """Values that steer Python code become Python's objects, which no allocator counts."""
        return [position for position, name in enumerate(self.input_names) if name in self.host]

    @cached_property
    def input_names(self) -> list[str]:
        return [p.name for p in self._parameters if p.kind is not p.KEYWORD_ONLY]

    @cached_property
    def attribute_defaults(self) -> dict[str, Any]:
        """Every attribute, with `inspect.Parameter.empty` for a required one."""
        return {p.name: p.default for p in self._parameters if p.kind is p.KEYWORD_ONLY}

    @property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())[1:]


TABLE: defaultdict[tuple[str, str], list[Operator]] = defaultdict(list)


def op(
    name: str,
    *,
    domain: str = "",
    since: int = 1,
    host: Sequence[str] = (),
    on_host: bool = False,
    reads_only_shapes: bool = False,
    elementwise: bool = False,
    deterministic: bool = True,
) -> Callable[[Function], Function]:
    """Declare an operator function."""
    return lambda f: _register(
        f,
        Operator(
            name, domain, since, f, host, on_host, reads_only_shapes, elementwise, deterministic
        ),
    )


def lowering(name: str, *, domain: str = "", since: int = 1) -> Callable[[Function], Function]:
    """Declare an operator that is spelled out in standard ones when the model loads."""
    return lambda f: _register(f, Operator(name, domain, since, f, is_lowering=True))


def shape_of(*functions: Callable[..., Any]) -> Callable[[Function], Function]:
    """Declare the shape rule of operator functions.

    A rule is called like them, with `Assumptions` for a namespace and an `Operand` for each array.
    It returns a shape, or a list of shapes for several outputs.
    """

    def attach(rule: Function) -> Function:
        for operator in (entry for entries in TABLE.values() for entry in entries):
            if operator.function in functions:
                operator.shape_rule = rule
        return rule

    return attach


def find(name: str, domain: str = "", version: int | None = None) -> Operator | None:
    """The entry in force at an opset version, by default the newest."""
    entries = TABLE.get((domain, name), [])
    in_force = (entry for entry in entries if version is None or entry.since <= version)
    return max(in_force, key=lambda entry: entry.since, default=None)


def _register(function: Function, operator: Operator) -> Function:
    TABLE[operator.domain, operator.name].append(operator)
    return function
