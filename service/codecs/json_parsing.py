"""Parses JSON, keeping large blocks of numbers out of Python objects where it can.

simdjson reads such a block straight into a buffer. Whatever it cannot read, or might misread, goes
to the general parser, so the two never differ in result.
"""

import codecs
import math
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from pydantic_core import from_json

from service.codecs.arrays import MAX_RANK, MAX_VALUES, Array, check_count
from service.codecs.json_slicing import (
    SLICE_BYTES,
    long_arrays,
    outline_of,
    punctuation,
    read_slices,
)

try:
    import simdjson
except ImportError:  # It has no wheels for the newest Python.
    HAS_SIMDJSON = False
else:
    HAS_SIMDJSON = True

# Below these, Python objects cost less than the checks that avoiding them takes.
_MIN_BODY_BYTES = 2048
_MIN_BLOCK_SIZE = 2 * MAX_RANK
_MIN_SLICED_BYTES = 4 << 20  # which take a few milliseconds


@dataclass(frozen=True)
class Block:
    """Rectangular nested lists of numbers, as int64 if all are integers and else as float64."""

    array: Array
    as_lists: Callable[[], list[Any]]


class _MalformedError(ValueError):
    """No parser could read the body, so none need hold the GIL to find that out."""


def parse(body: bytes) -> Any:
    """The document, with some of its arrays as `Block`s. Raises ValueError if it is not JSON."""
    body = body.removeprefix(codecs.BOM_UTF8)
    if len(body) < _MIN_BODY_BYTES:
        return from_json(body)
    if len(body) > MAX_VALUES:
        check_count(_count_values(body), "the JSON", "; send it in a binary format")
    if HAS_SIMDJSON and len(body) >= _MIN_SLICED_BYTES:
        try:
            return _parse_in_slices(body)
        except _MalformedError:
            raise
        except (ValueError, RuntimeError, TypeError):
            pass
    return _parse_whole(body)


def _count_values(body: bytes) -> int:
    starts = range(0, len(body), SLICE_BYTES)
    return sum(body.count(mark, at, at + SLICE_BYTES) for at in starts for mark in b",[{")


def _parse_in_slices(body: bytes) -> Any:
    """Each long array is read apart, and a string that no client can guess holds its place."""
    start, end_of_text = body[:SLICE_BYTES].lstrip(), body[-SLICE_BYTES:].rstrip()
    if start.startswith(b"{") and end_of_text and not end_of_text.endswith(b"}"):
        raise _MalformedError("it does not end with '}', and may have been cut short")
    parser, blocks, rest, end = simdjson.Parser(), {}, [], 0
    for place in long_arrays(body):
        array = read_slices(body, place, partial(_read_slice, parser))
        blocks[token := secrets.token_hex()] = Block(array, partial(_lists_at, body, place))
        rest += [body[end : place.start], b'"%b"' % token.encode()]
        end = place.stop
    try:
        document = _parse_whole(b"".join([*rest, body[end:]]))
    except ValueError as error:
        raise (_malformed(error) if blocks else _MalformedError(error)) from None
    _put_back(document, blocks)
    if blocks:
        raise ValueError("a long array is not where a tensor can be")
    return document


def _read_slice(parser: "simdjson.Parser", text: bytes) -> Array:
    try:
        return _flat_numbers(parser.parse(text))
    except (ValueError, RuntimeError):
        try:
            from_json(text)  # which also takes NaN, and integers of any length
        except ValueError as error:
            raise _malformed(error) from None
        raise


def _malformed(error: ValueError) -> _MalformedError:
    """Without the line and column, which are those in a part of the body."""
    return _MalformedError(str(error).partition(" at line ")[0])


def _lists_at(body: bytes, place: slice) -> Any:
    return from_json(body[place])


def _put_back(node: Any, blocks: dict[str, Block]) -> None:
    """In the places where `_unpack` would have made a block."""
    if isinstance(node, dict):
        for key, value in node.items():
            if isinstance(value, str) and value in blocks:
                node[key] = blocks.pop(value)
            else:
                _put_back(value, blocks)
    elif isinstance(node, list) and node and isinstance(node[0], dict) and "datatype" in node[0]:
        for item in node:
            _put_back(item, blocks)


def _parse_whole(body: bytes) -> Any:
    if HAS_SIMDJSON:
        try:
            document, outline = _unpack(simdjson.Parser().parse(body))
        except (ValueError, RuntimeError, KeyError):
            pass  # a bare NaN, an integer past 64 bits, or an error that the other words better
        else:
            # simdjson flattens ragged lists silently. They show in the brackets and commas.
            if outline == punctuation(body):
                return document
    return from_json(body)


def _unpack(node: Any) -> tuple[Any, bytes]:
    """The node's value, and the punctuation that its text has if every block is rectangular."""
    if isinstance(node, simdjson.Object):
        members = {key: _unpack(node[key]) for key in _few_keys(node)}
        outlines = (punctuation(key.encode()) + inner for key, (_, inner) in members.items())
        return {key: value for key, (value, _) in members.items()}, b",".join(outlines)
    if isinstance(node, simdjson.Array):
        if _holds_tensors(node):
            items, inner_outlines = zip(*map(_unpack, node), strict=True)
            return list(items), b"[" + b",".join(inner_outlines) + b"]"
        array = _read_numbers(node)
        if array is None:
            return node.as_list(), punctuation(node.mini)
        return Block(array, node.as_list), outline_of(array.shape)
    return node, punctuation(node.encode()) if isinstance(node, str) else b""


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


def _flat_numbers(node: Any) -> Array:
    """Raises TypeError if the lists hold anything else."""
    if not isinstance(node, simdjson.Array):
        raise TypeError("not an array")
    try:
        return np.frombuffer(node.as_buffer(of_type="i"), np.int64)
    except (TypeError, ValueError):
        return np.frombuffer(node.as_buffer(of_type="d"), np.float64)


def _read_numbers(node: "simdjson.Array") -> Array | None:
    """The numbers under `node`, in the shape that its first elements promise."""
    try:
        flat = _flat_numbers(node)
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
