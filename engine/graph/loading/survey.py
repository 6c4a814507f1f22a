"""One pass over a whole model before any of it is imported, so that a refusal can name it all."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import TypeAlias

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto

from engine.errors import ModelError, UnsupportedModelError
from engine.graph.loading.schemas import NEWEST_OPSETS, Definition, Opsets, define, read_opsets
from engine.graph.loading.source import require_text
from engine.ops.private import PRIVATE

MAX_NODES = 200_000
"""The most nodes that a model may have once its own functions are expanded."""

FunctionKey: TypeAlias = tuple[str, str, str]
Functions: TypeAlias = Mapping[FunctionKey, FunctionProto]


def local_function(
    functions: Functions, node: NodeProto, definition: Definition
) -> FunctionProto | None:
    """The model's own function that a node calls. None can replace a standard operator."""
    return None if definition.schema else functions.get((node.domain, node.op_type, node.overload))


class Survey:
    """Refuses a model for its operators or its size, and lists its tensors."""

    def __init__(self, model: ModelProto, *, must_run: bool = True) -> None:
        self.opsets = read_opsets(model.opset_import) or _implied_opsets(model)
        self.functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self.tensors: list[TensorProto] = []
        self._unsupported: set[str] = set()
        self._function_sizes: dict[FunctionKey, int | None] = {}

        size = self._visit_graph(model.graph, self.opsets)
        if self._unsupported and must_run:
            listing = ", ".join(sorted(self._unsupported))
            raise UnsupportedModelError(f"the model uses unsupported operators: {listing}")
        if size > MAX_NODES:
            raise ModelError(f"the model expands to {size:,} nodes; the limit is {MAX_NODES:,}")

    def _visit_graph(self, graph: GraphProto, opsets: Opsets) -> int:
        """Each visit returns the number of nodes that the thing expands to."""
        require_text(info.name for info in chain(graph.input, graph.output))
        self.tensors += graph.initializer
        self.tensors += _parts(graph.sparse_initializer)
        return sum(self._visit_node(node, opsets) for node in graph.node)

    def _visit_node(self, node: NodeProto, opsets: Opsets) -> int:
        require_text([node.domain, node.op_type])
        size = 1 + self._visit_attributes(node.attribute, opsets)
        definition = define(node.domain, node.op_type, opsets)
        if function := local_function(self.functions, node, definition):
            return size * (1 + self._visit_function(function))
        domain, opset = definition.domain or "ai.onnx", definition.opset
        if not definition.domain and "" not in opsets:
            raise ModelError(f"the model uses {node.op_type}, but imports no opset of {domain}")
        if opset > (newest := NEWEST_OPSETS.get(definition.domain, opset)):
            raise UnsupportedModelError(
                f"the model uses opset {opset} of {domain}, but the installed onnx "
                f"{onnx.__version__} ends at {newest}; export it with an older opset"
            )
        # Kernels trust the tables that private operators are given, so no model may call one.
        if not definition.is_supported or definition.domain == PRIVATE:
            self._unsupported.add(f"{node.op_type} (domain {domain}, version {opset})")
        return size

    def _visit_attributes(self, attributes: Iterable[AttributeProto], opsets: Opsets) -> int:
        size = 0
        for attribute in attributes:
            require_text([attribute.name])
            match attribute.type:
                case AttributeProto.GRAPH:
                    size += self._visit_graph(attribute.g, opsets)
                case AttributeProto.TENSOR | AttributeProto.TENSORS:
                    self.tensors += [attribute.t, *attribute.tensors]
                case AttributeProto.SPARSE_TENSOR:
                    self.tensors += _parts([attribute.sparse_tensor])
        return size

    def _visit_function(self, function: FunctionProto) -> int:
        key = function.domain, function.name, function.overload
        if key not in self._function_sizes:
            self._function_sizes[key] = None
            opsets = {**self.opsets, **read_opsets(function.opset_import)}
            defaults = self._visit_attributes(function.attribute_proto, opsets)
            body = sum(self._visit_node(node, opsets) for node in function.node)
            self._function_sizes[key] = body * (1 + defaults)
        if (size := self._function_sizes[key]) is None:
            raise ModelError(f"function {function.name!r} is recursive, which ONNX forbids")
        return size


def _implied_opsets(model: ModelProto) -> dict[str, int]:
    if model.ir_version >= 3:
        # Imports come after the graph, so a file cut between the two still parses.
        raise ModelError("the model imports no opset; the file may be truncated")
    return {"": 1}


def _parts(sparse_tensors: Iterable[onnx.SparseTensorProto]) -> Iterator[TensorProto]:
    for sparse in sparse_tensors:
        yield from (sparse.values, sparse.indices)
