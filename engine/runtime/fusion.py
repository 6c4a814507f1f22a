"""Gathering nodes into the groups that one kernel each computes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from engine.graph.ir import Graph, Node, Value
from engine.runtime.formula import Formula, Traced, Tracer

_MOST_NODES = 64  # in one formula


@dataclass(eq=False)
class Group:
    """A node, a chain of elementwise nodes, or the first followed by the second."""

    anchor: Node | None = None
    chain: list[Node] = field(default_factory=list)
    feeders: Sequence[Group] = ()
    """Groups that lead to the anchor, and whose results are never stored."""

    @property
    def nodes(self) -> list[Node]:
        fed = [node for feeder in self.feeders for node in feeder.nodes]
        return [*fed, *filter(None, [self.anchor]), *self.chain]

    @property
    def outputs(self) -> Sequence[Value]:
        return self.nodes[-1].outputs

    def reads(self) -> Iterator[Value]:
        own = {value for node in self.nodes for value in node.outputs}
        return (value for node in self.nodes for value in node.reads() if value not in own)

    @property
    def operands(self) -> list[Value]:
        """What the chain loads. Single constants stand in the formula instead."""
        own = {node.output for node in self.nodes}
        read = (value for node in self.chain for value in node.reads())
        return list(dict.fromkeys(x for x in read if x not in own and x.scalar is None))

    def formula(self, operands: Sequence[Value]) -> Formula:
        """The chain, as a function of the anchor's result (if there is one) and of `operands`."""
        first = self.anchor.output if self.anchor else Value(np.dtype(np.float32))
        inputs = [first, *operands]

        def compute(xp: Tracer, *traced: Traced) -> Any:
            values: dict[Value, Any] = dict(zip(inputs, traced, strict=True))
            for node in self.chain:
                arguments = (
                    x and (values[x] if x in values else xp.asarray(x.constant))
                    for x in node.inputs
                )
                values[node.output] = node.operator.function(xp, *arguments, **node.attributes)
            return values[self.outputs[0]]

        return Formula.trace(compute, [np.dtype(value.dtype) for value in inputs])


Feeder = Callable[[Group | None, str], Group | None]
"""Finds the group, anchored by that operator, that a group alone reads as its first input."""

Join = Callable[[Group, Feeder], Sequence[Group]]
"""Gives the feeders that one kernel computes together with a group, if any."""


def formula_of(node: Node) -> Formula | None:
    """None if an elementwise node does what cannot be traced, such as look at its values."""
    alone = Group(chain=[node])
    try:
        formula = alone.formula(alone.operands)
    except (TypeError, AttributeError, ValueError):
        return None
    return formula if formula.instructions[formula.result].dtype == node.output.dtype else None


def fuse(
    graph: Graph, elementwise: Collection[Node], anchors: Collection[Node], joins: Sequence[Join]
) -> list[Group]:
    """Groups for all nodes, in an order in which they can run.

    A node joins the chain that alone reads its result, unless the chain would stretch it.
    """
    consumers = graph.consumers()
    group_of: dict[Node | None, Group | None] = {None: None}
    groups: list[Group] = []
    for node in reversed(graph.nodes):
        readers = consumers[node.output]
        group = group_of[readers[0]] if readers else None
        fusible = node in elementwise or (node in anchors and group and not group.anchor)
        if not (
            fusible
            and group
            and all(group_of[reader] is group and reader in elementwise for reader in readers)
            and unit_axes(node.output) == unit_axes(group.outputs[0])
            and len(group.chain) < _MOST_NODES
        ):
            groups.append(group := Group())
        if node in elementwise:
            group.chain.insert(0, node)
        else:
            group.anchor = node
        group_of[node] = group
    return _absorb_feeders(groups[::-1], consumers, anchors, joins)


def unit_axes(value: Value) -> list[bool]:
    return [dim == 1 for dim in value.operand.shape]


def _absorb_feeders(
    groups: list[Group],
    consumers: Mapping[Value, Sequence[Node | None]],
    anchors: Collection[Node],
    joins: Sequence[Join],
) -> list[Group]:
    anchored = {group.outputs[0]: group for group in groups if group.anchor in anchors}

    def feeder(group: Group | None, name: str) -> Group | None:
        value = group and group.anchor and group.anchor.inputs[0]
        found = anchored.get(value) if value and len(consumers[value]) == 1 else None
        return found if found and found.anchor and found.anchor.name == name else None

    absorbed: set[Group] = set()
    for group in anchored.values():
        group.feeders = next(filter(None, (join(group, feeder) for join in joins)), ())
        absorbed.update(group.feeders)
    return [group for group in groups if group not in absorbed]
