"""Turning ONNX nodes into the graph's, with functions and lowerings expanded on the way."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, repeat
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from engine.errors import ModelError, UnsupportedModelError
from engine.graph.builder import Builder
from engine.graph.ir import Graph, Node, Subgraph, Value
from engine.graph.loading import checks, control_flow
from engine.graph.loading.arguments import as_constant, bind_arguments
from engine.graph.loading.call import Call
from engine.graph.loading.inference import guess_shapes, infer_outputs
from engine.graph.loading.modes import check_modes, check_without_ranks
from engine.graph.loading.order import node_name, runnable_order
from engine.graph.loading.schemas import Schema, define, read_opsets
from engine.graph.loading.scope import Scope
from engine.graph.loading.survey import Functions, local_function
from engine.graph.loading.tensors import TensorReader
from engine.graph.loading.types import Types, type_name, without_shapes
from engine.meter import current
from engine.ops.namespace import HostArray
from engine.ops.table import REFUSALS, Operator

_DECODED = 8  # bytes of Python's objects for each byte of an attribute


class Importer:
    def __init__(self, functions: Functions, tensors: TensorReader, types: Types) -> None:
        self._functions = functions
        self._tensors = tensors
        self._types = types

    def initializers(self, graph: GraphProto) -> dict[str, HostArray]:
        names = [tensor.name for tensor in graph.initializer]
        names += [sparse.values.name for sparse in graph.sparse_initializer]
        for name, count in Counter(names).most_common(1):
            if count > 1:
                raise ModelError(f"the initialiser {name!r} is defined twice")
        tensors: list[Any] = [*graph.initializer, *graph.sparse_initializer]
        return dict(zip(names, map(self._tensors.read, tensors), strict=True))

    def outputs(self, graph: GraphProto, scope: Scope) -> list[Value]:
        """Import the nodes of a graph whose inputs and initialisers are in scope."""
        self._nodes(graph.node, scope)
        outputs = []
        for info in graph.output:
            value = scope.find(info.name, f"an output of graph {graph.name!r}")
            if value is None:
                raise ModelError(f"graph {graph.name!r} has an output with no value")
            if not self._types.name(value):
                self._types.assume(value, without_shapes(info.type))
            outputs.append(value)
        return outputs

    def _nodes(self, nodes: Sequence[NodeProto], scope: Scope) -> None:
        for node in runnable_order(nodes):
            definition = define(node.domain, node.op_type, scope.opsets)
            label = scope.label or f"node {node_name(node)!r} ({definition})"
            if scope.caller and not scope.label:
                label = f"{label} in {scope.caller}"
            inputs = [scope.find(name, label) for name in node.input]
            wanted = [bool(name) for name in node.output]
            call = Call.trimmed(definition, inputs, scope.attributes_of(node), wanted, label)
            if scope.caller:  # Each call of a function makes its attributes again.
                current().charge(_DECODED * sum(a.ByteSize() for a in call.attributes.values()))
            if function := local_function(self._functions, node, definition):
                inner = replace(scope, caller=scope.caller or label)
                scope.define(node.output, self._inline(call, function, {}, inner))
            else:
                scope.define(node.output, self._add(call, scope))

    def _add(self, call: Call, scope: Scope) -> Sequence[Value | None]:
        """Add what computes a call to the scope's graph."""
        schema, operator = call.definition.schema, call.definition.operator
        if schema:
            checks.check_arity(call, schema)
            checks.check_attributes(call, schema)
            checks.check_types_agree(call, schema, self._types)
            if not scope.label:  # Expansions may use any type that the functions can compute in.
                checks.check_types_allowed(call, schema, self._types)
        try:
            if schema:
                check_modes(call)
                check_without_ranks(call)
            if call.definition.is_standard("Constant"):
                checks.check_count(call, "attributes", len(call.attributes), 1, 1)
                return [as_constant(value, self._tensors) for value in call.attributes.values()]
            if operator and operator.is_lowering:
                return self._lower(call, operator, replace(scope, label=call.label))
            if operator:
                return self._emit(call, operator, scope)
            if schema and schema.has_body:
                body = self._schema_body(call, schema)
                return self._inline(call, body, schema.defaults, replace(scope, label=call.label))
        except TypeError as error:
            raise call.error(f"an input or attribute has the wrong type: {error}") from error
        except REFUSALS as error:
            raise call.error(error) from error
        raise UnsupportedModelError(f"{call.label} needs {call.definition}, which is unsupported")

    def _emit(self, call: Call, operator: Operator, scope: Scope) -> list[Value]:
        bodies = {
            name: self._subgraph(call, attribute.g, scope.subgraph())
            for name, attribute in call.attributes.items()
            if attribute.type == AttributeProto.GRAPH
        }
        supplied: dict[str, Any] = {**bodies}
        if "empty_stacks" in operator.attribute_defaults:
            supplied["empty_stacks"] = control_flow.empty_stacks(call, bodies["body"])
        inputs, attributes = bind_arguments(call, operator, supplied, self._tensors)
        if bodies:
            output_types = control_flow.output_types(call, bodies, self._types)
        else:
            output_types = infer_outputs(call, self._types)
        outputs = [self._types.new_value(proto) for proto in output_types]
        guess = None if bodies else partial(guess_shapes, call.detached())
        scope.nodes.append(Node(operator, inputs, attributes, outputs, call.label, guess))
        return outputs

    def _subgraph(self, call: Call, graph: GraphProto, scope: Scope) -> Subgraph:
        scope.define_constants(self.initializers(graph))
        formals = [info for info in graph.input if info.name not in scope.values]
        given = control_flow.body_input_types(call, self._types)
        checks.check_count(call, "body inputs", len(formals), len(given), len(given))
        inputs = [
            self._types.new_value(proto if type_name(proto) else without_shapes(info.type))
            for info, proto in zip(formals, given, strict=True)
        ]
        scope.define((info.name for info in formals), inputs)
        outputs = self.outputs(graph, scope)
        closed = live_graph([*inputs, *scope.captures.values()], scope.nodes, outputs)
        return Subgraph(closed, list(scope.captures))

    def _lower(self, call: Call, operator: Operator, scope: Scope) -> list[Value | None]:
        inputs, attributes = bind_arguments(call, operator, {}, self._tensors)
        builder = Builder(lambda inner: self._add(inner, scope), call.label)
        results = operator.function(builder, *inputs, **attributes)
        return _check_results(call, results if isinstance(results, tuple | list) else [results])

    def _schema_body(self, call: Call, schema: Schema) -> FunctionProto:
        input_types = [self._types.proto(value) for value in call.inputs]
        return schema.body(call.definition.opset, call.to_proto(), input_types)

    def _inline(
        self,
        call: Call,
        function: FunctionProto,
        defaults: Mapping[str, AttributeProto],
        caller: Scope,
    ) -> list[Value | None]:
        checks.check_count(call, "inputs", len(call.inputs), 0, len(function.input))
        own_defaults = {attribute.name: attribute for attribute in function.attribute_proto}
        # A graph that is passed to a function may read the values around the call.
        passes_graph = any(a.type == AttributeProto.GRAPH for a in call.attributes.values())
        scope = Scope(
            self._types,
            {**caller.opsets, **read_opsets(function.opset_import)},
            caller.nodes,
            outer=caller if passes_graph else None,
            arguments={**own_defaults, **defaults, **call.attributes},
            label=caller.label,
            caller=caller.caller,
            depth=caller.depth + 1,
        )
        scope.define(function.input, chain(call.inputs, repeat(None)))
        self._nodes(function.node, scope)
        return _check_results(call, [scope.values.get(name) for name in function.output])


def live_graph(inputs: Sequence[Value], nodes: Sequence[Node], outputs: Sequence[Value]) -> Graph:
    """A graph of only those nodes that the outputs need."""
    needed, live = set(outputs), []
    for node in reversed(nodes):
        if needed.intersection(node.outputs):
            needed.update(node.reads())
            live.append(node)
    return Graph(inputs, live[::-1], outputs)


def _check_results(call: Call, results: Iterable[Value | None]) -> list[Value | None]:
    outputs = []
    for index, (wanted, value) in enumerate(
        zip(call.wanted, chain(results, repeat(None)), strict=False)
    ):
        if wanted and value is None:
            raise call.error(f"it cannot give output {index}")
        outputs.append(value)
    return outputs
