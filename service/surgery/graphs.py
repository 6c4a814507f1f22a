"""Ways around an ONNX message."""

from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto, TensorProto

STANDARD_DOMAINS = ("", "ai.onnx")


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for subgraph in subgraphs(node):
            yield from all_graphs(subgraph)


def all_nodes(graph: GraphProto) -> Iterator[NodeProto]:
    return (node for each in all_graphs(graph) for node in each.node)


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    yield from _tensors_of_graph(model.graph)
    for function in model.functions:
        yield from _tensors_of_nodes(function.node)


def _tensors_of_graph(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    yield from _tensors_of_nodes(graph.node)


def _tensors_of_nodes(nodes: Iterable[NodeProto]) -> Iterator[TensorProto]:
    for node in nodes:
        for attribute in node.attribute:
            yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
        for subgraph in subgraphs(node):
            yield from _tensors_of_graph(subgraph)


def defined_names(graph: GraphProto) -> set[str]:
    """The values of this graph itself, and not those of its subgraphs."""
    return {
        *(each.name for each in graph.input),
        *(each.name for each in graph.initializer),
        *(each.values.name for each in graph.sparse_initializer),
        *(name for node in graph.node for name in node.output if name),
    }


def names_read(node: NodeProto) -> set[str]:
    """Its inputs, and what its subgraphs take from outside."""
    names = set(node.input)
    for graph in subgraphs(node):
        inner = {each.name for each in graph.output}.union(*map(names_read, graph.node))
        names |= inner - defined_names(graph)
    return names - {""}


def name_maker(graph: GraphProto) -> Callable[[str], str]:
    """Gives names that no value has yet, each as near as can be to the one wished for."""
    taken = set().union(*map(defined_names, all_graphs(graph)))

    def new_name(wish: str) -> str:
        candidates = (f"{wish}_{number}" if number else wish for number in count())
        taken.add(name := next(each for each in candidates if each not in taken))
        return name

    return new_name


def keep_only(field: Any, is_kept: Callable[[Any], bool]) -> None:
    """Filters a repeated field in place, where refilling it would copy every weight."""
    field.sort(key=lambda each: not is_kept(each))
    del field[sum(map(is_kept, field)) :]


def prepend(graph: GraphProto, nodes: Iterable[NodeProto]) -> None:
    for position, node in enumerate(nodes):
        graph.node.insert(position, node)


def standard_opset(model: ModelProto) -> int | None:
    versions = (each.version for each in model.opset_import if each.domain in STANDARD_DOMAINS)
    return max(versions, default=None)
