"""Runs ONNX models: `Session("model.onnx").run(None, {"x": x})`."""

# First, because lowerings import the graph, and the graph imports parts of this package.
from engine import ops  # noqa: F401
from engine.errors import DeviceError, EngineError, InputError, ModelError, UnsupportedModelError
from engine.graph.load import external_files
from engine.graph.loading.schemas import supported_operators
from engine.runtime.steps import StepProfile
from engine.session import Session, resolve_device
from engine.signature import ValueSpec

__all__ = [
    "DeviceError",
    "EngineError",
    "InputError",
    "ModelError",
    "Session",
    "StepProfile",
    "UnsupportedModelError",
    "ValueSpec",
    "external_files",
    "resolve_device",
    "supported_operators",
]
