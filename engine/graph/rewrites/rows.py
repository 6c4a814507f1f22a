"""Computing only the rows that are used, by moving their selection toward the graph's inputs.

Rows are positions on some axes. A selection passes a node that treats those positions
independently, if nothing else needs the node's other rows.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from engine.dims import Dim, Shape, product
from engine.graph.ir import Graph, Node, Value
from engine.graph.rewrites.independence import sources
from engine.graph.rewrites.rewriter import Rewriter, made_by
from engine.graph.rewrites.simplify import RESHAPES
from engine.ops.axes import normalize_axis
from engine.ops.shapes import Assumptions
from engine.ops.slicing import slice_ranges

Axes = tuple[int, ...]

_MOST_SELECTIONS = 4  # each costs a pass over the graph
# Besides formulas and reshapes. Not Gather, which must check the indices of unused rows too.
_PASSED = ("MatMul", "LayerNormalization", "RMSNormalization", "Split", "Transpose")


class Rows(NamedTuple):
    """A value, and the axes that hold its rows. None asks for all of it."""

    value: Value
    axes: Axes | None


class Recipe(NamedTuple):
    """How to compute a node's outputs from some rows of other values."""

    needs: Sequence[Rows]
    build: Callable[..., Sequence[Value]]


@dataclass
class Selection:
    lengths: Shape
    """Of the row axes, after selecting."""
    select: Callable[[Value, Axes], Value]
    """Applies where the selection can move no further. Axes are negative; some may be broadcast."""
    special: Callable[[Node, Axes | None], Recipe | None] = lambda node, axes: None
    """For nodes that pass only this selection, or that start it even when wanted whole."""

    def apply(self, g: Rewriter, graph: Graph, users: Mapping[Node, Recipe]) -> Graph:
        """Replace `users`, which need only these rows, unless that would spare no product."""
        recipes, needed = self._plan(g, graph, users)
        if not any(node.name == "MatMul" for node in recipes.keys() - users):
            return graph
        new: dict[Rows, Value] = {}

        def get(rows: Rows) -> Value:
            if rows not in new:
                whole = new.get(Rows(rows.value, None), rows.value)
                new[rows] = whole if rows.axes is None else self.select(whole, rows.axes)
            return new[rows]

        for node, axes in needed.items():
            g.label = node.label
            if recipe := recipes.get(node):
                results = recipe.build(*map(get, recipe.needs))
            elif all(get(Rows(x, None)) is x for x in node.reads()):
                continue
            elif node.has_proven_shapes:
                results = again(g, node, *(get(Rows(x, None)) for x in node.reads()))
            else:
                return graph  # sizes are measured from its outputs, so it has to stay
            new.update(zip((Rows(x, axes) for x in node.outputs), results, strict=True))
        return g.graph(graph.inputs, [get(Rows(x, None)) for x in graph.outputs])

    def _plan(
        self, g: Rewriter, graph: Graph, users: Mapping[Node, Recipe]
    ) -> tuple[dict[Node, Recipe], dict[Node, Axes | None]]:
        """The nodes that change, and in order, each one still needed with its rows' axes."""
        demands: defaultdict[Value, set[Axes | None]] = defaultdict(set)
        for value in [*graph.outputs, *graph.measured_from().values()]:
            demands[value].add(None)
        recipes, needed = dict(users), {}
        for node in reversed(graph.nodes):
            if not (wanted := {axes for x in node.outputs for axes in demands[x]}):
                continue
            axes = wanted.pop() if len(wanted) == 1 and node not in users else None
            recipe = self.special(node, axes) or (self._rowwise(g, node, axes) if axes else None)
            if recipe:
                recipes[node] = recipe
            needed[node] = axes if node in recipes else None
            needs = (
                recipes[node].needs if node in recipes else (Rows(x, None) for x in node.reads())
            )
            for value, value_axes in needs:
                demands[value].add(value_axes)
        return recipes, dict(reversed(needed.items()))

    def _rowwise(self, g: Rewriter, node: Node, axes: Axes) -> Recipe | None:
        if not node.has_proven_shapes:
            return None
        x, shape = next(node.reads()), node.output.operand.shape
        if min(axes) < -len(shape) or shape[axes[-1]] == 1:
            return None
        if node.name in RESHAPES and (before := same_axes(shape, axes, x.operand.shape)):
            selected = list(shape)
            for axis, length in zip(axes, self.lengths, strict=True):
                selected[axis] = length
            return Recipe([Rows(x, before)], lambda rows: [g.reshape(rows, tuple(selected))])
        if node.operator.elementwise:
            needs = [Rows(v, axes if _varies(v, axes) else None) for v in node.reads()]
        elif (before := _first_input_axes(node, axes)) is not None:
            needs = [Rows(v, None if i else before) for i, v in enumerate(node.reads())]
        else:
            return None
        return Recipe(needs, partial(again, g, node))


