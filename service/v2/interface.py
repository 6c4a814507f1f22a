"""A version as the protocol's clients see it: its own signature, under any Triton configuration."""

from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from service.codecs.arrays import Array
from service.errors import (
    BadInputError,
    BadRequestError,
    NotFoundError,
    StoreError,
    describe_invalid,
    over_limit,
)
from service.store import Port, Store, Version
from service.triton import Kept, TensorConfig
from service.v2.tensors import DATATYPES

PLATFORM = "onnxruntime_onnx"  # Triton's name for ONNX models, which some clients check
_DATATYPES = {dtype.name: datatype for dtype, datatype in DATATYPES.items()} | {"string": "BYTES"}
_ANY_BATCH_SIZE = 2**31 - 1
_MOST_REMEMBERED = 1024

_remembered: dict[str, "Interface"] = {}


def interface_of(version: Version, store: Store) -> "Interface":
    interface = _remembered.get(version.digest)
    if interface is None:
        if len(_remembered) >= _MOST_REMEMBERED:
            _remembered.clear()
        interface = _remembered[version.digest] = Interface(version, _read_kept(version, store))
    return interface


def _read_kept(version: Version, store: Store) -> Kept:
    if (blob := version.content.files.get(Kept.FILE)) is None:
        return Kept()
    if blob.size > Kept.MAX_BYTES:
        raise over_limit(Kept.FILE, Kept.MAX_BYTES, "fixed")
    try:
        return Kept.model_validate_json(store.read_file(version, Kept.FILE))
    except (StoreError, FileNotFoundError):
        if version.version in store.history(version.id).versions:
            raise
        raise NotFoundError(f"version {version.version} of {version.id!r} is gone") from None
    except ValidationError as error:
        raise BadRequestError(f"{Kept.FILE}: {describe_invalid(error.errors())}") from None


class Interface:
    def __init__(self, version: Version, kept: Kept) -> None:
        self._inputs, outputs = version.signature.inputs, version.signature.outputs
        self._input_configs = {each.name: each for each in kept.input}
        self._output_configs = {each.name: each for each in kept.output}
        by_name = {port.name: port for port in outputs}
        self.outputs = [by_name[each.name] for each in kept.output if each.name in by_name]
        """Those that a request gets unless it chooses."""
        self.outputs = self.outputs or outputs
        self.output_names = tuple(port.name for port in self.outputs)
        self.has_own_outputs = self.outputs == outputs
        self.labels = {port.name: port.classes or [] for port in outputs} | kept.labels
        self.reshapes = any(each.reshape for each in (*kept.input, *kept.output))
        self.max_batch_size = kept.max_batch_size
        # Where the configuration is silent, Triton too takes a free first axis for the batch.
        is_silent = not (kept.max_batch_size or kept.input or kept.output)
        if is_silent and all(_shape(port)[:1] == [-1] for port in (*self._inputs, *outputs)):
            self.max_batch_size = _ANY_BATCH_SIZE
        self._batch_axis = [-1] if self.max_batch_size else []

    def to_model(self, name: str, array: Array) -> Array:
        if (config := self._input_configs.get(name)) and config.reshape:
            return self._reshape(array, config.dims, config.reshape.shape, name)
        return array

    def to_client(self, name: str, array: Array) -> Array:
        if (config := self._output_configs.get(name)) and config.reshape:
            return self._reshape(array, config.reshape.shape, config.dims, name)
        return array

    def _reshape(self, array: Array, given: list[int], wanted: list[int], name: str) -> Array:
        """Free sizes carry over in order. An array in another shape is left for the model."""
        given, wanted = self._batch_axis + given, self._batch_axis + wanted
        pairs = list(zip(given, array.shape, strict=False))
        if array.ndim != len(given) or any(size not in (-1, actual) for size, actual in pairs):
            return array
        free = (actual for size, actual in pairs if size == -1)
        try:
            return array.reshape([next(free, -1) if size == -1 else size for size in wanted])
        except ValueError:
            raise BadInputError(
                f"the configuration reshapes {name!r} to {wanted}, and it has {list(array.shape)}"
            ) from None

    def metadata(self) -> dict[str, Any]:
        def describe(port: Port, config: TensorConfig) -> dict[str, Any]:
            shape = self._batch_axis + config.dims
            return {"name": port.name, "datatype": _DATATYPES[port.dtype], "shape": shape}

        return {
            "platform": PLATFORM,
            "inputs": [describe(*each) for each in self._ports(self._inputs, self._input_configs)],
            "outputs": [
                describe(*each) for each in self._ports(self.outputs, self._output_configs)
            ],
        }

    def config(self) -> dict[str, Any]:
        def describe(port: Port, config: TensorConfig, leaving: str) -> dict[str, Any]:
            data_type = f"TYPE_{_DATATYPES[port.dtype].replace('BYTES', 'STRING')}"
            return {"data_type": data_type} | config.model_dump(
                exclude={leaving}, exclude_none=True
            )

        return {
            "platform": PLATFORM,
            "max_batch_size": self.max_batch_size,
            "input": [
                describe(port, config, "label_filename") | {"optional": port.optional}
                for port, config in self._ports(self._inputs, self._input_configs)
            ],
            "output": [
                describe(port, config, "format")
                for port, config in self._ports(self.outputs, self._output_configs)
            ],
        }

    def _ports(
        self, ports: Sequence[Port], configs: dict[str, TensorConfig]
    ) -> list[tuple[Port, TensorConfig]]:
        """Those that the protocol has a type for, each with its configuration or one like it."""
        described = []
        for port in filter(_can_carry, ports):
            config = configs.get(port.name) or TensorConfig(name=port.name)
            dims = config.dims or _shape(port)[len(self._batch_axis) :]
            described.append((port, config.model_copy(update={"dims": dims})))
        return described


def _can_carry(port: Port) -> bool:
    return port.kind == "tensor" and port.dtype in _DATATYPES


def _shape(port: Port) -> list[int]:
    sizes = [None] if port.shape is None else port.shape
    return [size if isinstance(size, int) else -1 for size in sizes]
