"""The one graph type, from loading to planning. Passes build new graphs and change none."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from engine.dims import Shape, Symbol, symbols_in
from engine.ops.namespace import HostArray
from engine.ops.shapes import Guard, Operand, UnknowableError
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

    @property
    def scalar(self) -> Any:
        """The only element of a constant, or None."""
        constant = self.constant
        return constant.item() if constant is not None and constant.size == 1 else None

    @property
    def operand(self) -> Operand:
        """This value as shape rules see it."""
        if self.dtype is None or self.shape is None:
            raise UnknowableError
        return Operand(self.dtype, self.shape, self.contents)

    def symbols(self) -> Iterator[Symbol]:
        """Those that its shape and contents depend on."""
        yield from symbols_in(self.shape or ())
        if self.is_symbolic:
            yield from symbols_in(self.operand.dims())


@dataclass(eq=False)
class Node:
    operator: Operator
    inputs: Sequence[Value | None]
    attributes: Mapping[str, Any]
    """A value for each keyword-only parameter of the operator's function."""
    outputs: Sequence[Value]
    label: str
    """How errors name it, such as `node 'encoder/unsqueeze_3' (Unsqueeze-13)`."""
    guess_shapes: Callable[[Sequence[Value | None]], list[Shape | None]] | None = None
    """onnx's own inference for this node, to ask again once more is known of the inputs."""
    has_proven_shapes: bool = False
    """Its shape rule gave the output shapes, so under the graph's guards it cannot misfit."""

    def __post_init__(self) -> None:
        for output in self.outputs:
            output.producer = self

    @property
    def name(self) -> str:
        """The operator's, with its domain if that is not the standard one."""
        return f"{self.operator.domain}.{self.operator.name}".removeprefix(".")

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def subgraphs(self) -> dict[str, Subgraph]:
        return {name: body for name, body in self.attributes.items() if isinstance(body, Subgraph)}

    def operands(self) -> list[Any]:
        """An `Operand` for each input, or None if it is omitted."""
        return [value and value.operand for value in self.inputs]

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

    def measured_from(self) -> dict[Symbol, Value]:
        """For each symbol, the value whose shape gives it when the graph runs."""
        sources: dict[Symbol, Value] = {}
        for value in [*self.inputs, *(value for node in self.nodes for value in node.outputs)]:
            for symbol in symbols_in(value.shape or ()):
                sources.setdefault(symbol, value)
        return sources

    def pruned(self) -> Graph:
        """Without the nodes that no output or guard needs, whether for a value or for a size."""
        sources = self.measured_from()
        needed = {sources[symbol] for symbol in symbols_in(guard.dim for guard in self.guards)}
        live = []

        def need(values: Iterable[Value]) -> None:
            for value in values:
                needed.update([value], (sources[symbol] for symbol in value.symbols()))

        need(self.outputs)
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                need(node.reads())
                live.append(node)
        return replace(self, nodes=live[::-1])


@dataclass(frozen=True, eq=False)
class Subgraph:
    """The body of a control-flow node, which its operator function receives as a callable.

    The graph is closed: after its own inputs it has one more for each value captured from outside.
    """

    graph: Graph
    captured: Sequence[Value]

    @property
    def own_inputs(self) -> Sequence[Value]:
        return self.graph.inputs[: len(self.graph.inputs) - len(self.captured)]

    @property
    def stand_ins(self) -> Sequence[Value]:
        """The inputs for the captured values."""
        return self.graph.inputs[len(self.own_inputs) :]
