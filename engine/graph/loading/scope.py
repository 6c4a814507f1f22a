"""What names mean inside one graph or function body."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from onnx import AttributeProto, NodeProto

from engine.errors import ModelError
from engine.graph.ir import Node, Value
from engine.graph.loading.schemas import Opsets
from engine.graph.loading.types import Types
from engine.ops.namespace import HostArray

MAX_DEPTH = 64
"""Of functions and subgraphs within each other."""


@dataclass
class Scope:
    types: Types
    opsets: Opsets
    nodes: list[Node] = field(default_factory=list)
    """Those of the graph being built, which a function body shares with its caller."""
    outer: Scope | None = None
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    """The attributes that the enclosing function was called with."""
    label: str | None = None
    """That of the model's own node, inside the expansion of a standard operator."""
    caller: str | None = None
    """The label of the node that called the enclosing function of the model's."""
    depth: int = 0
    values: dict[str, Value | None] = field(default_factory=dict)
    captures: dict[Value, Value] = field(default_factory=dict)
    """For each value read from an outer graph, the extra input that stands for it."""

    def __post_init__(self) -> None:
        if self.depth > MAX_DEPTH:
            raise RecursionError

    def subgraph(self) -> Scope:
        return replace(self, nodes=[], outer=self, depth=self.depth + 1, values={}, captures={})

    def define(self, names: Iterable[str], values: Iterable[Value | None]) -> None:
        for name, value in zip(names, values, strict=False):
            if name in self.values:
                raise ModelError(f"the value {name!r} is defined twice")
            if name:
                self.values[name] = value

    def define_constants(self, constants: Mapping[str, HostArray]) -> None:
        self.define(constants, map(Value.of, constants.values()))

    def find(self, name: str, reader: str) -> Value | None:
        """None for an omitted input."""
        if not name or name in self.values:
            return self.values.get(name)
        if self.outer is None:
            raise ModelError(f"{reader} reads {name!r}, which nothing defines")
        value = self.outer.find(name, reader)
        if value is None or value.constant is not None or self.outer.nodes is self.nodes:
            return value
        if value not in self.captures:
            self.captures[value] = self.types.new_value(self.types.proto(value))
        return self.captures[value]

    def attributes_of(self, node: NodeProto) -> dict[str, AttributeProto]:
        """With references to the enclosing function's attributes resolved."""
        attributes = {}
        for attribute in node.attribute:
            if not attribute.ref_attr_name:
                attributes[attribute.name] = attribute
            elif attribute.ref_attr_name in self.arguments:
                attributes[attribute.name] = renamed = AttributeProto()
                renamed.CopyFrom(self.arguments[attribute.ref_attr_name])
                renamed.name = attribute.name
        # ONNX reserves these names for annotations by tools.
        return {name: value for name, value in attributes.items() if not name.startswith("__")}
