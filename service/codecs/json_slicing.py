"""Reads a very long JSON array of numbers a slice at a time.

A parser holds the GIL until it is done, and needs several times the memory of its text. Between
slices, the event loop can answer other requests and the probes.
"""

import math
import re
from collections.abc import Callable, Iterator

import numpy as np

from service.codecs.arrays import MAX_RANK, Array

SLICE_BYTES = 256 << 10

_MOST_QUOTES = 4096
_NOT_PUNCTUATION = bytes(set(range(256)) - set(b"[],"))
_ARRAY_MEMBER = re.compile(rb"[ \t\r\n]*:[ \t\r\n]*(?=\[)")
_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"', re.DOTALL)


def punctuation(text: bytes) -> bytes:
    return text.translate(None, _NOT_PUNCTUATION)


def outline_of(shape: tuple[int, ...]) -> bytes:
    """The punctuation of rectangular lists of that shape."""
    outline = b""
    for size in reversed(shape):
        outline = b"[" + (outline + b",") * (size - 1) + outline + b"]"
    return outline


def long_arrays(body: bytes) -> Iterator[slice]:
    """Where a member's value is an array, longer than a slice, with no string or object in it."""
    quote = body.find(b'"')
    for _ in range(_MOST_QUOTES):
        if quote < 0 or not (key := _STRING.match(body, quote, quote + SLICE_BYTES)):
            return
        quote = body.find(b'"', key.end())
        if member := _ARRAY_MEMBER.match(body, key.end()):
            start, limit = member.end(), len(body) if quote < 0 else quote
            brace = body.find(b"}", start, limit)
            end = body.rfind(b"]", start, limit if brace < 0 else brace) + 1
            if end - start > SLICE_BYTES and body.find(b"{", start, end) < 0:
                yield slice(start, end)


def read_slices(body: bytes, place: slice, read: Callable[[bytes], Array]) -> Array:
    """`read` gives the numbers in nested lists, flat. Raises ValueError unless all is regular."""
    parts, outlines, depth, start = [], [], 0, place.start
    while start < place.stop:
        end = body.find(b",", start + SLICE_BYTES, place.stop)
        text = body[start : place.stop if end < 0 else end]
        outlines.append(outline := punctuation(text))
        # With the brackets that are open at its two ends, a slice is a document.
        opening, depth = b"[" * depth, depth + outline.count(b"[") - outline.count(b"]")
        parts.append(read(b"".join([opening, text, b"]" * depth])))
        start += len(text) + 1
    shape = _shape_of(outline := b",".join(outlines))
    if math.prod(shape) != sum(map(len, parts)) or outline != outline_of(shape):
        raise ValueError("the lists are ragged")
    return np.concatenate(parts).reshape(shape)


def _shape_of(outline: bytes) -> tuple[int, ...]:
    """As its first list at each depth promises."""
    start = outline[:MAX_RANK]
    shape: tuple[int, ...] = ()
    for depth in range(1, len(start) - len(start.lstrip(b"[")) + 1):
        numbers = outline.count(b",", 0, outline.index(b"]" * depth)) + 1
        shape = (numbers // math.prod(shape), *shape)
    return shape
