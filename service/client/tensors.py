"""Arrays to request bodies, and replies to arrays."""

import io
import json
import zipfile
from collections.abc import Mapping
from typing import IO, Any

import httpx
import ml_dtypes
import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

JSON, NPY, NPZ = "application/json", "application/x-npy", "application/x-npz"
ACCEPT = f"{NPZ}, {JSON};q=0.5"  # JSON for what npz cannot hold


class Outputs(dict[str, Any]):
    """Arrays by name, with what the reply says of the run."""

    def __init__(self, values: Mapping[str, Any], headers: httpx.Headers) -> None:
        super().__init__(values)
        self.headers = headers
        self.version = int(headers["inferd-version"])
        self.batch_size = int(headers["inferd-batch-size"])
        self.truncated = int(headers.get("inferd-truncated", 0))
        """How many of the texts were cut to the model's length limit."""

    @property
    def timing(self) -> dict[str, float]:
        """The server's milliseconds for each stage."""
        stages = (
            each.strip().partition(";dur=") for each in self.headers["server-timing"].split(",")
        )
        return {name: float(duration) for name, _, duration in stages if duration}


def encode_inputs(inputs: Any) -> tuple[str, bytes]:
    """Arrays go as bytes. Python's own values go as JSON, since a list may be a sequence."""
    stream = io.BytesIO()
    if _is_binary(inputs):
        _write_array(stream, inputs)
        return NPY, stream.getvalue()
    if isinstance(inputs, Mapping) and inputs and all(map(_is_binary, inputs.values())):
        _write_npz(stream, inputs)
        return NPZ, stream.getvalue()
    return encode_json({"inputs": inputs})


def encode_json(document: Any) -> tuple[str, bytes]:
    # The server reads the NaN and Infinity that this writes.
    return JSON, json.dumps(document, default=_as_json, separators=(",", ":")).encode()


def _write_npz(stream: IO[bytes], arrays: Mapping[str, Any]) -> None:
    """np.savez takes names as keyword arguments, so it cannot write one such as "file"."""
    with zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _write_array(member, array)


def _is_binary(value: Any) -> bool:
    return hasattr(value, "__array__") and not np.asarray(value).dtype.hasobject


def _write_array(stream: IO[bytes], value: Any) -> None:
    npy.write_array(stream, _plain(value), allow_pickle=False)


def _plain(value: Any) -> NDArray[Any]:
    """npy cannot name the small types. float32 holds them all, and the server narrows it again."""
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype.type.__module__ == ml_dtypes.__name__ else array


def _as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if not hasattr(value, "__array__"):
        raise TypeError(f"a {type(value).__name__} cannot be sent to a model")
    array = _plain(value)
    # Nested lists lose the shape of an empty tensor.
    return array.tolist() if array.size else {"shape": array.shape, "data": []}


def decode_outputs(response: httpx.Response) -> Outputs:
    if response.headers["content-type"] == NPZ:
        with np.load(io.BytesIO(response.content)) as archive:
            return Outputs(archive, response.headers)
    values = response.json()["outputs"]
    return Outputs({name: _from_json(values[name]) for name in values}, response.headers)


def _from_json(value: Any) -> Any:
    if isinstance(value, list):
        return [_from_json(item) for item in value]
    if not (isinstance(value, dict) and isinstance(value.get("shape"), list)):
        return value  # a map, or an empty optional
    dtype = np.dtype(str if value["dtype"] == "string" else value["dtype"])
    # The way through float64 reads "NaN" and "Infinity", whatever the width.
    data = np.array(value["data"], np.float64 if "float" in dtype.name else dtype)
    return data.astype(dtype, copy=False).reshape(value["shape"])
