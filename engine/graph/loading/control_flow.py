"""The types that enter and leave the bodies of If, Loop, Scan and SequenceMap.

onnx's inference would copy each body, weights included, and believe the shapes declared in it.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from onnx import TensorProto, TypeProto, helper

from engine.graph.ir import Subgraph
from engine.graph.loading.call import Call
from engine.graph.loading.checks import check_count
from engine.graph.loading.types import Types, declared_shape, fixed_sizes, type_name, without_shapes
from engine.ops.namespace import HostArray


def body_input_types(call: Call, types: Types) -> list[TypeProto]:
    """With no shapes, which may change from one iteration to the next."""
    given = [without_shapes(types.proto(value)) for value in call.inputs]
    match call.definition.name:
        case "If":
            return []
        case "Loop":
            counter, condition = TensorProto.INT64, TensorProto.BOOL
            return [
                helper.make_tensor_type_proto(counter, ()),
                helper.make_tensor_type_proto(condition, None),
                *given[2:],
            ]
        case "Scan":
            return given[_first_state(call) :]
        case "SequenceMap":
            return [t.sequence_type.elem_type if t.HasField("sequence_type") else t for t in given]
    raise call.error("graph attributes are not supported")


def output_types(call: Call, bodies: Mapping[str, Subgraph], types: Types) -> list[TypeProto]:
    results = [[types.proto(value) for value in body.graph.outputs] for body in bodies.values()]
    if call.definition.name == "If":
        if len(results[0]) != len(results[1]):
            raise call.error(f"its branches have {len(results[0])} and {len(results[1])} outputs")
        outputs = [_either(call, *pair) for pair in zip(*results, strict=True)]
    else:
        outputs = _repeated(call, [without_shapes(result) for result in results[0]])
    check_count(call, "outputs", len(call.wanted), 0, len(outputs))
    return outputs[: len(call.wanted)]


def empty_stacks(call: Call, body: Subgraph) -> tuple[HostArray, ...]:
    """What each output of a body stacks up to if it never runs. Unknown sizes become zero.

    With no values to contradict it, a declared shape is the best that there is.
    """
    stacks = []
    for value, info in zip(body.graph.outputs, call.attributes["body"].g.output, strict=True):
        shape = declared_shape(info.type) if value.shape is None else value.shape
        sizes = [size or 0 for size in fixed_sizes(shape or ())]
        stacks.append(np.empty([0, *sizes], value.dtype))
    return tuple(stacks)


def _repeated(call: Call, results: Sequence[TypeProto]) -> list[TypeProto]:
    match call.definition.name:
        case "Loop":
            check_count(call, "body outputs", len(results), 1 + len(call.inputs[2:]))
            return list(results[1:])
        case "Scan":
            scanned = call.attributes["num_scan_inputs"].i
            available = len(call.inputs) - _first_state(call)
            check_count(call, "scan inputs", scanned, 1, available)
            check_count(call, "body outputs", len(results), available - scanned)
            return list(results)
    return [helper.make_sequence_type_proto(result) for result in results]


def _first_state(call: Call) -> int:
    """Scan-8 takes the lengths of its sequences first."""
    return 1 if call.definition.opset < 9 else 0


def _either(call: Call, a: TypeProto, b: TypeProto) -> TypeProto:
    """What holds of a value that has one of two types."""
    if not (a.tensor_type.elem_type and b.tensor_type.elem_type):
        return without_shapes(a if type_name(a) else b)
    if a.tensor_type.elem_type != b.tensor_type.elem_type:
        raise call.error(f"one branch gives a {type_name(a)} and the other a {type_name(b)}")
    first, second = declared_shape(a), declared_shape(b)
    if first is None or second is None or len(first) != len(second):
        return without_shapes(a)
    shape = [m if m == n else None for m, n in zip(first, second, strict=True)]
    return helper.make_tensor_type_proto(a.tensor_type.elem_type, shape)
