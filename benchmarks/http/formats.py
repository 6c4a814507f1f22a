"""The wire formats as a client sees them, written without the service's codecs to check those."""

import io
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from benchmarks.tensors import Array, Feed, storable


@dataclass(frozen=True)
class WireFormat:
    media_type: str
    encode: Callable[[Feed], bytes]
    decode: Callable[[bytes], Feed | Array]
    can_hold: Callable[[Feed], bool] = lambda feed: True


def _encode_json(feed: Feed) -> bytes:
    tensors = {name: {"shape": x.shape, "data": x.tolist()} for name, x in feed.items()}
    return json.dumps({"inputs": tensors}).encode()


def _decode_json(body: bytes) -> Feed:
    outputs = {}
    for name, tensor in json.loads(body)["outputs"].items():
        dtype = object if tensor["dtype"] == "string" else tensor["dtype"]
        outputs[name] = np.array(tensor["data"], dtype).reshape(tensor["shape"])
    return outputs


def _encode_npy(feed: Feed) -> bytes:
    (array,) = storable(feed).values()
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def _encode_npz(feed: Feed) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **storable(feed))
    return buffer.getvalue()


FORMATS = {
    "JSON": WireFormat("application/json", _encode_json, _decode_json),
    "npy": WireFormat(
        "application/x-npy",
        _encode_npy,
        lambda body: np.load(io.BytesIO(body)),
        can_hold=lambda feed: len(feed) == 1,
    ),
    "npz": WireFormat(
        "application/x-npz", _encode_npz, lambda body: dict(np.load(io.BytesIO(body)))
    ),
    "safetensors": WireFormat(
        "application/x-safetensors",
        safetensors.numpy.save,
        safetensors.numpy.load,
        can_hold=lambda feed: all(x.dtype != object for x in feed.values()),
    ),
}


def read_reply(media_type: str, body: bytes, outputs: Sequence[str]) -> list[Array]:
    """The named outputs. A reply is not in its request's format where that cannot hold it."""
    (wire,) = (wire for wire in FORMATS.values() if media_type.startswith(wire.media_type))
    decoded = wire.decode(body)
    return [decoded[name] for name in outputs] if isinstance(decoded, dict) else [decoded]
