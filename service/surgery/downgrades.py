"""Steps back by one opset, for common operators that onnx's version converter cannot take back.

Each gives the nodes that mean the same in the opset before. The checker then refuses any type that
the older operator lacks.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from onnx import NodeProto, TypeProto, helper, numpy_helper

from service.errors import quote
from service.surgery.conversion import ConversionError
from service.surgery.graphs import keep_only
from service.surgery.value_types import shape_of

Types = Mapping[str, TypeProto]
Namer = Callable[[str], str]
Downgrade = Callable[[NodeProto, Types, Namer], list[NodeProto]]

DOWNGRADES: dict[tuple[str, int], Downgrade] = {}
"""By operator, and the opset that is being left."""


def _leaving(**versions: int) -> Callable[[Downgrade], Downgrade]:
    def register(downgrade: Downgrade) -> Downgrade:
        DOWNGRADES.update(dict.fromkeys(versions.items(), downgrade))
        return downgrade

    return register


def _take(node: NodeProto, name: str, default: Any) -> Any:
    """Removes an attribute, and gives its value."""
    values = [helper.get_attribute_value(each) for each in node.attribute if each.name == name]
    keep_only(node.attribute, lambda each: each.name != name)
    return values[0] if values else default


def _constant(name: str, value: Any, dtype: Any) -> NodeProto:
    tensor = numpy_helper.from_array(np.array(value, dtype))
    return helper.make_node("Constant", [], [name], value=tensor)


def _refusal(node: NodeProto, opset: int, reason: str) -> ConversionError:
    label = quote(node.name or node.output[0])
    return ConversionError(f"node {label} ({node.op_type}) needs opset {opset}, since {reason}")


@_leaving(Identity=16, Pow=15, BatchNormalization=15)
@_leaving(Identity=14, Pow=12)
def _only_types_were_added(node: NodeProto, types: Types, new_name: Namer) -> list[NodeProto]:
    return [node]


@_leaving(BatchNormalization=14)
def _batch_normalization(node: NodeProto, types: Types, new_name: Namer) -> list[NodeProto]:
    if _take(node, "training_mode", 0):
        raise _refusal(node, 14, "it is in training mode")
    return [node]


@_leaving(Softmax=13, LogSoftmax=13, Hardmax=13)
def _along_one_axis(node: NodeProto, types: Types, new_name: Namer) -> list[NodeProto]:
    """They used to cover every axis from `axis` on, which onnx's converter overlooks."""
    axis = _take(node, "axis", -1)
    node.attribute.append(helper.make_attribute("axis", -1))
    shape = shape_of(types.get(node.input[0], TypeProto()))
    if axis == -1 or (shape and axis == len(shape) - 1):
        return [node]
    if shape is None:
        raise _refusal(node, 13, "its axis may not be the last, and its rank is unknown")
    order = list(range(len(shape)))
    order[axis], order[-1] = order[-1], order[axis]
    [source], [result] = node.input, node.output
    node.input[0], node.output[0] = new_name(f"{source}_swapped"), new_name(f"{result}_swapped")
    return [
        helper.make_node("Transpose", [source], node.input, perm=order),
        node,
        helper.make_node("Transpose", node.output, [result], perm=order),
    ]


@_leaving(GatherND=12)
def _gather_nd(node: NodeProto, types: Types, new_name: Namer) -> list[NodeProto]:
    if _take(node, "batch_dims", 0):
        raise _refusal(node, 12, "it has batch axes")
    return [node]


@_leaving(Constant=12)
def _constant_as_tensor(node: NodeProto, types: Types, new_name: Namer) -> list[NodeProto]:
    [attribute] = node.attribute
    dtypes = {"value_int": np.int64, "value_float": np.float32, "value_string": object}
    if dtype := dtypes.get(attribute.name.removesuffix("s")):
        return [_constant(node.output[0], helper.get_attribute_value(attribute), dtype)]
    return [node]


@_leaving(Shape=15)
def _shape(node: NodeProto, types: Types, new_name: Namer) -> list[NodeProto]:
    start, end = _take(node, "start", 0), _take(node, "end", None)
    if not start and end is None:
        return [node]
    [result] = node.output
    whole, starts, ends = (new_name(f"{result}_{part}") for part in ("whole", "starts", "ends"))
    return [
        helper.make_node("Shape", node.input, [whole], node.name),
        _constant(starts, [start], np.int64),
        _constant(ends, [np.iinfo(np.int64).max if end is None else end], np.int64),
        helper.make_node("Slice", [whole, starts, ends], [result]),
    ]


@_leaving(Split=18)
def _split(node: NodeProto, types: Types, new_name: Namer) -> list[NodeProto]:
    if (parts := _take(node, "num_outputs", None)) is None:
        return [node]
    axis = next((each.i for each in node.attribute if each.name == "axis"), 0)
    shape = shape_of(types.get(node.input[0], TypeProto()))
    if shape is None or not isinstance(size := shape[axis], int):
        raise _refusal(node, 18, "its parts may be uneven; fix the size of the axis that it splits")
    longest = -(-size // parts)
    node.input[1:] = [lengths := new_name(f"{node.output[0]}_lengths")]
    sizes = [longest] * (parts - 1) + [size - longest * (parts - 1)]
    return [_constant(lengths, sizes, np.int64), node]


@_leaving(Resize=13)
def _resize(node: NodeProto, types: Types, new_name: Namer) -> list[NodeProto]:
    """`roi` and `scales` could not be left out, only be empty."""
    empty = new_name(f"{node.output[0]}_empty")
    given = [*node.input, "", ""]
    node.input[1:3] = [name or empty for name in given[1:3]]
    return [_constant(empty, [], np.float32), node] if empty in node.input else [node]
