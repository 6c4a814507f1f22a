"""The part of Triton's model configuration that changes what clients see."""

import re
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, json_format, message_factory, text_format
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import Message
from pydantic import BaseModel, Field

from service.errors import BadRequestError, over_limit

CONFIG_FILE = "config.pbtxt"
_MAX_CONFIG_BYTES = 1 << 20


class Reshape(BaseModel):
    shape: list[int] = []


class TensorConfig(BaseModel):
    name: str
    dims: list[int] = []
    reshape: Reshape | None = None
    format: str = "FORMAT_NONE"
    label_filename: str = ""
    allow_ragged_batch: bool = Field(default=False, exclude=True)


class Latest(BaseModel):
    num_versions: int = 0


class Specific(BaseModel):
    versions: list[int] = []


class VersionPolicy(BaseModel):
    latest: Latest = Latest(num_versions=1)
    all: dict[str, Any] | None = None
    specific: Specific | None = None

    def choose(self, numbers: list[int]) -> list[int]:
        """From version numbers in ascending order."""
        if self.specific is not None:
            return [number for number in numbers if number in self.specific.versions]
        return numbers if self.all is not None else numbers[::-1][: self.latest.num_versions][::-1]


class Config(BaseModel):
    platform: str = ""
    backend: str = ""
    default_model_filename: str = ""
    version_policy: VersionPolicy = VersionPolicy()
    max_batch_size: int = 0
    input: list[TensorConfig] = []
    output: list[TensorConfig] = []
    batch_input: list[dict[str, Any]] = []
    batch_output: list[dict[str, Any]] = []
    sequence_batching: dict[str, Any] | None = None
    ensemble_scheduling: dict[str, Any] | None = None


# The same fields for protobuf's parsers. Their numbers do not matter in text.
_MESSAGES = {
    "Config": {
        "platform": "string",
        "backend": "string",
        "default_model_filename": "string",
        "version_policy": "VersionPolicy",
        "max_batch_size": "int32",
        "input": "repeated Tensor",
        "output": "repeated Tensor",
        "batch_input": "repeated Unread",
        "batch_output": "repeated Unread",
        "sequence_batching": "Unread",
        "ensemble_scheduling": "Unread",
    },
    "VersionPolicy": {"latest": "Latest", "all": "Unread", "specific": "Specific"},
    "Latest": {"num_versions": "uint32"},
    "Specific": {"versions": "repeated int64"},
    "Tensor": {
        "name": "string",
        "dims": "repeated int64",
        "reshape": "Reshape",
        "format": "Format",
        "label_filename": "string",
        "allow_ragged_batch": "bool",
    },
    "Reshape": {"shape": "repeated int64"},
    "Unread": {},
}
_FORMATS = ("FORMAT_NONE", "FORMAT_NHWC", "FORMAT_NCHW")

# protobuf can skip an unknown list of messages only if it has its optional colon.
_TEXT_OR_LIST_NAME = re.compile(
    r"""("(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|#.*+)|(?<=\w)(?=(?:\s|#.*+)*+\[)"""
)


def parse_text(text: str, origin: object) -> Config:
    _check_length(text)
    text = _TEXT_OR_LIST_NAME.sub(lambda found: found[1] or ":", text)
    try:
        return _validate(text_format.Parse(text, _message_class()(), allow_unknown_field=True))
    except (text_format.ParseError, ValueError, RecursionError) as error:
        raise _unreadable(origin, error) from None


def parse_json(text: str, origin: object) -> Config:
    _check_length(text)
    try:
        return _validate(json_format.Parse(text, _message_class()(), ignore_unknown_fields=True))
    except (json_format.ParseError, ValueError) as error:
        raise _unreadable(origin, error) from None


def _check_length(text: str) -> None:
    if len(text) > _MAX_CONFIG_BYTES:
        raise over_limit("the Triton configuration", _MAX_CONFIG_BYTES, "fixed")


def _unreadable(origin: object, error: Exception) -> BadRequestError:
    reason = " ".join(str(error).split())
    return BadRequestError(f"{origin} is not a Triton model configuration: {reason[:300]}")


def _validate(message: Message) -> Config:
    fields = json_format.MessageToDict(message, preserving_proto_field_name=True)
    return Config.model_validate(fields)


@cache
def _message_class() -> type[Message]:
    field_type = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="config.proto", syntax="proto3")
    formats = file.enum_type.add(name="Format")
    for number, name in enumerate(_FORMATS):
        formats.value.add(name=name, number=number)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (field_name, declaration) in enumerate(fields.items(), start=1):
            repeated, _, kind = declaration.rpartition(" ")
            label = field_type.LABEL_REPEATED if repeated else field_type.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=number, label=label)
            if kind.islower():
                field.type = field_type.Type.Value(f"TYPE_{kind.upper()}")
            else:
                field.type_name = f".{kind}"
    pool = DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Config"))
