"""Fixes and frees the axes of a model's inputs."""

import math
from collections.abc import Mapping

from onnx import GraphProto, ModelProto, ValueInfoProto, shape_inference

from service.errors import quote, quote_all
from service.surgery.conversion import ConversionError
from service.surgery.graphs import all_graphs
from service.surgery.value_types import Shape, inferred_types, set_shape, shape_of


def tensor_input(graph: GraphProto, name: str) -> ValueInfoProto:
    inputs = {each.name: each for each in graph.input}
    if name not in inputs:
        raise ConversionError(
            f"the model has no input {quote(name)}; its inputs are {quote_all(inputs)}"
        )
    if not inputs[name].type.HasField("tensor_type"):
        raise ConversionError(f"input {quote(name)} is not a tensor")
    return inputs[name]


def reshape(model: ModelProto, shapes: Mapping[str, Shape], sizes: Mapping[str, int]) -> None:
    graph = model.graph
    before = {each.name: old for each in graph.input if (old := shape_of(each.type)) is not None}
    after = _wanted(graph, before, shapes, sizes)
    # An axis that was fixed and has changed outdates every size that the file declares.
    changed = {
        name: old
        for name, old in before.items()
        if any(
            isinstance(was, int) and was != now for was, now in zip(old, after[name], strict=True)
        )
    }
    if changed:
        _forget_sizes(graph)
    if _obstacle(model, before) is None:
        trial = {name: _trial(changed[name], after[name]) for name in changed}
        if obstacle := _obstacle(model, after | trial):
            raise ConversionError(f"the model's nodes do not take such shapes: {obstacle}")
    _set_shapes(graph, after)
    types = inferred_types(model)
    for output in graph.output:
        if (shape := shape_of(types[output.name].type)) is not None:
            set_shape(output.type, _sized(shape, sizes))


def _wanted(
    graph: GraphProto,
    before: dict[str, Shape],
    shapes: Mapping[str, Shape],
    sizes: Mapping[str, int],
) -> dict[str, Shape]:
    for name, shape in shapes.items():
        tensor_input(graph, name)
        if len(before.get(name, shape)) != len(shape):
            raise ConversionError(
                f"input {quote(name)} has the shape {before[name]}, so it needs "
                f"{len(before[name])} axes, and got {len(shape)}"
            )
    after = {**before, **shapes}
    axes = sorted({size for shape in after.values() for size in shape if isinstance(size, str)})
    if unknown := [name for name in sizes if name not in axes]:
        raise ConversionError(
            f"no input has an axis {quote(unknown[0])}; "
            f"the named axes are {quote_all(axes) or 'none'}"
        )
    return {name: _sized(shape, sizes) for name, shape in after.items()}


def _sized(shape: Shape, sizes: Mapping[str, int]) -> Shape:
    return [sizes.get(size, size) if isinstance(size, str) else size for size in shape]


def _trial(old: Shape, new: Shape) -> Shape:
    """Each freed axis at twice its old size, which exposes a size that nodes have built in."""
    return [
        2 * was if isinstance(was, int) and not isinstance(now, int) else now
        for was, now in zip(old, new, strict=True)
    ]


def _obstacle(model: ModelProto, shapes: Mapping[str, Shape]) -> str | None:
    """The first node that onnx sees failing with these input shapes."""
    _set_shapes(model.graph, shapes)
    try:
        graph = shape_inference.infer_shapes(model, strict_mode=True, data_prop=True).graph
    except shape_inference.InferenceError as error:
        return str(error).splitlines()[0].partition("error(s): ")[2] or str(error)
    return _misfit(graph)


def _misfit(graph: GraphProto) -> str | None:
    """A Reshape to a constant shape of another size, which onnx lets pass."""
    known = {
        each.name: [size for size in shape if isinstance(size, int)]
        for each in (*graph.input, *graph.value_info, *graph.output)
        if (shape := shape_of(each.type)) and all(isinstance(size, int) for size in shape)
    }
    for node in (node for node in graph.node if node.op_type == "Reshape"):
        source, result = known.get(node.input[0]), known.get(node.output[0])
        if source and result and math.prod(source) != math.prod(result):
            return f"node {quote(node.name)} always reshapes to {result}, and would get {source}"
    return None


def _set_shapes(graph: GraphProto, shapes: Mapping[str, Shape]) -> None:
    for each in graph.input:
        if each.name in shapes:
            set_shape(each.type, shapes[each.name])


def _forget_sizes(main: GraphProto) -> None:
    for graph in all_graphs(main):
        del graph.value_info[:]
        for each in (*graph.output, *(() if graph is main else graph.input)):
            for axis in each.type.tensor_type.shape.dim:
                axis.ClearField("dim_value")
