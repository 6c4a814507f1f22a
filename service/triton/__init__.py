"""Reads Triton's model repositories. docs/triton.md says what is taken over."""

from service.triton.config import CONFIG_FILE, Config, TensorConfig, parse_json
from service.triton.repository import (
    Kept,
    ModelVersion,
    NotTakenOverError,
    is_model_folder,
    read_model,
)

__all__ = [
    "CONFIG_FILE",
    "Config",
    "Kept",
    "ModelVersion",
    "NotTakenOverError",
    "TensorConfig",
    "is_model_folder",
    "parse_json",
    "read_model",
]
