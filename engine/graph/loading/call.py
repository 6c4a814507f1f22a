"""A use of an operator, whether a model, a function body or a lowering asks for it."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Self, TypeVar

from onnx import AttributeProto, NodeProto

from engine.errors import ModelError
from engine.graph.ir import Value
from engine.graph.loading.schemas import Definition

Item = TypeVar("Item")


@dataclass(frozen=True)
class Call:
    definition: Definition
    inputs: Sequence[Value | None]
    """None for an omitted one, but never last."""
    attributes: Mapping[str, AttributeProto]
    wanted: Sequence[bool]
    """For each output, up to the last one that is, whether it is wanted."""
    label: str

    @classmethod
    def trimmed(
        cls,
        definition: Definition,
        inputs: Sequence[Value | None],
        attributes: Mapping[str, AttributeProto],
        wanted: Sequence[bool],
        label: str,
    ) -> Self:
        """A call without the omitted inputs and outputs at the end."""
        return cls(definition, _trim(inputs), attributes, _trim(wanted), label)

    def detached(self) -> Self:
        """A copy to keep: any part of a parsed model holds all of it in memory, weights too."""
        return replace(self, attributes=deepcopy(dict(self.attributes)))

    def error(self, problem: object) -> ModelError:
        return ModelError(f"{self.label}: {problem}")

    def to_proto(self) -> NodeProto:
        """The node as onnx's own functions take it, with inputs and outputs named by position."""
        return NodeProto(
            op_type=self.definition.name,
            domain=self.definition.domain,
            input=[f"input{i}" if value else "" for i, value in enumerate(self.inputs)],
            output=[f"output{i}" if wanted else "" for i, wanted in enumerate(self.wanted)],
            attribute=self.attributes.values(),
        )


def _trim(items: Sequence[Item]) -> Sequence[Item]:
    return items[: max((count for count, item in enumerate(items, 1) if item), default=0)]
