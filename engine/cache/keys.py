"""Names for entries. They come from contents alone, never from a path or a time."""

import hashlib
import sys
from pathlib import Path

import llvmlite
import ml_dtypes
import numpy as np
import onnx
import scipy
from blake3 import blake3

from engine.graph.loading.files import Bytes, PathOrBytes, opened


def digest(content: PathOrBytes) -> str:
    """Cryptographic, so that no model can be made to pass for another."""
    if isinstance(content, Bytes):
        return blake3(content).hexdigest()
    with opened(content) as file:
        return hashlib.file_digest(file, blake3).hexdigest()  # type: ignore[type-var]


def key(model: str, *parts: object) -> str:
    """It begins with the model's digest, by which any release can find all its entries."""
    return f"{model}-{digest(repr((_CODE_VERSION, *parts)).encode())}"


def _code_version() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    versions = [library.__version__ for library in (llvmlite, ml_dtypes, np, onnx, scipy)]
    return digest(repr((sys.version, versions, [*map(digest, sources)])).encode())


_CODE_VERSION = _code_version()  # at import, since an upgrade may replace the files later
