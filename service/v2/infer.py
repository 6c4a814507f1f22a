"""POST /v2/models/{name}/infer. The app calls `answer` directly, ahead of FastAPI's routing."""

import re
from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import numpy as np

from engine import Session, ValueSpec
from service.api.call import Call, Headers
from service.codecs.arrays import Array, cast, check_count, family, select_outputs, specs_for
from service.codecs.format import Body, body_of, whole
from service.codecs.json_reading import read_lists
from service.codecs.json_writing import dumps, write_data
from service.errors import BadInputError, UnreadableError, quote, quote_all
from service.scheduling import Inference
from service.scheduling.exchange import RunRequest
from service.store import Version
from service.v2 import tensors
from service.v2.compression import compress, decompress
from service.v2.interface import Interface, interface_of
from service.v2.messages import Input, Output, TensorParameters, lacking, read_request
from service.v2.tensors import DATATYPES, DTYPES

INFER_PATH = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?/infer")

_JSON_LENGTH = b"inference-header-content-length"
_NAME, _NAME_OF_SPEC = itemgetter("name"), attrgetter("name")
_JSON_HEADERS = [(b"content-type", b"application/json")]


async def answer(inference: Inference, call: Call, model_id: str, reference: str | None) -> None:
    exchange = V2Exchange(call)
    answer = await inference.answer(model_id, reference, call, exchange)
    await call.reply(answer, exchange.reply_headers)


class _Wanted(NamedTuple):
    name: str
    binary: bool
    classes: int = 0


class V2Exchange:
    __slots__ = (
        "_call",
        "_id",
        "_interface",
        "_reply_encoding",
        "_version",
        "_wanted",
        "compresses",
        "reply_headers",
        "timeout",
    )

    def __init__(self, call: Call) -> None:
        self._call = call
        # Only if it is asked for alone: Triton's async client lists more than it can decode.
        accepted = call.headers.get(b"accept-encoding")
        self._reply_encoding = accepted if accepted in (b"gzip", b"deflate") else None
        self.compresses = bool(self._reply_encoding) or b"content-encoding" in call.headers
        self.reply_headers: Headers = _JSON_HEADERS
        self.timeout: float | None = None
        self._version: Version | None = None

    def decode(self, body: bytes, version: Version, session: Session) -> RunRequest:
        call = self._call
        if encoding := call.headers.get(b"content-encoding"):
            body = decompress(body, encoding, call.limit)
        length = _json_length(call.headers.get(_JSON_LENGTH), len(body))
        request = read_request(body[:length])
        self._id = request.get("id")
        parameters = request.get("parameters") or {}
        if parameters.get("sequence_id"):
            raise lacking("sequences (sequence_id)")
        self.timeout = parameters.get("timeout", 0) / 1e6 or None

        if version is not self._version:
            self._interface = interface_of(version, call.scope["app"].registry.store)
            self._version = version
        interface = self._interface
        feeds = _read_inputs(request["inputs"], memoryview(body)[length:], session.inputs)
        if interface.reshapes:
            feeds = {name: interface.to_model(name, array) for name, array in feeds.items()}
        binary = parameters.get("binary_data_output", False)
        if outputs := request.get("outputs"):
            self._wanted = _read_outputs(outputs, binary, session.outputs)
            return [wanted.name for wanted in self._wanted], feeds
        self._wanted = _by_default(interface.output_names, binary)
        return None if interface.has_own_outputs else interface.output_names, feeds

    def encode(self, version: Version, values: list[Any]) -> Body:
        outputs, blobs, in_json, self.reply_headers = [], [], 0, _JSON_HEADERS
        for wanted, value in zip(self._wanted, values, strict=True):
            array = _presented(value, wanted, self._interface)
            output: dict[str, Any] = {
                "name": wanted.name,
                "datatype": DATATYPES[array.dtype],
                "shape": array.shape,
            }
            if wanted.binary:
                blobs.append(tensors.to_bytes(array))
                output["parameters"] = {"binary_data_size": len(blobs[-1])}
            else:
                check_count(in_json := in_json + array.size, "the reply's JSON")
                output["data"] = write_data(array.ravel(), quote=b"")
            outputs.append(output)
        reply = {"model_name": version.id, "model_version": str(version.version)}
        if self._id is not None:
            reply["id"] = self._id
        body: Body = dumps(reply | {"outputs": outputs})
        if blobs:
            length = (_JSON_LENGTH, b"%d" % len(body))
            self.reply_headers = [(b"content-type", b"application/octet-stream"), length]
            body = body_of([whole(body), *blobs])
        if self._reply_encoding:
            self.reply_headers = [*self.reply_headers, (b"content-encoding", self._reply_encoding)]
            body = compress(whole(body), self._reply_encoding)
        return body


