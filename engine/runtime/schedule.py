"""Ordering a graph's groups so that as few returns to Python as possible lie between kernels."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from engine.graph.ir import Graph, Node, Value
from engine.runtime.fusion import Group, Join, fuse


class Stage(NamedTuple):
    is_native: bool
    groups: list[Group]


def stages(
    graph: Graph, role_of: Callable[[Node], str | None], joins: Sequence[Join]
) -> list[Stage]:
    """`role_of` says what a device's kernels make of a node whose shapes they can trust."""
    roles = {node: role for node in graph.nodes if _can_be_native(node) and (role := role_of(node))}
    native = _without_idle_views(graph, roles)
    elementwise, anchors = ({n for n in native if roles[n] == r} for r in ("elementwise", "anchor"))
    return _schedule(graph, fuse(graph, elementwise, anchors, joins), native)


def _can_be_native(node: Node) -> bool:
    values = [*node.reads(), *node.outputs]
    return node.has_proven_shapes and all(x.shape is not None and 0 not in x.shape for x in values)


def _without_idle_views(graph: Graph, roles: dict[Node, str]) -> set[Node]:
    """A view that touches no kernel is free in numpy, and would be a copy here."""
    consumers = graph.consumers()
    native = {node for node, role in roles.items() if role != "view"}
    views = [node for node, role in roles.items() if role == "view"]
    for node in views:
        if next(node.reads()).producer in native:
            native.add(node)
    for node in reversed(views):
        if any(reader in native for value in node.outputs for reader in consumers[value]):
            native.add(node)
    return native


def _schedule(graph: Graph, groups: Sequence[Group], native: Collection[Node]) -> list[Stage]:
    """Stages alternate, with Python's even, and each group takes the first that it can."""
    measured_from = graph.measured_from()
    ready_in: defaultdict[Value, int] = defaultdict(int)
    stages: defaultdict[int, list[Group]] = defaultdict(list)
    for group in groups:
        needed = [*group.reads()]
        needed += [measured_from[symbol] for value in needed for symbol in value.symbols()]
        stage = max((ready_in[value] for value in needed), default=0)
        if stage % 2 != (group.nodes[-1] in native):
            stage += 1
        stages[stage].append(group)
        ready_in.update(dict.fromkeys(group.outputs, stage))
    return [Stage(bool(stage % 2), stages[stage]) for stage in sorted(stages)]
