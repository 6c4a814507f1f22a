"""The steps of a conversion, in order."""

import math
from uuid import uuid4

from onnx import ModelProto, checker, shape_inference, version_converter
from onnx.external_data_helper import set_external_data, uses_external_data

from service.surgery.conversion import Conversion, ConversionError
from service.surgery.cutting import cut
from service.surgery.files import SMALL_TENSOR, Files, embed, embed_small_tensors, external_fields
from service.surgery.freezing import freeze
from service.surgery.graphs import all_tensors, keep_only
from service.surgery.opsets import change_opset
from service.surgery.precision import store_as_float16
from service.surgery.shapes import reshape

_FIRST_IR_WITH_DEFAULTS = 4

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
    model, files = ModelProto(), files or {}
    model.CopyFrom(original)
    try:
        embed_small_tensors(model, files)
        _separate_weights_from_inputs(model)
        was_valid = _fault(model) is None
        if conversion.inputs or conversion.outputs:
            cut(model, conversion, files)
        weights = _set_weights_aside(model)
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
        _put_weights_back(model, weights)
        # Last, since it brings external weights in, and onnx's tools take no more than 2 GB.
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
        checker.check_model(model, full_check=True, check_external_data_files=False)
    except _REFUSALS as error:
        return " ".join(str(error).split())
    return None


def _set_weights_aside(model: ModelProto) -> dict[str, bytes]:
    """Makes them look external, since each call of one of onnx's tools copies the whole model."""
    weights, prefix = {}, uuid4().hex
    for number, tensor in enumerate(all_tensors(model)):
        if tensor.HasField("raw_data") and math.prod(tensor.dims) >= SMALL_TENSOR:
            location = f"{prefix}-{number}"
            weights[location] = tensor.raw_data
            set_external_data(tensor, location)
            tensor.ClearField("raw_data")
    return weights


def _put_weights_back(model: ModelProto, weights: dict[str, bytes]) -> None:
    for tensor in filter(uses_external_data, all_tensors(model)):
        if (location := external_fields(tensor).get("location", "")) in weights:
            embed(tensor, weights[location])
