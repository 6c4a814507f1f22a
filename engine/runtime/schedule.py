"""Ordering a graph's groups so that as few returns to Python as possible lie between kernels."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from engine.graph.ir import Graph, Node, Value
from engine.runtime.fusion import Group


class Stage(NamedTuple):
    is_native: bool
    groups: list[Group]


def schedule(graph: Graph, groups: Sequence[Group], native: Collection[Node]) -> list[Stage]:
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
