"""Keeps the part of a graph that lies between named tensors."""

from collections.abc import Sequence
from difflib import get_close_matches

from onnx import GraphProto, ModelProto, ValueInfoProto

from service.errors import quote, quote_all
from service.surgery.conversion import Conversion, ConversionError
from service.surgery.files import Files
from service.surgery.graphs import defined_names, keep_only, name_maker, names_read
from service.surgery.value_types import describe, lacks_rank, set_shape


def cut(model: ModelProto, conversion: Conversion, original: ModelProto, files: Files) -> None:
    """Unlike `onnx.utils.Extractor`, this sees what subgraphs read, and keeps the metadata."""
    graph, inputs, outputs = model.graph, conversion.inputs, conversion.outputs
    _require_tensors(graph, [*inputs, *outputs])
    types = describe(model, [*inputs, *outputs], original, files)
    for name in (name for name in (*inputs, *outputs) if lacks_rank(types[name].type)):
        if name not in conversion.shapes:
            raise ConversionError(
                f"the rank of {quote(name)} cannot be inferred; state its shape (--shape)"
            )
        set_shape(types[name].type, conversion.shapes[name])
    if outputs:
        del graph.output[:]
        graph.output.extend(types[name] for name in dict.fromkeys(outputs))
    _detach(graph, [types[name] for name in dict.fromkeys(inputs)])
    needed = _prune(graph)
    if unused := [name for name in inputs if name not in needed]:
        raise ConversionError(f"no output depends on {quote_all(unused)}, so it cannot be an input")


def _require_tensors(graph: GraphProto, names: Sequence[str]) -> None:
    known = defined_names(graph)
    for name in names:
        if name not in known:
            near = get_close_matches(name[:200], sorted(known))
            hint = (
                f"the nearest are {quote_all(near)}"
                if near
                else "`inferd inspect --tensors` lists them"
            )
            raise ConversionError(f"the model has no tensor {quote(name)}; {hint}")


def _detach(graph: GraphProto, inputs: Sequence[ValueInfoProto]) -> None:
    """Makes these values inputs, whatever gave them before."""
    names, new_name = {each.name for each in inputs}, name_maker(graph)
    for node in graph.node:
        # The node may have to stay, for another of its outputs.
        node.output[:] = [new_name(name) if name in names else name for name in node.output]
    keep_only(graph.initializer, lambda each: each.name not in names)
    keep_only(graph.sparse_initializer, lambda each: each.values.name not in names)
    keep_only(graph.input, lambda each: each.name not in names)
    graph.input.extend(inputs)


def _prune(graph: GraphProto) -> set[str]:
    """Drops what no output needs, and returns the names that are needed."""
    producers = {name: node for node in graph.node for name in node.output}
    pending = [each.name for each in graph.output]
    needed = set(pending)
    while pending:
        if (name := pending.pop()) in producers:
            found = names_read(producers[name]) - needed
            needed |= found
            pending += found
    keep_only(graph.node, lambda node: not needed.isdisjoint(node.output))
    keep_only(graph.sparse_initializer, lambda each: each.values.name in needed)
    keep_only(graph.quantization_annotation, lambda each: each.tensor_name in needed)
    for field in (graph.input, graph.initializer):
        keep_only(field, lambda each: each.name in needed)
    inner = needed - {each.name for each in (*graph.input, *graph.output)}
    keep_only(graph.value_info, lambda each: each.name in inner)
    return needed
