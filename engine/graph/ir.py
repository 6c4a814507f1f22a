"""The one graph type, from loading to planning. Passes build new graphs and change none."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from engine.dims import Shape
from engine.ops.namespace import HostArray
from engine.ops.shapes import Guard
from engine.ops.table import Operator


@dataclass(eq=False)
class Value:
    """An edge of the graph: a graph input, a node's output, or known before the run."""

    dtype: np.dtype[Any] | None = None
    """None for what is not a tensor, or not known to be one."""
    shape: Shape | None = None
    """None if even the rank is unknown."""
    contents: HostArray | None = field(default=None, repr=False)
    """The values of a constant. An integer value may hold an object array of symbolic sizes."""
    producer: Node | None = field(default=None, repr=False)

    @classmethod
    def of(cls, constant: HostArray) -> Value:
        return cls(constant.dtype, constant.shape, constant)

    @property
    def is_symbolic(self) -> bool:
        return self.contents is not None and self.contents.dtype != self.dtype

    @property
    def constant(self) -> HostArray | None:
        return None if self.is_symbolic else self.contents


@dataclass(eq=False)
class Node:
    operator: Operator
    inputs: Sequence[Value | None]
    attributes: Mapping[str, Any]
    """A value for each keyword-only parameter of the operator's function."""
    outputs: Sequence[Value]
    label: str
    """How errors name it, such as `node 'encoder/unsqueeze_3' (Unsqueeze-13)`."""

    def __post_init__(self) -> None:
        for output in self.outputs:
            output.producer = self

    @property
    def subgraphs(self) -> dict[str, Subgraph]:
        return {name: body for name, body in self.attributes.items() if isinstance(body, Subgraph)}

    def reads(self) -> Iterator[Value]:
        """The inputs that are present, and the values that subgraphs capture."""
        yield from (value for value in self.inputs if value is not None)
        for body in self.subgraphs.values():
            yield from body.captured


@dataclass(eq=False)
class Graph:
    inputs: Sequence[Value]
    nodes: Sequence[Node]
    """In an order in which they can run."""
    outputs: Sequence[Value]
    guards: Sequence[Guard] = ()
    """What rewriting assumed about the symbols."""

    def consumers(self) -> Mapping[Value, list[Node | None]]:
        """Who reads each value. None stands for the graph's caller."""
        readers: defaultdict[Value, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for value in node.reads():
                readers[value].append(node)
        for value in self.outputs:
            readers[value].append(None)
        return readers


@dataclass(frozen=True, eq=False)
class Subgraph:
    """The body of a control-flow node, which its operator function receives as a callable.

    The graph is closed: after its own inputs it has one more for each value captured from outside.
    """

    graph: Graph
    captured: Sequence[Value]
