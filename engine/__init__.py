"""Runs ONNX models: `Session("model.onnx").run(None, {"x": x})`."""

# First, because lowerings import the graph, and the graph imports parts of this package.
from engine import ops  # noqa: F401
from engine.batching.merging import Batching
from engine.cache.folder import CacheSection
from engine.compiler import forget
from engine.cpu.threads import available_cores, share_cores
from engine.devices import device_fault, device_memory, resolve_device
from engine.errors import (
    BudgetError,
    CancelledError,
    DeadlineError,
    DeviceError,
    DeviceLostError,
    DeviceMemoryError,
    EngineError,
    InputError,
    LimitError,
    ModelError,
    NotCachedError,
    UnsupportedModelError,
)
from engine.graph.load import external_files, external_locations
from engine.graph.loading.schemas import supported_operators
from engine.limits import Limits, MemoryBudget, machine_memory
from engine.runtime.steps import StepProfile
from engine.session import Session
from engine.signature import ValueSpec

__all__ = [
    "Batching",
    "BudgetError",
    "CacheSection",
    "CancelledError",
    "DeadlineError",
    "DeviceError",
    "DeviceLostError",
    "DeviceMemoryError",
    "EngineError",
    "InputError",
    "LimitError",
    "Limits",
    "MemoryBudget",
    "ModelError",
    "NotCachedError",
    "Session",
    "StepProfile",
    "UnsupportedModelError",
    "ValueSpec",
    "available_cores",
    "device_fault",
    "device_memory",
    "external_files",
    "external_locations",
    "forget",
    "machine_memory",
    "resolve_device",
    "share_cores",
    "supported_operators",
]
