"""Putting a graph's nodes in an order in which they can run."""

from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

from onnx import AttributeProto, GraphProto, NodeProto

from engine.errors import ModelError


def node_name(node: NodeProto) -> str:
    """Its own name, or else that of its first output."""
    return node.name or next(filter(None, node.output), "")


def runnable_order(nodes: Sequence[NodeProto]) -> Sequence[NodeProto]:
    """The file's own order, if that will do."""
    producers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs = {
        index: [producers[name] for name in _names_read(node) if name in producers]
        for index, node in enumerate(nodes)
    }
    if all(earlier < index for index in needs for earlier in needs[index]):
        return nodes
    try:
        return [nodes[index] for index in TopologicalSorter(needs).static_order()]
    except CycleError as error:
        cycle = " -> ".join(repr(node_name(nodes[index])) for index in error.args[1][:20])
        raise ModelError(f"the graph has a cycle: {cycle}") from None


def _names_read(node: NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH:
            yield from _outer_names(attribute.g)


def _outer_names(graph: GraphProto) -> set[str]:
    read = {name for node in graph.node for name in _names_read(node)}
    return read.union(output.name for output in graph.output).difference(
        (info.name for info in graph.input),
        (tensor.name for tensor in graph.initializer),
        (sparse.values.name for sparse in graph.sparse_initializer),
        (name for node in graph.node for name in node.output),
    )
