"""Parses JSON, keeping large blocks of numbers out of Python objects where it can.

simdjson reads such a block straight into a buffer. Whatever it cannot read, or might misread, goes
to the general parser, so the two never differ in result.
"""

import codecs
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic_core import from_json

from service.codecs.arrays import MAX_RANK, MAX_VALUES, Array, check_count

try:
    import simdjson
except ImportError:  # It has no wheels for the newest Python.
    HAS_SIMDJSON = False
else:
    HAS_SIMDJSON = True

# Below these, Python objects cost less than the checks that avoiding them takes.
_MIN_BODY_BYTES = 2048
_MIN_BLOCK_SIZE = 2 * MAX_RANK

_NOT_PUNCTUATION = bytes(set(range(256)) - set(b"[],"))


@dataclass(frozen=True)
class Block:
    """Rectangular nested lists of numbers, as int64 if all are integers and else as float64."""

    array: Array
    source: "simdjson.Array"

    def as_lists(self) -> list[Any]:
        return self.source.as_list()


def parse(body: bytes) -> Any:
    """The document, with some of its arrays as `Block`s. Raises ValueError if it is not JSON."""
    body = body.removeprefix(codecs.BOM_UTF8)
    if len(body) > MAX_VALUES:
        check_count(sum(map(body.count, b",[{")), "the JSON", "; send it in a binary format")
    if HAS_SIMDJSON and len(body) >= _MIN_BODY_BYTES:
        try:
            document, outline = _unpack(simdjson.Parser().parse(body))
        except (ValueError, RuntimeError, KeyError):
            pass  # a bare NaN, an integer past 64 bits, or an error that the other words better
        else:
            # simdjson flattens ragged lists silently. They show in the brackets and commas.
            if outline == _punctuation(body):
                return document
    return from_json(body)


def _unpack(node: Any) -> tuple[Any, bytes]:
    """The node's value, and the punctuation that its text has if every block is rectangular."""
    if isinstance(node, simdjson.Object):
        members = {key: _unpack(node[key]) for key in _few_keys(node)}
        outlines = (_punctuation(key.encode()) + inner for key, (_, inner) in members.items())
        return {key: value for key, (value, _) in members.items()}, b",".join(outlines)
    if isinstance(node, simdjson.Array):
        if _holds_tensors(node):
            items, inner_outlines = zip(*map(_unpack, node), strict=True)
            return list(items), b"[" + b",".join(inner_outlines) + b"]"
        array = _read_numbers(node)
        if array is None:
            return node.as_list(), _punctuation(node.mini)  # type: ignore[arg-type]  # it is bytes
        outline = b""
        for size in reversed(array.shape):
            outline = b"[" + (outline + b",") * (size - 1) + outline + b"]"
        return Block(array, node), outline
    return node, _punctuation(node.encode()) if isinstance(node, str) else b""


def _holds_tensors(node: "simdjson.Array") -> bool:
    """Whether it is the list of inputs in a request of the Open Inference Protocol."""
    first = next(iter(node), None)
    return isinstance(first, simdjson.Object) and "datatype" in first


def _few_keys(node: "simdjson.Object") -> list[str]:
    # Finding a member takes a scan of the object, so reading them all takes quadratic time.
    keys = list(node)
    if len(keys) > 512:
        raise ValueError("too many members")
    return keys


def _read_numbers(node: "simdjson.Array") -> Array | None:
    """The numbers under `node`, in the shape that its first elements promise."""
    flat: Array
    try:
        flat = np.frombuffer(node.as_buffer(of_type="i"), np.int64)
    except (TypeError, ValueError):
        try:
            flat = np.frombuffer(node.as_buffer(of_type="d"), np.float64)
        except TypeError:
            return None
    if flat.size < _MIN_BLOCK_SIZE:
        return None
    outer = []
    while len(node) and isinstance(node[0], simdjson.Array):
        outer.append(len(node))
        node = node[0]
    # The last size comes by division because simdjson stops counting elements at 2**24.
    shape = (*outer, flat.size // math.prod(outer))
    return flat.reshape(shape) if math.prod(shape) == flat.size and len(shape) <= MAX_RANK else None


def _punctuation(text: bytes) -> bytes:
    return text.translate(None, _NOT_PUNCTUATION)