@lru_cache(maxsize=256)
def _by_default(names: tuple[str, ...], binary: bool) -> list[_Wanted]:
    return [_Wanted(name, binary) for name in names]


def _json_length(header: bytes | None, size: int) -> int:
    if header is None:
        return size
    if header == b"0":
        raise lacking("raw binary requests (Inference-Header-Content-Length: 0)")
    if not header.isdigit() or len(header) > 20 or int(header) > size:
        raise UnreadableError(
            f"Inference-Header-Content-Length must be a number up to the body's {size} bytes, "
            f"and is {quote(header.decode('latin-1'))}"
        )
    return int(header)


def _parameters(tensor: Input | Output) -> TensorParameters:
    parameters = tensor.get("parameters") or {}
    if "shared_memory_region" in parameters:
        raise lacking("shared memory (shared_memory_region)")
    return parameters


def _read_inputs(
    inputs: list[Input], blobs: memoryview, specs: Sequence[ValueSpec]
) -> dict[str, Array]:
    feeds, used = {}, 0
    if (names := [*map(_NAME, inputs)]) != [*map(_NAME_OF_SPEC, specs)]:
        specs = specs_for(names, specs)
    for tensor, spec in zip(inputs, specs, strict=True):
        label = f"input {spec.name!r}"
        if spec.name in feeds:
            raise BadInputError(f"{label} is given twice")
        if spec.kind != "tensor":
            raise BadInputError(f"{label} is a {spec.kind}, which only /models can carry")
        if (dtype := DTYPES.get(tensor["datatype"])) is None:
            raise BadInputError(
                f"{label} has the datatype {quote(tensor['datatype'])}, "
                f"which is none of {quote_all(DTYPES)}"
            )
        size = _parameters(tensor).get("binary_data_size")
        if ("data" in tensor) == (size is not None):
            raise BadInputError(f"{label} must have either 'data' or 'binary_data_size'")
        if size is None:
            array = tensors.shaped(read_lists(tensor["data"], dtype, label), tensor["shape"], label)
        else:
            array = tensors.from_bytes(blobs[used : used + size], dtype, tensor["shape"], label)
            used += size
        feeds[spec.name] = cast(array, spec.dtype, label)
    if used != len(blobs):
        raise UnreadableError(
            f"the inputs declare {used} bytes of binary data, and the body has {len(blobs)}"
        )
    return feeds


def _read_outputs(outputs: list[Output], binary: bool, specs: Sequence[ValueSpec]) -> list[_Wanted]:
    chosen = select_outputs([output["name"] for output in outputs], specs)
    if len(chosen) < len(outputs):
        raise BadInputError("an output is asked for twice")
    wanted = []
    for output, spec in zip(outputs, chosen, strict=True):
        parameters = _parameters(output)
        classes = parameters.get("classification", 0)
        if classes and family(spec.dtype) not in ("floats", "integers"):
            raise BadInputError(
                f"classification ranks numbers, and output {spec.name!r} is {spec.dtype_name}"
            )
        wanted.append(_Wanted(spec.name, parameters.get("binary_data", binary), classes))
    return wanted


def _presented(value: Any, wanted: _Wanted, interface: Interface) -> Array:
    if not isinstance(value, np.ndarray) or value.dtype not in DATATYPES:
        raise BadInputError(
            f"the protocol has no datatype for output {wanted.name!r}; "
            "ask for other outputs, or use /models"
        )
    array = interface.to_client(wanted.name, value) if interface.reshapes else value
    if not wanted.classes:
        return array
    labels = interface.labels[wanted.name]
    return tensors.classify(array, wanted.classes, labels, batched=interface.max_batch_size > 0)
