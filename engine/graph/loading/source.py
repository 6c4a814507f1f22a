"""From bytes to an ONNX message."""

import re
from collections.abc import Iterable

from google.protobuf.message import DecodeError
from onnx import ModelProto

from engine.errors import ModelError
from engine.graph.loading.files import Bytes

# How files begin that people mistake for ONNX models.
_OTHER_FORMATS = {
    rb"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    rb"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint or Keras model; export it to ONNX",
    rb"\x80[\x02-\x05]": "a Python pickle, such as a PyTorch checkpoint; export it to ONNX",
    rb"(?i)\s*<(!doctype|html|head|\?xml)": "an HTML or XML page; download the raw file instead",
    rb".{4}\0{4}\{": "a safetensors file, which has weights but no graph; export the model to ONNX",
    rb"GGUF": "a GGUF file; export the original model to ONNX",
    rb"\x89HDF": "an HDF5 file, such as a Keras model; export it to ONNX",
    rb".{4}TFL3": "a TensorFlow Lite model; convert it to ONNX",
    rb".{4}ORTM": "in onnxruntime's own .ort format; use the .onnx file that it was made from",
    rb"\x93NUMPY": "a numpy array",
    rb"\x1f\x8b": "compressed with gzip; unpack it first",
    rb"\s*[{\[]": "JSON text",
}


def parse(data: Bytes) -> ModelProto:
    if not len(data):
        raise ModelError("the model file is empty")
    model = ModelProto()
    try:
        model.ParseFromString(memoryview(data))  # type: ignore[arg-type]
    except DecodeError:
        raise ModelError(_diagnose(data)) from None
    if not model.graph.output:
        raise ModelError(
            "the model's graph has no outputs" if model.graph.node else _diagnose(data)
        )
    return model


def require_text(names: Iterable[str | bytes]) -> None:
    """protobuf gives bytes for a string field that is not UTF-8."""
    for name in names:
        if isinstance(name, bytes):
            raise ModelError(f"the ONNX file is corrupt: the name {name[:80]!r} is not UTF-8")


def _diagnose(data: Bytes) -> str:
    for magic, what in _OTHER_FORMATS.items():
        if re.match(magic, data[:256], re.DOTALL):
            return f"the file is not an ONNX model: it is {what}"
    if data[0] == 0x08:  # The tag of ir_version, which writers put first.
        return f"the ONNX file is truncated or corrupt: its {len(data):,} bytes are no whole model"
    return f"the file is not an ONNX model: it begins with {bytes(data[:16])!r}"
