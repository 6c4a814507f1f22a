"""Checking a node's arity, attributes and input types against its operator's schema."""

from onnx import AttributeProto, TensorProto

from engine.graph.loading.call import Call
from engine.graph.loading.schemas import Schema
from engine.graph.loading.types import Types

_UNBOUNDED = 2**31 - 1

# The attributes whose value is an element type.
_ELEMENT_TYPES = frozenset({"dtype", "output_datatype", "output_dtype", "stash_type", "to"})


def check_arity(call: Call, schema: Schema) -> None:
    check_count(call, "inputs", len(call.inputs), schema.onnx.min_input, schema.onnx.max_input)
    check_count(call, "outputs", len(call.wanted), 0, schema.onnx.max_output)
    for index, value in enumerate(call.inputs):
        if value is None and schema.input(index).required:
            raise call.error(f"input '{schema.input(index).name}' is required")


def check_count(call: Call, things: str, count: int, least: int, most: int = _UNBOUNDED) -> None:
    if not least <= count <= most:
        expected = f"at least {least}" if count < least else f"at most {most}"
        raise call.error(
            f"the number of {things} must be {least if least == most else expected}, not {count}"
        )


def check_attributes(call: Call, schema: Schema) -> None:
    for name, attribute in call.attributes.items():
        if name not in schema.attribute_types:
            known = ", ".join(sorted(schema.attribute_types)) or "none"
            raise call.error(f"there is no attribute {name!r} (this version has {known})")
        kinds = schema.attribute_types[name], attribute.type
        if kinds[0] != kinds[1]:
            expected, given = map(AttributeProto.AttributeType.Name, kinds)
            raise call.error(f"attribute '{name}' must be of type {expected}, not {given}")
        if name in _ELEMENT_TYPES and attribute.i not in TensorProto.DataType.values():
            raise call.error(f"attribute '{name}' is {attribute.i}, which is no element type")
    for name in schema.required_attributes:
        if name not in call.attributes:
            raise call.error(f"attribute '{name}' is required")


def check_types_allowed(call: Call, schema: Schema, types: Types) -> None:
    for index, value in enumerate(call.inputs):
        parameter, given = schema.input(index), value and types.name(value)
        if given and given not in parameter.allowed_types:
            allowed = ", ".join(sorted(parameter.allowed_types))
            raise call.error(f"input '{parameter.name}' is a {given}, but must be one of {allowed}")


def check_types_agree(call: Call, schema: Schema, types: Types) -> None:
    bound: dict[str, str] = {}
    for index, value in enumerate(call.inputs):
        parameter, given = schema.input(index), value and types.name(value)
        variable = parameter.type_variable
        if given and variable and bound.setdefault(variable, given) != given:
            raise call.error(
                f"input '{parameter.name}' is a {given}, but an earlier one is a {bound[variable]}"
            )