def again(g: Rewriter, node: Node, *reads: Value) -> list[Value]:
    """The same node on other inputs."""
    given = iter(reads)
    inputs = [value and next(given) for value in node.inputs]
    return g.add(node.operator, inputs, node.attributes, [Value(x.dtype) for x in node.outputs])


def same_axes(shape: Shape, axes: Axes, reshaped: Shape) -> Axes | None:
    """Where those axes are after a reshape, if each survives it whole."""
    found: list[int] = []
    for axis in axes:
        matches = (
            other
            for other in range(-len(reshaped), 0)
            if other not in found
            and (reshaped[other], product(reshaped[:other])) == (shape[axis], product(shape[:axis]))
        )
        if (match := next(matches, None)) is None:
            return None
        found.append(match)
    return tuple(found)


def _varies(value: Value, axes: Axes) -> bool:
    shape = value.operand.shape
    return any(-axis <= len(shape) and shape[axis] != 1 for axis in axes)


def _first_input_axes(node: Node, axes: Axes) -> Axes | None:
    """Where those axes of the result are in the first input, if no other input has them."""
    if node.name not in _PASSED:
        return None
    found = []
    for axis in axes:
        if (needs := sources(node, axis)) is None or any(other.axis for other in needs[1:]):
            return None
        first = needs[0]
        if first.axis is None and node.output.operand.shape[axis] != 1:
            return None
        found.append(first.axis or axis)
    return tuple(found)


def single_row(node: Node) -> tuple[int, Dim] | None:
    """The axis and the position, if the node takes one fixed position from its input."""
    if not node.has_proven_shapes or node.name not in ("Gather", "Slice"):
        return None
    x, *bounds = node.operands()
    if node.name == "Gather":
        index = [*node.reads()][1].scalar
        return (
            None
            if index is None
            else (normalize_axis(node.attributes["axis"], x.ndim) - x.ndim, index)
        )
    match [*slice_ranges(Assumptions(), x, *bounds).items()]:
        case [(axis, (first, _, 1))]:
            return axis - x.ndim, first
    return None


def skip_unused_rows(g: Rewriter, graph: Graph) -> Graph:
    """A classifier reads one token of its last layer, whose other rows then need no computing."""
    tried: set[Node] = set()
    for _ in range(_MOST_SELECTIONS):
        consumers = graph.consumers()
        candidates = (
            (node, found)
            for node in reversed(graph.nodes)
            if node not in tried
            and (found := _taken_rows(g, node))
            and next(node.reads()).producer
            and len(consumers[next(node.reads())]) == 1
        )
        if (candidate := next(candidates, None)) is None:
            break
        tried.add(candidate[0])
        node, (axis, indices) = candidate
        graph = _take_early(g, graph, {node: axis}, indices)
    return graph


def _taken_rows(g: Rewriter, node: Node) -> tuple[int, Value] | None:
    """The axis and indices of a node that takes one row, or the first of each packed sequence."""
    if row := single_row(node):
        return row[0], g.sizes([row[1]])
    if node.name == "Gather" and node.has_proven_shapes:
        x, indices = node.reads()
        starts = made_by(indices, "Slice")
        if (
            starts
            and (source := next(starts.reads()).producer)
            and source.name == "inferd.RealTokens"
        ):
            return node.attributes["axis"] % x.operand.ndim - x.operand.ndim, indices
    return None


def take_early(g: Rewriter, graph: Graph, gathers: Sequence[Node]) -> Graph:
    """Move up Gather nodes that take the same vector of indices, each on a negative axis."""
    if not gathers:
        return graph
    _, indices = gathers[0].reads()
    return _take_early(g, graph, {node: node.attributes["axis"] for node in gathers}, indices)


def _take_early(g: Rewriter, graph: Graph, takers: Mapping[Node, int], indices: Value) -> Graph:
    def select(value: Value, axes: Axes) -> Value:
        return g.Gather(value, indices, axis=axes[0]) if _varies(value, axes) else value

    def user(node: Node, axis: int) -> Recipe:
        needs = [Rows(next(node.reads()), (axis,))]
        return Recipe(needs, lambda rows: [g.reshape(rows, node.output.operand.shape)])

    users = {node: user(node, axis) for node, axis in takers.items()}
    return Selection(indices.operand.shape, select).apply(g, graph, users)
