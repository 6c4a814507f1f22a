"""Models on disk. External data stays there, and is read one tensor at a time."""

import math
import os
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import onnx
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, helper, numpy_helper
from onnx.external_data_helper import set_external_data, uses_external_data

from engine import external_files
from service.errors import quote
from service.surgery.conversion import ConversionError
from service.surgery.graphs import all_tensors

Files = Mapping[str, Path]
"""External data by file name, as `Session` takes it."""

SMALL_TENSOR = 1024
"""Fewer elements than this stay in the model file, since shape inference may need them."""

_LARGEST_INLINE = 2**31 - 2**26  # protobuf's limit, less room for the nodes
_ALIGNMENT = 4096  # so that a runtime can map each tensor


def load(path: Path) -> tuple[ModelProto, Files]:
    files = external_files(path)  # also says what is wrong with a file that is no model
    return onnx.load_model(path, "protobuf", load_external_data=False), files


def read_array(tensor: TensorProto, files: Files) -> NDArray[Any]:
    if uses_external_data(tensor):
        data = _external_bytes(tensor, files)
        tensor = TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=data)
    return numpy_helper.to_array(tensor)


def embed_small_tensors(model: ModelProto, files: Files) -> None:
    for tensor in filter(uses_external_data, all_tensors(model)):
        if math.prod(tensor.dims) < SMALL_TENSOR:
            tensor.raw_data = _external_bytes(tensor, files)
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")


def is_movable(tensor: TensorProto) -> bool:
    """Whether it is, or is worth keeping, outside the model's message."""
    is_large = math.prod(tensor.dims) >= SMALL_TENSOR
    return uses_external_data(tensor) or (is_large and tensor.HasField("raw_data"))


def point_at(
    tensor: TensorProto, location: str, offset: int | None = None, length: int | None = None
) -> None:
    tensor.raw_data = b""  # onnx wants the field to be there
    set_external_data(tensor, location, offset, length)
    tensor.ClearField("raw_data")


def external_fields(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def _external_bytes(tensor: TensorProto, files: Files) -> bytes:
    """onnx's own reader wants one folder and no links, which stores and download caches are not."""
    fields = external_fields(tensor)
    name = PureWindowsPath(fields.get("location", "")).name
    if name not in files:
        raise ConversionError(f"missing external data: the model needs {quote(name)}")
    most = math.prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    offset, available = int(fields.get("offset", 0)), files[name].stat().st_size
    length = int(fields.get("length", min(most, available - offset)))
    if not 0 <= offset <= offset + length <= available:
        raise ConversionError(
            f"tensor {quote(tensor.name)} lies outside {quote(name)}; is that file truncated?"
        )
    with files[name].open("rb") as file:
        file.seek(offset)
        return file.read(length)


def save(
    model: ModelProto,
    path: Path,
    files: Files,
    *,
    overwrite: bool = False,
    spare: Path | None = None,
) -> list[Path]:
    """Write all or nothing, and return the files written. `model` is used up.

    Weights go to PATH.data if they were external, or are too large for one file. Nothing
    replaces `files`, or `spare`, the original.
    """
    targets = [path]
    weights = list(filter(is_movable, all_tensors(model)))
    if weights and (files or sum(each.ByteSize() for each in weights) > _LARGEST_INLINE):
        targets.insert(0, path.with_name(f"{path.name}.data"))
    originals = [*files.values(), *([spare] if spare else [])]
    if not path.parent.is_dir():
        raise ConversionError(f"there is no folder {path.parent}")
    for target in targets:
        if target.is_dir():
            raise ConversionError(f"{target} is a folder")
        if target.exists() and any(map(target.samefile, originals)):
            raise ConversionError(f"{target} belongs to the original; choose another name")
        if os.path.lexists(target) and not overwrite:
            raise ConversionError(f"{target} exists; --force replaces it")
    with TemporaryDirectory(prefix=".inferd-", dir=path.parent) as folder:
        for target in targets:
            with Path(folder, target.name).open("wb") as file:
                if target is path:
                    file.write(model.SerializeToString())
                else:
                    _move(weights, files, file, target.name)
                file.flush()
                os.fsync(file.fileno())
        for target in targets:
            Path(folder, target.name).replace(target)
    return targets


def _move(weights: list[TensorProto], files: Files, file: BinaryIO, location: str) -> None:
    for tensor in weights:
        data = _external_bytes(tensor, files) if uses_external_data(tensor) else tensor.raw_data
        file.write(bytes(-file.tell() % _ALIGNMENT))
        point_at(tensor, location, file.tell(), len(data))
        file.write(data)
