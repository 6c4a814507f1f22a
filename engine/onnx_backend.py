"""The engine as an `onnx.backend.base.Backend`, which is what ONNX's own test suite drives."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper
from onnx.backend import base

from engine.errors import DeviceError, InputError
from engine.graph.loading.schemas import NEWEST_OPSETS
from engine.session import Session


class BackendRep(base.BackendRep):
    def __init__(self, session: Session) -> None:
        self.session = session
        self._results = base.namedtupledict("Outputs", [spec.name for spec in session.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes inputs by name or in order. The outputs can be indexed either way."""
        if not isinstance(inputs, Mapping):
            inputs = self._named([inputs] if isinstance(inputs, np.ndarray) else inputs)
        feeds = {name: _from_proto(value) for name, value in inputs.items()}
        return self._results(*self.session.run(None, feeds))

    def _named(self, values: Sequence[Any]) -> dict[str, Any]:
        specs = self.session.inputs
        if len(values) > len(specs):
            raise InputError(f"the model takes {len(specs)} inputs, not {len(values)}")
        if len(values) < len(specs):
            specs = tuple(sorted(specs, key=lambda spec: not (spec.required or spec.optional)))
        return {spec.name: value for spec, value in zip(specs, values, strict=False)}


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        return BackendRep(Session(model.SerializeToString(), device.lower(), kwargs.get("threads")))

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Takes an array for each input that the node names, and optionally `opset_version`."""
        feeds = dict(zip(filter(None, node.input), inputs, strict=True))
        graph = helper.make_graph(
            [node],
            node.op_type,
            [_value_info(name, np.asarray(value)) for name, value in feeds.items()],
            [ValueInfoProto(name=name) for name in node.output if name],
        )
        opsets = {**NEWEST_OPSETS, "": kwargs.get("opset_version", NEWEST_OPSETS[""])}
        imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
        return cls.run_model(helper.make_model(graph, opset_imports=imports), feeds, device)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            cls.run_node(helper.make_node("Identity", ["x"], ["y"]), [np.zeros(1)], device)
        except DeviceError:
            return False
        return True


def _from_proto(value: Any) -> Any:
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else value


def _value_info(name: str, array: np.ndarray) -> ValueInfoProto:
    element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, element_type, array.shape)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
