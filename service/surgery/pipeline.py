"""The steps of a conversion, in order."""

from onnx import ModelProto, checker, shape_inference, version_converter

from service.surgery.conversion import Conversion, ConversionError
from service.surgery.cutting import cut
from service.surgery.files import Files, embed_small_tensors
from service.surgery.freezing import freeze
from service.surgery.graphs import keep_only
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
        if conversion.inputs or conversion.outputs:
            cut(model, conversion.inputs, conversion.outputs, files)
        if conversion.shapes or conversion.sizes:
            reshape(model, conversion.shapes, conversion.sizes)
        freeze(model.graph, conversion.freeze)
        if conversion.opset is not None:
            model = change_opset(model, conversion.opset)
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
