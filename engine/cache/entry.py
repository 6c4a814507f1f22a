"""An object as a file: a checksum, then each large buffer, then the pickle that refers to them.

Every part begins with a header that gives its length, and is aligned so that it can be mapped.
Unpickling runs code, so `read` is only for files that `write` made.
"""

import io
import mmap
import pickle
import struct
from collections.abc import Iterator, Mapping
from typing import IO, Any

import cloudpickle
import numpy as np
from xxhash import xxh3_128

from engine.graph.loading.files import SMALLEST_MAPPED, page_out
from engine.runtime.arena import ALIGNMENT, aligned, allocate, prefer_huge_pages

Shared = Mapping[str, object]
"""Objects that belong to the process. Only their names are stored."""

_CHECKED_AT_ONCE = 2**25  # bytes, which are resident meanwhile
_HEADER = struct.Struct(f"<Q{ALIGNMENT - 8}x")  # a part's length


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle also stores lambdas and generated functions."""

    def __init__(self, stream: IO[bytes], shared: Shared, parts: list[memoryview]) -> None:
        def is_inline(buffer: pickle.PickleBuffer) -> bool:
            data = buffer.raw()
            if data.readonly and len(data) < SMALLEST_MAPPED:
                return True
            parts.append(data)
            return False

        super().__init__(stream, protocol=5, buffer_callback=is_inline)
        self._names = {id(thing): name for name, thing in shared.items()}

    def persistent_id(self, thing: object) -> str | None:
        return self._names.get(id(thing))

    def reducer_override(self, thing: object) -> Any:
        if isinstance(thing, memoryview):
            return memoryview, (pickle.PickleBuffer(thing),)
        if isinstance(thing, np.dtype) and thing.isbuiltin:
            return np.dtype, (thing.type,)  # numpy's own instance, which its fast paths look for
        return super().reducer_override(thing)


class _Unpickler(pickle.Unpickler):
    def __init__(self, parts: list[Any], shared: Shared) -> None:
        super().__init__(io.BytesIO(parts[-1]), buffers=parts[:-1])
        self._shared = shared

    def persistent_load(self, name: str) -> object:
        return self._shared[name]


def serialize(thing: object, shared: Shared) -> list[bytes | memoryview]:
    """The pieces of a file, but for its checksum. Large buffers are not copied."""
    stream = io.BytesIO()
    parts: list[memoryview] = []
    _Pickler(stream, shared, parts).dump(thing)
    pieces: list[bytes | memoryview] = []
    for part in [*parts, stream.getbuffer()]:
        padding = bytes(aligned(len(part)) - len(part))
        pieces += [_HEADER.pack(len(part)), part, padding]
    return pieces


def write(file: IO[bytes], key: str, pieces: list[bytes | memoryview]) -> None:
    checksum = xxh3_128(key.encode())
    for piece in pieces:
        checksum.update(piece)
    file.writelines([checksum.digest().ljust(ALIGNMENT), *pieces])


def read(file: io.BufferedReader, key: str, shared: Shared) -> Any:
    """None if the file is damaged, or was written under another key."""
    pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    prefer_huge_pages(pages)  # weights stream faster from them
    mapped = memoryview(pages)
    checksum = xxh3_128(key.encode())
    for start in range(ALIGNMENT, len(mapped), _CHECKED_AT_ONCE):
        checksum.update(mapped[start : start + _CHECKED_AT_ONCE])
        page_out(mapped)
    if mapped[:ALIGNMENT] != checksum.digest().ljust(ALIGNMENT):
        return None
    return _Unpickler([*_parts(file, mapped)], shared).load()


def _parts(file: io.BufferedReader, mapped: memoryview) -> Iterator[Any]:
    """Large parts stay mapped, and read-only, so that all processes share one copy."""
    position = file.seek(ALIGNMENT)
    while header := file.read(_HEADER.size):
        (length,) = _HEADER.unpack(header)
        start = position + _HEADER.size
        if length < SMALLEST_MAPPED:
            file.readinto(memory := allocate(length))  # type: ignore[arg-type]
            yield memory
        else:
            yield mapped[start : start + length]
        position = file.seek(start + aligned(length))
