"""The JSON request and reply."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from engine import ValueSpec
from service.codecs.arrays import sole_input, specs_for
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
from service.codecs.json_writing import check_writable, dumps, write_value
from service.errors import BadInputError, UnreadableError, describe_invalid, quote_all

_KINDS = ("inputs", "rows", "text", "pairs")


class InferRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    inputs: Any = Field(
        default=None,
        description="Values by input name, or a model's only input alone. A tensor is nested "
        "lists, a scalar, or an object with `data` and optionally `shape` and `dtype`.",
        examples=[{"x": [[1, 2], [3, 4]]}],
    )
    rows: Any = Field(default=None, description="Or objects, keyed by input or by column.")
    text: Any = Field(default=None, description="Or a string, or a list of them.")
    pairs: Any = Field(default=None, description="Or a list of pairs of strings.")
    outputs: list[str] | None = Field(
        default=None, description="The outputs wanted; all by default.", examples=[None]
    )


def _decode(body: bytes, inputs: Sequence[ValueSpec], limit: int) -> Decoded:
    try:
        document = parse(body)
    except ValueError as error:
        raise UnreadableError(
            f"the body is not JSON ({error}); for binary tensors, set Content-Type to "
            f"{NPY_TYPE}, {NPZ_TYPE} or {SAFETENSORS_TYPE}, and for an image, to image/*"
        ) from None
    is_bare = type(document) is dict and len(document) == 1 and "inputs" in document
    outputs = None if is_bare else _validate(document).outputs
    if "inputs" not in document:
        (kind,) = document.keys() & _KINDS
        return Decoded({}, outputs, kind, document[kind])
    nodes = _by_name(document["inputs"], inputs)
    feeds = {}
    for spec in inputs:
        if spec.name in nodes:
            feeds[spec.name] = read_value(nodes[spec.name], spec)
    if len(feeds) < len(nodes):
        specs_for(nodes, inputs)  # raises, and names the stranger
    return Decoded(feeds, outputs)


def _validate(document: Any) -> InferRequest:
    try:
        request = InferRequest.model_validate(document)
    except ValidationError as error:
        detail = f": {describe_invalid(error.errors())}" if isinstance(document, dict) else ""
        if detail and not document.keys() & _KINDS:
            detail = ": 'inputs' is missing"
        raise BadInputError(
            f'the body must be an object like {{"inputs": {{"name": [1, 2]}}}}{detail}'
        ) from None
    if len(given := request.model_fields_set & {*_KINDS}) != 1:
        fault = f"it has {quote_all(sorted(given))}" if given else "'inputs' is missing"
        raise BadInputError(f"the body must have one of {quote_all(_KINDS)}: {fault}")
    return request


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
    if "data" not in given or not given.keys() <= TENSOR_KEYS:
        return False
    return not given.keys() <= {each.name for each in inputs}  # an input may be named "data"


def _encode(reply: Reply) -> bytes:
    check_writable([value for _, value in reply.outputs])
    outputs = {spec.name: write_value(value) for spec, value in reply.outputs}
    document = {"model": reply.model, "version": reply.version, "outputs": outputs}
    if reply.truncated is not None:
        document["truncated"] = reply.truncated
    return dumps(document)


def _holds(spec: ValueSpec) -> bool:
    return spec.dtype.kind != "c"


JSON = Format(JSON_TYPE, _decode, _encode, _holds)
