"""The steps of a conversion, in order."""

from onnx import ModelProto, TensorProto, checker, shape_inference, version_converter
from onnx.external_data_helper import uses_external_data

from service.surgery.conversion import Conversion, ConversionError
from service.surgery.cutting import cut
from service.surgery.files import (
    Files,
    embed_small_tensors,
    external_fields,
    is_movable,
    point_at,
)
from service.surgery.freezing import freeze
from service.surgery.graphs import all_tensors, keep_only
from service.surgery.opsets import change_opset
from service.surgery.precision import store_as_float16
from service.surgery.shapes import reshape

_FIRST_IR_WITH_DEFAULTS = 4
_IN_MEMORY = "#"  # onnx looks for no file at a location that starts with this

# How onnx's tools say that a model is beyond them.
_REFUSALS = (
    checker.ValidationError,
    shape_inference.InferenceError,
    version_converter.ConvertError,
    RuntimeError,
    ValueError,
)


def convert(original: ModelProto, conversion: Conversion, files: Files | None = None) -> ModelProto:
    """A changed copy. Weights that were external and have not changed still lie in `files`."""
    files = files or {}
    try:
        model, weights = _without_weights(original, files)
        _separate_weights_from_inputs(model)
        was_valid = _fault(model) is None
        if conversion.inputs or conversion.outputs:
            cut(model, conversion, original, files)
        shapes = {
            name: each for name, each in conversion.shapes.items() if name not in conversion.outputs
        }
        if shapes or conversion.sizes:
            reshape(model, shapes, conversion.sizes)
        freeze(model.graph, conversion.freeze)
        if conversion.opset is not None:
            model = change_opset(model, conversion.opset)
        if was_valid and (fault := _fault(model)):
            raise ConversionError(f"the converted model would not be valid: {fault}")
        _put_back(model, weights)
        if conversion.float16:
            store_as_float16(model.graph, files)
    except _REFUSALS as error:
        raise ConversionError(f"onnx cannot convert the model: {error}") from error
    return model


def _separate_weights_from_inputs(model: ModelProto) -> None:
    """The oldest files must list every weight as an input too."""
    if model.ir_version < _FIRST_IR_WITH_DEFAULTS:
        weights = {each.name for each in model.graph.initializer}
        keep_only(model.graph.input, lambda each: each.name not in weights)
        model.ir_version = _FIRST_IR_WITH_DEFAULTS


def _fault(model: ModelProto) -> str | None:
    try:
        checker.check_model(model, full_check=True)
    except _REFUSALS as error:
        return " ".join(str(error).split())
    return None


def _without_weights(original: ModelProto, files: Files) -> tuple[ModelProto, list[TensorProto]]:
    """A copy for onnx's tools, which copy all that they are given, and take at most 2 GB."""
    model = ModelProto()
    model.CopyFrom(original)
    embed_small_tensors(model, files)
    weights: list[TensorProto] = []
    for tensor, weight in zip(all_tensors(model), all_tensors(original), strict=True):
        if is_movable(tensor):
            point_at(tensor, f"{_IN_MEMORY}{len(weights)}")
            weights.append(weight)
    return model, weights


def _put_back(model: ModelProto, weights: list[TensorProto]) -> None:
    for tensor in filter(uses_external_data, all_tensors(model)):
        name, location = tensor.name, external_fields(tensor)["location"]
        tensor.CopyFrom(weights[int(location.removeprefix(_IN_MEMORY))])
        if name != tensor.name:
            tensor.name = name
