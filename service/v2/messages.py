"""The JSON of an inference request, apart from the tensors' data."""

from typing import Annotated, Any, NotRequired

from pydantic import Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from service.codecs.arrays import MAX_RANK
from service.codecs.json_parsing import parse
from service.errors import BadRequestError, UnreadableError, describe_invalid

Size = Annotated[int, Field(strict=True, ge=0, lt=2**63)]


class TensorParameters(TypedDict, total=False):
    binary_data_size: Size
    binary_data: bool
    classification: Size
    shared_memory_region: Any


class Input(TypedDict):
    name: str
    shape: Annotated[list[Size], Field(max_length=MAX_RANK)]
    datatype: str
    data: NotRequired[Any]
    parameters: NotRequired[TensorParameters | None]


class Output(TypedDict):
    name: str
    parameters: NotRequired[TensorParameters | None]


class RequestParameters(TypedDict, total=False):
    """A client may add its own, which mean nothing to an ONNX model."""

    binary_data_output: bool
    timeout: Size  # microseconds
    sequence_id: Any


class Request(TypedDict):
    inputs: list[Input]
    outputs: NotRequired[list[Output] | None]
    parameters: NotRequired[RequestParameters | None]
    id: NotRequired[str | None]


_validate = TypeAdapter(Request).validator.validate_python


def read_request(text: bytes) -> Request:
    try:
        document = parse(text)
    except ValueError as error:
        raise UnreadableError(
            f"the body is not JSON ({error}); binary tensors after the JSON need its length in "
            "Inference-Header-Content-Length"
        ) from None
    try:
        request: Request = _validate(document)
    except ValidationError as error:
        raise BadRequestError(
            f"the body is not an inference request: {describe_invalid(error.errors())}"
        ) from None
    return request


def lacking(feature: str) -> BadRequestError:
    return BadRequestError(f"inferd does not support {feature}")
