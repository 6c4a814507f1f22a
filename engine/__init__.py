"""Runs ONNX models: `Session("model.onnx").run(None, {"x": x})`."""

from engine.errors import DeviceError, EngineError, InputError, ModelError, UnsupportedModelError
from engine.graph.loading.schemas import supported_operators
from engine.session import Session
from engine.signature import ValueSpec

__all__ = [
    "DeviceError",
    "EngineError",
    "InputError",
    "ModelError",
    "Session",
    "UnsupportedModelError",
    "ValueSpec",
    "supported_operators",
]
