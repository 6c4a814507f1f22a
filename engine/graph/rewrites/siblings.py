"""Products of one input with several weights, such as queries, keys and values, made into one.

A GPU needs large products to fill it. A CPU gains nothing, so this is no rule.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from engine.graph.ir import Graph, Node, Value
from engine.ops import table

_ALIGNED_COLUMNS = 8  # so that each part starts as well aligned as a tensor of its own


class _Layer(NamedTuple):
    nodes: list[Node]
    weights: Value
    bias: Value | None


def merge_sibling_products(graph: Graph) -> Graph:
    consumers = graph.consumers()
    families: defaultdict[tuple[Value | None, bool], list[_Layer]] = defaultdict(list)
    for node in graph.nodes:
        if layer := _as_layer(node, consumers):
            families[node.inputs[0], layer.bias is None].append(layer)
    replacements: dict[Node, list[Node]] = {}
    join = cache(_side_by_side)  # layers that share their weights go on sharing them
    for layers in (layers for layers in families.values() if len(layers) > 1):
        replacements |= {node: [] for layer in layers for node in layer.nodes}
        replacements[layers[0].nodes[0]] = _merged(layers, join)
    return replace(graph, nodes=[new for x in graph.nodes for new in replacements.get(x, [x])])


def _as_layer(node: Node, consumers: Mapping[Value, list[Node | None]]) -> _Layer | None:
    if node.name != "MatMul" or not node.has_proven_shapes:
        return None
    _, weights = node.reads()
    matrix = weights.constant
    if matrix is None or matrix.dtype.kind != "f" or matrix.ndim != 2:
        return None
    if matrix.shape[1] % _ALIGNED_COLUMNS:
        return None
    match consumers[node.output]:
        case [Node(name="Add", has_proven_shapes=True) as addition]:
            for bias in addition.reads():
                if bias.constant is not None and bias.shape == matrix.shape[1:]:
                    return _Layer([node, addition], weights, bias)
    return _Layer([node], weights, None)


def _side_by_side(*constants: Value) -> Value:
    return Value.of(np.concatenate([x.operand.contents for x in constants], axis=-1))


def _merged(layers: Sequence[_Layer], join: Callable[..., Value]) -> list[Node]:
    first, weights = layers[0].nodes[0], join(*(layer.weights for layer in layers))
    shape = (*first.output.operand.shape[:-1], weights.operand.shape[1])
    nodes: list[Node] = []

    def add(name: str, inputs: Sequence[Any], made: Sequence[Value] = (), **given: Any) -> Value:
        operator = table.find(name)
        assert operator is not None
        outputs = made or [Value(weights.dtype, shape)]
        attributes = operator.attribute_defaults | given
        nodes.append(
            Node(operator, inputs, attributes, outputs, first.label, has_proven_shapes=True)
        )
        return outputs[0]

    result = add("MatMul", [first.inputs[0], weights])
    if biases := [layer.bias for layer in layers if layer.bias is not None]:
        result = add("Add", [result, join(*biases)])
    widths = Value.of(np.array([layer.weights.operand.shape[1] for layer in layers]))
    parts = [layer.nodes[-1].output for layer in layers]
    add("Split", [result, widths], parts, axis=-1, outputs=len(parts))
    return nodes
