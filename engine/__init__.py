"""Runs ONNX models: `Session("model.onnx").run(None, {"x": x})`."""

# First, because lowerings import the graph, and the graph imports parts of this package.
from engine import ops  # noqa: F401
from engine.errors import (
    BudgetError,
    CancelledError,
    DeadlineError,
    DeviceError,
    EngineError,
    InputError,
    LimitError,
    ModelError,
    UnsupportedModelError,
)
from engine.graph.load import external_files
from engine.graph.loading.schemas import supported_operators
from engine.limits import Limits, MemoryBudget, machine_memory
from engine.runtime.steps import StepProfile
from engine.session import Session, resolve_device
from engine.signature import ValueSpec

__all__ = [
    "BudgetError",
    "CancelledError",
    "DeadlineError",
    "DeviceError",
    "EngineError",
    "InputError",
    "LimitError",
    "Limits",
    "MemoryBudget",
    "ModelError",
    "Session",
    "StepProfile",
    "UnsupportedModelError",
    "ValueSpec",
    "external_files",
    "machine_memory",
    "resolve_device",
    "supported_operators",
]
