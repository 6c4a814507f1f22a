"""ONNX's operator schemas, and which definition gives a node its meaning."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from onnx import AttributeProto, FunctionProto, NodeProto, OperatorSetIdProto, TypeProto, defs
from onnx.checker import ValidationError
from onnx.helper import get_attribute_value
from onnx.shape_inference import InferenceError

from engine.graph.ir import Value
from engine.graph.loading.types import TENSOR_DTYPES
from engine.ops.private import PRIVATE
from engine.ops.table import TABLE, Operator, find

Opsets: TypeAlias = Mapping[str, int]

NEWEST_OPSETS: Opsets = {
    domain: newest for domain, (_, newest) in defs.C.schema_version_map().items()
}


class Parameter(NamedTuple):
    """An input or output of a schema."""

    name: str
    type_variable: str | None
    """Parameters with the same one have the same type."""
    allowed_types: frozenset[str]
    required: bool


@dataclass(frozen=True, eq=False)
class Schema:
    """An operator version's schema, with the parts that each node needs copied out of C++ once."""

    onnx: defs.OpSchema

    @cached_property
    def inputs(self) -> list[Parameter]:
        return [_parameter(formal) for formal in self.onnx.inputs]

    @cached_property
    def outputs(self) -> list[Parameter]:
        return [_parameter(formal) for formal in self.onnx.outputs]

    @cached_property
    def attribute_types(self) -> dict[str, AttributeProto.AttributeType]:
        formals: Mapping[str, Any] = self.onnx.attributes
        return {name: formal.type.value for name, formal in formals.items()}

    @cached_property
    def required_attributes(self) -> list[str]:
        return [name for name, formal in self.onnx.attributes.items() if formal.required]

    @cached_property
    def defaults(self) -> dict[str, AttributeProto]:
        defaults = {name: formal.default_value for name, formal in self.onnx.attributes.items()}
        return {name: default for name, default in defaults.items() if default.type}

    @property
    def has_body(self) -> bool:
        return bool(self.onnx.has_function or self.onnx.has_context_dependent_function)  # type: ignore[attr-defined]

    def input(self, index: int) -> Parameter:
        """Indices past the last parameter belong to it, as it is then variadic."""
        return self.inputs[min(index, len(self.inputs) - 1)]

    def output(self, index: int) -> Parameter:
        return self.outputs[min(index, len(self.outputs) - 1)]

    def implied_dtype(self, parameter: Parameter, inputs: Sequence[object]) -> np.dtype[Any] | None:
        """The parameter's type, if the inputs that are Values leave it only one."""
        for index, value in enumerate(inputs):
            variable = self.input(index).type_variable
            if isinstance(value, Value) and variable and variable == parameter.type_variable:
                return value.dtype
        first, *others = parameter.allowed_types
        return None if others else TENSOR_DTYPES.get(first)

    def body(self, opset: int, node: NodeProto, input_types: Sequence[TypeProto]) -> FunctionProto:
        """The function that defines the operator, for this node if it depends on the node."""
        schema: Any = self.onnx  # Its type stubs lack these members.
        tailored = schema.context_dependent_function_opset_versions
        versions = [*tailored, *schema.function_opset_versions]
        version = max((v for v in versions if v <= opset), default=min(versions))
        if version in tailored:
            try:
                body = schema.get_context_dependent_function_with_opset_version(
                    version, node.SerializeToString(), [t.SerializeToString() for t in input_types]
                )
            except (InferenceError, ValidationError, IndexError, RuntimeError) as error:
                raise ValueError(f"{error} (given {_settings(node)})") from error
        else:
            body = schema.get_function_with_opset_version(version)
        if not body:
            raise ValueError(f"it is not defined for these input types and {_settings(node)}")
        return FunctionProto.FromString(body)


class Definition(NamedTuple):
    """What is known of an operator in one opset."""

    domain: str
    name: str
    opset: int
    schema: Schema | None
    operator: Operator | None

    @property
    def is_supported(self) -> bool:
        has_body = self.schema is not None and self.schema.has_body
        return self.operator is not None or has_body or self.is_standard("Constant")

    def is_standard(self, name: str) -> bool:
        return not self.domain and self.name == name

    def __str__(self) -> str:
        version = self.schema.onnx.since_version if self.schema else self.opset
        return f"{self.domain}{'.' if self.domain else ''}{self.name}-{version}"


def define(domain: str, name: str, opsets: Opsets) -> Definition:
    domain = canonical_domain(domain)
    opset = opsets.get(domain, 1)
    schema = None
    if history := _history().get((domain, name)):
        # onnxruntime writes some operators into opsets from before they were standardised.
        opset = max(opset, history[0].onnx.since_version)
        in_force = [schema for schema in history if schema.onnx.since_version <= opset]
        schema = next((s for s in reversed(in_force) if not s.onnx.deprecated), in_force[-1])
    return Definition(domain, name, opset, schema, find(name, domain, opset))


def canonical_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def read_opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    """The version of each domain: the highest, for one that is imported twice."""
    ascending = sorted(imports, key=lambda entry: entry.version)
    return {canonical_domain(entry.domain): entry.version for entry in ascending}


def supported_operators() -> list[tuple[str, str, int]]:
    """The domain, name and first opset version of each operator that a model may use."""
    first_versions = {
        key: min(entry.since for entry in TABLE[key]) for key in TABLE if key[0] != PRIVATE
    }
    for (domain, name), history in _history().items():
        opsets = range(history[0].onnx.since_version, NEWEST_OPSETS[domain] + 1)
        supported = (
            opset for opset in opsets if define(domain, name, {domain: opset}).is_supported
        )
        if first := next(supported, None):
            first_versions[domain, name] = first
    return sorted((domain, name, since) for (domain, name), since in first_versions.items())


@cache
def _history() -> Mapping[tuple[str, str], list[Schema]]:
    """Every version of every schema, oldest first."""
    history = defaultdict(list)
    for schema in sorted(defs.get_all_schemas_with_history(), key=lambda s: s.since_version):
        history[schema.domain, schema.name].append(Schema(schema))
    return dict(history)


def _parameter(formal: defs.OpSchema.FormalParameter) -> Parameter:
    options = defs.OpSchema.FormalParameterOption
    mixed = formal.option == options.Variadic and not formal.is_homogeneous
    variable = None if mixed else formal.type_str
    return Parameter(
        formal.name, variable, frozenset(formal.types), formal.option != options.Optional
    )


def _settings(node: NodeProto) -> str:
    values = ((a.name, a.s.decode() if a.s else get_attribute_value(a)) for a in node.attribute)
    return ", ".join(f"{name} = {value!r:.80}" for name, value in values) or "no attributes"
