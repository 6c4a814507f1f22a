"""From a node's inputs and attributes to the arguments of its operator's function."""

import inspect
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto, helper

from engine.graph.ir import Value
from engine.graph.loading.call import Call
from engine.graph.loading.checks import check_count
from engine.graph.loading.tensors import TensorReader, read_only
from engine.graph.loading.types import type_name
from engine.ops.table import Operator

# Hints to runtimes of the past, which never changed a result.
_OBSOLETE = frozenset({"consumed_inputs", "is_test"})

_ATTRIBUTE_DTYPES = {
    AttributeProto.INT: np.int64,
    AttributeProto.INTS: np.int64,
    AttributeProto.FLOAT: np.float32,
    AttributeProto.FLOATS: np.float32,
    AttributeProto.STRING: object,
    AttributeProto.STRINGS: object,
}

_KINDS = {
    "int": [AttributeProto.INT],
    "float": [AttributeProto.FLOAT, AttributeProto.INT],
    "str": [AttributeProto.STRING],
    "Sequence[int]": [AttributeProto.INTS],
    "Sequence[float]": [AttributeProto.FLOATS, AttributeProto.INTS],
    "Sequence[str]": [AttributeProto.STRINGS],
}


class Arguments(NamedTuple):
    inputs: list[Value | None]
    attributes: dict[str, Any]


def decode(attribute: AttributeProto, tensors: TensorReader) -> Any:
    """An attribute's value as plain data, which does not keep the model's message alive."""
    match attribute.type:
        case AttributeProto.INT | AttributeProto.FLOAT:
            return helper.get_attribute_value(attribute)
        case AttributeProto.INTS | AttributeProto.FLOATS:
            return tuple(helper.get_attribute_value(attribute))
        case AttributeProto.STRING:
            return attribute.s.decode()
        case AttributeProto.STRINGS:
            return tuple(text.decode() for text in attribute.strings)
        case AttributeProto.TENSOR | AttributeProto.SPARSE_TENSOR:
            return tensors.read(helper.get_attribute_value(attribute))
        case AttributeProto.TENSORS:
            return tuple(map(tensors.read, attribute.tensors))
        case AttributeProto.TYPE_PROTO:
            return type_name(attribute.tp)
    kind = AttributeProto.AttributeType.Name(attribute.type)
    raise ValueError(f"attribute {attribute.name!r} cannot be of type {kind}")


def as_constant(attribute: AttributeProto, tensors: TensorReader) -> Value:
    contents = np.asarray(decode(attribute, tensors), _ATTRIBUTE_DTYPES.get(attribute.type))
    return Value.of(read_only(contents))


def bind_arguments(
    call: Call, operator: Operator, supplied: Mapping[str, Any], tensors: TensorReader
) -> Arguments:
    """Match a call to the parameters of a function, by the rules that `Operator` states.

    `supplied` has the attributes that the importer has made itself, such as subgraphs.
    """
    positional, variadic = _input_parameters(operator)
    if not variadic:
        check_count(call, "inputs", len(call.inputs), 0, len(positional))
    inputs = [*call.inputs, *[None] * (len(positional) - len(call.inputs))]
    attributes = dict(operator.attribute_defaults)

    schema = call.definition.schema
    defaults = schema.defaults if schema else {}
    for name, attribute in {**defaults, **call.attributes}.items():
        if name in attributes:
            if not schema:
                _check_kind(call, operator, name, attribute)
            attributes[name] = None if name in supplied else decode(attribute, tensors)
        elif name in positional:
            index = list(positional).index(name)
            inputs[index] = inputs[index] or as_constant(attribute, tensors)
        elif name not in _OBSOLETE:
            value = decode(attribute, tensors)
            if name not in defaults or value != decode(defaults[name], tensors):
                raise call.error(f"attribute {name!r} = {value!r:.80} is not supported")

    made = {**supplied, "outputs": len(call.wanted)}
    attributes |= {name: made[name] for name in made.keys() & attributes.keys()}
    for name, value in attributes.items():
        if value is inspect.Parameter.empty:
            raise call.error(f"attribute '{name}' is required")
    for (name, required), value in zip(positional.items(), inputs, strict=False):
        if value is None and required and not schema:
            raise call.error(f"input '{name}' is required")
    return Arguments(inputs, attributes)


def _check_kind(call: Call, operator: Operator, name: str, attribute: AttributeProto) -> None:
    """Where onnx has no schema, the annotation of the function's parameter stands in for one."""
    annotation = inspect.signature(operator.function).parameters[name].annotation
    written = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    kinds = _KINDS.get(written.removeprefix("collections.abc.").removesuffix(" | None"), ())
    if kinds and attribute.type not in kinds:
        expected, given = map(AttributeProto.AttributeType.Name, (kinds[0], attribute.type))
        raise call.error(f"attribute '{name}' must be of type {expected}, not {given}")


@cache
def _input_parameters(operator: Operator) -> tuple[dict[str, bool], bool]:
    """Whether each named input is required, and whether any number of others may follow."""
    _, *parameters = inspect.signature(operator.function).parameters.values()
    required = {
        p.name: p.default is p.empty and "None" not in str(p.annotation)
        for p in parameters
        if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
    }
    return required, any(p.kind is p.VAR_POSITIONAL for p in parameters)
