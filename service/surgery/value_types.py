"""The types and shapes of a model's values."""

from collections.abc import Collection

from onnx import ModelProto, TypeProto, ValueInfoProto, helper, shape_inference

from engine import Session
from service.surgery.files import Files

Shape = list[int | str | None]


def shape_of(proto: TypeProto) -> Shape | None:
    if not proto.tensor_type.HasField("shape"):
        return None
    return [
        axis.dim_value
        if axis.HasField("dim_value") and axis.dim_value >= 0
        else axis.dim_param or None
        for axis in proto.tensor_type.shape.dim
    ]


def set_shape(proto: TypeProto, shape: Shape) -> None:
    proto.CopyFrom(helper.make_tensor_type_proto(proto.tensor_type.elem_type, shape))


def inferred_types(model: ModelProto) -> dict[str, ValueInfoProto]:
    """What onnx can tell of the main graph's values, less the axis names that it makes up."""
    graph = shape_inference.infer_shapes(model, data_prop=True).graph
    types = {
        each.name: helper.make_tensor_value_info(each.name, each.data_type, each.dims)
        for each in graph.initializer
    }
    for each in (*graph.value_info, *graph.output):
        for axis in each.type.tensor_type.shape.dim:
            if axis.dim_param.startswith("unk__"):
                axis.ClearField("dim_param")
    for each in (*graph.value_info, *graph.output, *graph.input):
        types[each.name] = helper.make_value_info(each.name, each.type, each.doc_string)
    return types


def describe(
    model: ModelProto, names: Collection[str], original: ModelProto, files: Files
) -> dict[str, ValueInfoProto]:
    """Types for values that become inputs or outputs, which must state at least their rank."""
    types = inferred_types(model)
    unknown = {name for name in names if name not in types or lacks_rank(types[name].type)}
    if unknown:
        # The engine follows arithmetic on shapes, and operators from outside the standard.
        probe = ModelProto()
        probe.CopyFrom(original)
        del probe.graph.output[:]
        probe.graph.output.extend(map(helper.make_empty_tensor_value_info, sorted(unknown)))
        for spec in Session(probe.SerializeToString(), "cpu", files=files, cache_dir="off").outputs:
            element = helper.np_dtype_to_tensor_dtype(spec.dtype)
            types[spec.name] = helper.make_tensor_value_info(spec.name, element, spec.shape)
    return types


def lacks_rank(proto: TypeProto) -> bool:
    return proto.WhichOneof("value") in (None, "tensor_type") and shape_of(proto) is None
