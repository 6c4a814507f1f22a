"""Following one free axis of the inputs through a graph, to prove that nothing mixes along it."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from engine.dims import Dim, Symbol, as_symbol, product, symbols_in
from engine.graph.ir import Graph, Node, Value
from engine.graph.rewrites.independence import Source, sources
from engine.graph.rewrites.simplify import RESHAPES

Shortcut = Callable[[Node], Sequence[Source] | None]
"""What a node's result really depends on, if more is known than its operator alone tells."""


class MixedError(Exception):
    """Positions on the axis are not proved independent. The message names the cause."""


class Place(NamedTuple):
    """Where the traced axis is in a tensor."""

    axis: int
    """Counted from the back."""
    outer: Dim = 1
    """After a reshape it may run this many times along that axis, as in `[length * batch]`."""


class Trace:
    """A value that has no place, and no obstacle, is the same however long the axis is."""

    def __init__(self, graph: Graph, length: Dim, shortcut: Shortcut) -> None:
        self._lengths = _equal_lengths(graph, length)
        self._symbols = set(symbols_in(self._lengths))
        self._known = {symbol for x in graph.inputs for symbol in x.symbols()}
        self._places: dict[Value, Place] = {}
        self._obstacles: dict[Value | Symbol, str] = {}
        for x in graph.inputs:
            if (axis := self._axis(x)) is not None:
                self._places[x] = Place(axis)
        for node in graph.nodes:
            self._visit(node, shortcut(node))

    def axis_of(self, value: Value, name: str) -> int | None:
        """The axis of an input or output, counted from the front, along which it can be cut."""
        if obstacle := self._obstacle(value):
            raise MixedError(obstacle)
        place = self._places.get(value)
        if place is None and not self._depends(value):
            return None
        if place is None:
            raise MixedError(f"{name} depends on the number of rows, but has no one axis for them")
        if place.outer != 1:
            raise MixedError(f"{name} interleaves the rows")
        return place.axis + value.operand.ndim

    def _visit(self, node: Node, shortcut: Sequence[Source] | None) -> None:
        measured = {symbol for x in node.outputs for symbol in x.symbols()} - self._known
        self._known |= measured
        reads = [*node.reads()] if shortcut is None else [source.value for source in shortcut]
        obstacle = next(filter(None, map(self._obstacle, reads)), None)
        if obstacle is None and (fault := self._fault(node, reads, shortcut, bool(measured))):
            obstacle = f"{node.label} {fault}"
        if obstacle:
            self._obstacles.update(dict.fromkeys([*node.outputs, *measured], obstacle))

    def _fault(
        self, node: Node, reads: list[Value], needs: Sequence[Source] | None, is_measured: bool
    ) -> str | None:
        """Place the node's outputs, or else say what it does."""
        if _draws(node):
            return "draws random values"
        if not any(map(self._depends, [*reads, *node.outputs])):
            return None
        if is_measured or not node.has_proven_shapes:
            return "gives results whose shapes are known only at the run"
        axis = self._axis(node.output)
        if needs is None and axis and node.name in RESHAPES:
            outer = self._reshaped(reads[0], node.output, axis)
        else:
            needs = sources(node, axis) if needs is None and axis else needs
            outer = None if needs is None else self._common_outer(needs)
        if outer is None:
            uses_size = any(x.is_symbolic and self._depends(x) for x in reads)
            return "uses the number of rows" if uses_size else "may let one row affect another"
        for x in filter(self._depends, node.outputs):
            if (axis := self._axis(x)) is None:
                return "may let one row affect another"
            self._places[x] = Place(axis, outer)
        return None

    def _common_outer(self, needs: Iterable[Source]) -> Dim | None:
        """None unless each value has the traced axis just where it is needed."""
        outers: set[Dim] = set()
        for value, axis in needs:
            place = self._places.get(value)
            if place and place.axis == axis:
                outers.add(place.outer)
            elif axis is not None or self._depends(value):
                return None
        return None if len(outers) > 1 else next(iter(outers), 1)

    def _reshaped(self, x: Value, reshaped: Value, axis: int) -> Dim | None:
        if (place := self._places.get(x)) is None:
            return None
        shape, before = reshaped.operand.shape, product(x.operand.shape[: place.axis])
        outer = _quotient(before * place.outer, product(shape[:axis]))
        per_position = self._per_position(shape[axis])
        if outer is None or per_position is None or _quotient(per_position, outer) is None:
            return None
        return outer

    def _axis(self, value: Value) -> int | None:
        """The one axis whose length depends on the traced one's, if it is a multiple of it."""
        shape = value.shape or ()
        match [axis for axis in range(-len(shape), 0) if self._mentions(shape[axis])]:
            case [axis] if self._per_position(shape[axis]) is not None:
                return axis
        return None

    def _per_position(self, dim: Dim) -> Dim | None:
        quotients = (dim // length for length in self._lengths)
        return next((each for each in quotients if not self._mentions(each)), None)

    def _mentions(self, dim: Dim) -> bool:
        return not self._symbols.isdisjoint(symbols_in([dim]))

    def _depends(self, value: Value) -> bool:
        return not self._symbols.isdisjoint(value.symbols())

    def _obstacle(self, value: Value) -> str | None:
        things: list[Value | Symbol] = [value, *value.symbols()]
        return next(filter(None, map(self._obstacles.get, things)), None)


def free_lengths(graph: Graph) -> list[Dim]:
    """Those of the inputs' axes, leading ones first."""
    free = [(i, dim) for x in graph.inputs for i, dim in enumerate(x.shape or ()) if as_symbol(dim)]
    return [*dict.fromkeys(dim for _, dim in sorted(free, key=lambda found: found[0]))]


def _equal_lengths(graph: Graph, length: Dim) -> list[Dim]:
    """Inputs may name one axis differently, and then a guard says that they agree."""
    differences = {guard.dim for guard in graph.guards if guard.exact}
    equal, others = [length], free_lengths(graph)
    for a in equal:
        equal += [b for b in others if b not in equal and differences & {a - b, b - a}]
    return equal


def _quotient(a: Dim, b: Dim) -> Dim | None:
    return a // b if b != 0 and a // b * b == a else None


def _draws(node: Node) -> bool:
    bodies = (inner for body in node.subgraphs.values() for inner in body.graph.nodes)
    return not node.operator.deterministic or any(map(_draws, bodies))
