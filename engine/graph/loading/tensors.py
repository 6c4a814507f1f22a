"""Tensors in a model, as read-only arrays. External ones are views of their file."""

import math
from collections.abc import Iterable

import numpy as np
from onnx import SparseTensorProto, TensorProto, numpy_helper

from engine.dims import MAX_RANK
from engine.errors import ModelError
from engine.graph.loading.files import ExternalData
from engine.graph.loading.source import require_text
from engine.graph.loading.types import numpy_dtype
from engine.meter import current
from engine.ops.namespace import HostArray
from engine.ops.table import REFUSALS

# Types that share bytes in a file, and take a byte an element in memory.
_PACKED_BITS: dict[int, int] = {
    TensorProto.INT2: 2,
    TensorProto.UINT2: 2,
    TensorProto.INT4: 4,
    TensorProto.UINT4: 4,
    TensorProto.FLOAT4E2M1: 4,
    TensorProto.FLOAT6E2M3: 6,
    TensorProto.FLOAT6E3M2: 6,
}


def read_only(array: HostArray) -> HostArray:
    view = array.view()
    view.flags.writeable = False
    return view


def external_locations(tensors: Iterable[TensorProto]) -> set[str]:
    return {_external_fields(t).get("location", "") for t in tensors if _is_external(t)}


class TensorReader:
    def __init__(self, tensors: Iterable[TensorProto], external: ExternalData) -> None:
        self._files = external.read(external_locations(tensors))

    def read(self, tensor: TensorProto | SparseTensorProto) -> HostArray:
        name = tensor.name if isinstance(tensor, TensorProto) else tensor.values.name
        try:
            if len(tensor.dims) > MAX_RANK:
                raise ValueError(f"it has rank {len(tensor.dims)}; the limit is {MAX_RANK}")
            if min(tensor.dims, default=0) < 0:
                raise ValueError(f"its shape {list(tensor.dims)} has a negative size")
            if isinstance(tensor, SparseTensorProto):
                return read_only(self._densify(tensor))
            return read_only(self._decode(tensor))
        except REFUSALS as error:
            raise ModelError(f"tensor {name!r} cannot be read: {error}") from error

    def _decode(self, tensor: TensorProto) -> HostArray:
        dtype = numpy_dtype(tensor.data_type)
        if tensor.data_type == TensorProto.STRING:
            # onnx's reader goes through fixed-width text, which loses trailing NULs.
            texts = [text.decode() for text in tensor.string_data]
            return np.array(texts, object).reshape(tensor.dims)
        if not _is_external(tensor):
            return numpy_helper.to_array(tensor)
        bits = _PACKED_BITS.get(tensor.data_type, 8 * dtype.itemsize)
        data = self._external_bytes(tensor, size=(math.prod(tensor.dims) * bits + 7) // 8)
        if tensor.data_type in _PACKED_BITS:
            packed = TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=bytes(data))
            return numpy_helper.to_array(packed)
        return np.require(np.frombuffer(data, dtype).reshape(tensor.dims), requirements="A")

    def _external_bytes(self, tensor: TensorProto, size: int) -> memoryview:
        fields = _external_fields(tensor)
        location, offset = fields["location"], int(fields.get("offset", 0))
        file = memoryview(self._files[location])
        if int(fields.get("length", size)) != size:
            raise ValueError(f"its shape takes {size} bytes, but its length is {fields['length']}")
        if not 0 <= offset <= len(file) - size:
            raise ValueError(
                f"it takes {size:,} bytes from offset {offset:,} of {location!r}, which has only "
                f"{len(file):,}; is that file truncated, or a Git LFS pointer?"
            )
        return file[offset : offset + size]

    def _densify(self, sparse: SparseTensorProto) -> HostArray:
        values, indices = self.read(sparse.values), self.read(sparse.indices)
        if math.prod(sparse.dims) * values.itemsize > (limit := current().limits.memory):
            raise ValueError(f"shape {list(sparse.dims)} passes the limit of {limit:,} bytes")
        if indices.shape[:1] != values.shape or indices.min(initial=0) < 0:
            raise ValueError("it needs one index, not negative, for each value")
        dense = np.zeros(sparse.dims, values.dtype)
        if values.dtype == object:
            dense.fill("")
        if indices.ndim == 1:
            dense.reshape(-1)[indices] = values
        else:
            dense[tuple(indices.T)] = values
        return dense


def _is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def _external_fields(tensor: TensorProto) -> dict[str, str]:
    require_text(entry.value for entry in tensor.external_data)
    return {entry.key: entry.value for entry in tensor.external_data}
