"""The JSON request and reply."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from engine import ValueSpec
from service.codecs.arrays import family, sole_input, specs_for
from service.codecs.format import (
    JSON_TYPE,
    NPY_TYPE,
    NPZ_TYPE,
    SAFETENSORS_TYPE,
    Decoded,
    Format,
    Reply,
)
from service.codecs.json_parsing import parse
from service.codecs.json_reading import TENSOR_KEYS, read_value
from service.codecs.json_writing import dumps, write_value
from service.errors import BadInputError, UnreadableError, describe_invalid, quote_all


class InferRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    inputs: Any = Field(
        description="Values by input name, or a model's only input alone. A tensor is nested "
        "lists, a scalar, or an object with `data` and optionally `shape` and `dtype`.",
        examples=[{"x": [[1, 2], [3, 4]]}],
    )
    outputs: list[str] | None = Field(
        default=None, description="The outputs wanted; all by default.", examples=[None]
    )


def _decode(body: bytes, inputs: Sequence[ValueSpec], limit: int) -> Decoded:
    try:
        document = parse(body)
    except ValueError as error:
        raise UnreadableError(
            f"the body is not JSON ({error}); for binary tensors, set Content-Type to "
            f"{NPY_TYPE}, {NPZ_TYPE} or {SAFETENSORS_TYPE}"
        ) from None
    try:
        request = InferRequest.model_validate(document)
    except ValidationError as error:
        detail = f": {describe_invalid(error.errors())}" if isinstance(document, dict) else ""
        raise BadInputError(
            f'the body must be an object like {{"inputs": {{"name": [1, 2]}}}}{detail}'
        ) from None
    nodes = _by_name(request.inputs, inputs)
    feeds = {spec.name: read_value(nodes[spec.name], spec) for spec in specs_for(nodes, inputs)}
    return Decoded(feeds, request.outputs)


def _by_name(given: Any, inputs: Sequence[ValueSpec]) -> dict[str, Any]:
    sole = sole_input(inputs)
    if isinstance(given, dict) and not (sole and _is_value_of(sole, given, inputs)):
        return given
    if sole is None:
        names = quote_all(spec.name for spec in inputs)
        raise BadInputError(f"'inputs' must be an object keyed by the model's inputs: {names}")
    return {sole.name: given}


def _is_value_of(spec: ValueSpec, given: dict[str, Any], inputs: Sequence[ValueSpec]) -> bool:
    """Whether an object is the only input's value, and not values by name."""
    if spec.kind == "map":
        return not isinstance(given.get(spec.name), dict)
    # An input may itself be named "data".
    named = given.keys() <= {each.name for each in inputs}
    return not named and "data" in given and given.keys() <= TENSOR_KEYS


def _encode(reply: Reply) -> bytes:
    outputs = {spec.name: write_value(value) for spec, value in reply.outputs}
    return dumps({"model": reply.model, "version": reply.version, "outputs": outputs})


def _holds(spec: ValueSpec) -> bool:
    return family(spec.dtype) != "complex numbers"


JSON = Format(JSON_TYPE, _decode, _encode, _holds)
