"""The wire formats as a client sees them, written without the service's codecs to check those."""

import io
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from benchmarks.tensors import Array, Feed, storable

_HEADER_LENGTH = "Inference-Header-Content-Length"
DATATYPES = {"float32": "FP32", "float64": "FP64", "int32": "INT32", "int64": "INT64"}
_DTYPES = {datatype: dtype for dtype, datatype in DATATYPES.items()}


class Message(NamedTuple):
    headers: Mapping[str, str]
    body: bytes


@dataclass(frozen=True)
class WireFormat:
    route: str
    binary: bool
    encode: Callable[[Feed], Message]
    can_hold: Callable[[Feed], bool] = lambda feed: True

    def path(self, model: str) -> str:
        return f"{self.route}/{model}/infer"

    def decode(self, reply: Message, outputs: Sequence[str]) -> Feed:
        """A reply is not in its request's format where that cannot hold it."""
        if self.route == V2:
            return _decode_v2(reply)
        match reply.headers["Content-Type"]:
            case "application/x-npy":
                return {outputs[0]: np.load(io.BytesIO(reply.body))}
            case "application/x-npz":
                return dict(np.load(io.BytesIO(reply.body)))
            case "application/x-safetensors":
                return safetensors.numpy.load(reply.body)
            case _:
                return _decode_json(reply.body)


def _typed(media_type: str, body: bytes) -> Message:
    return Message({"Content-Type": f"application/{media_type}"}, body)


def _encode_json(feed: Feed) -> Message:
    tensors = {name: {"shape": x.shape, "data": x.tolist()} for name, x in feed.items()}
    return _typed("json", json.dumps({"inputs": tensors}).encode())


def _decode_json(body: bytes) -> Feed:
    outputs = {}
    for name, tensor in json.loads(body)["outputs"].items():
        dtype = object if tensor["dtype"] == "string" else tensor["dtype"]
        outputs[name] = np.array(tensor["data"], dtype).reshape(tensor["shape"])
    return outputs


def _encode_npy(feed: Feed) -> Message:
    (array,) = storable(feed).values()
    np.save(buffer := io.BytesIO(), array, allow_pickle=False)
    return _typed("x-npy", buffer.getvalue())


def _encode_npz(feed: Feed) -> Message:
    np.savez(buffer := io.BytesIO(), allow_pickle=False, **storable(feed))
    return _typed("x-npz", buffer.getvalue())


def _encode_safetensors(feed: Feed) -> Message:
    return _typed("x-safetensors", safetensors.numpy.save(feed))


def _described(name: str, array: Array, **content: Any) -> dict[str, Any]:
    return {"name": name, "shape": array.shape, "datatype": DATATYPES[array.dtype.name], **content}


def _encode_v2_json(feed: Feed) -> Message:
    inputs = [_described(name, x, data=x.ravel().tolist()) for name, x in feed.items()]
    return _typed("json", json.dumps({"inputs": inputs}).encode())


def _encode_v2_binary(feed: Feed) -> Message:
    inputs = [
        _described(name, x, parameters={"binary_data_size": x.nbytes}) for name, x in feed.items()
    ]
    header = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    body = b"".join([header, *(x.tobytes() for x in feed.values())])
    return Message({_HEADER_LENGTH: str(len(header))}, body)


def _decode_v2(reply: Message) -> Feed:
    stream = io.BytesIO(reply.body)
    outputs = {}
    for tensor in json.loads(stream.read(int(reply.headers.get(_HEADER_LENGTH, -1))))["outputs"]:
        dtype = _DTYPES[tensor["datatype"]]
        if "data" in tensor:
            flat = np.array(tensor["data"], dtype)
        else:
            flat = np.frombuffer(stream.read(tensor["parameters"]["binary_data_size"]), dtype)
        outputs[tensor["name"]] = flat.reshape(tensor["shape"])
    return outputs


def _encode_text(feed: Feed) -> Message:
    return _typed("json", json.dumps({"text": feed["text"].item()}).encode())


def _encode_jpeg(feed: Feed) -> Message:
    return Message({"Content-Type": "image/jpeg"}, feed["jpeg"].tobytes())


def _is_numeric(feed: Feed) -> bool:
    return all(x.dtype.name in DATATYPES for x in feed.values())


OWN, V2 = "/models", "/v2/models"
FORMATS = {
    "json": WireFormat(OWN, False, _encode_json),
    "npy": WireFormat(OWN, True, _encode_npy, can_hold=lambda feed: len(feed) == 1),
    "npz": WireFormat(OWN, True, _encode_npz),
    "safetensors": WireFormat(OWN, True, _encode_safetensors, can_hold=_is_numeric),
    "v2-json": WireFormat(V2, False, _encode_v2_json, can_hold=_is_numeric),
    "v2-binary": WireFormat(V2, True, _encode_v2_binary, can_hold=_is_numeric),
}
TENSOR_FORMATS = list(FORMATS)
FORMATS["text"] = WireFormat(OWN, False, _encode_text)
FORMATS["jpeg"] = WireFormat(OWN, True, _encode_jpeg)
