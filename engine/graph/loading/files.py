"""A model's files. We work from private copies, since their owner may overwrite them at will."""

import io
import mmap
import os
import shutil
import stat
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PureWindowsPath
from typing import NamedTuple, TypeAlias

from engine.errors import ModelError

Bytes: TypeAlias = bytes | bytearray | memoryview
PathOrBytes: TypeAlias = str | os.PathLike[str] | Bytes

SMALLEST_MAPPED = 2**20
"""Fewer bytes than this are not worth a file descriptor, and stay in memory."""


class ExternalData:
    """The files that hold a model's weights: these by name, or those under a folder."""

    def __init__(self, model: PathOrBytes, files: Mapping[str, Path] | None) -> None:
        self._place: dict[str, Path] | Path = dict(files or {})
        if files is None and not isinstance(model, Bytes):
            self._place = Path(model).parent
        self.copies: dict[str, Bytes] = {}
        """By the `location` that tensors give."""

    def read(self, locations: Collection[str]) -> Mapping[str, Bytes]:
        """The files as they were at the first call."""
        if not self.copies:
            self.copies = {name: private_copy(path) for name, path in self.find(locations).items()}
        return self.copies

    def find(self, locations: Collection[str]) -> dict[str, Path]:
        is_beside = isinstance(self._place, Path)
        paths = {location: self._locate(location) for location in sorted(locations)}
        found = {location: path for location, path in paths.items() if path and path.is_file()}
        if missing := [location for location in paths if location not in found]:
            raise ModelError(
                f"missing external data: the model needs {', '.join(map(repr, missing))} "
                f"to be {'put beside it' if is_beside else 'supplied with it'}"
            )
        if not is_beside and len(set(found.values())) < len(set(map(Path, found))):
            raise ModelError(f"external data files must differ in name, but are {sorted(found)}")
        return found

    def _locate(self, location: str) -> Path | None:
        path = PureWindowsPath(location)  # It knows both separators, and drives.
        if not path.name:
            raise ModelError(f"the external data location {location!r} names no file")
        if not isinstance(self._place, Path):
            return Path(self._place[path.name]) if path.name in self._place else None
        # Links are followed: the folder is the caller's own, and download caches are made of them.
        if path.anchor or ".." in path.parts:
            raise ModelError(
                f"the external data location {location!r} is outside the model's folder"
            )
        return self._place.joinpath(*path.parts)


class Source(NamedTuple):
    """The arguments of `load`, which gives the same model from them every time."""

    data: Bytes
    external: ExternalData

    @property
    def contents(self) -> list[Bytes]:
        """Of the model, and once that has been loaded, of its external data."""
        return [self.data, *self.external.copies.values()]

    @property
    def size(self) -> int:
        return sum(map(len, self.contents))

    @property
    def resident_size(self) -> int:
        return sum(len(content) for content in self.contents if isinstance(content, bytes))

    def page_out(self) -> None:
        for content in self.contents:
            page_out(content)


def read(model: PathOrBytes, files: Mapping[str, Path] | None = None) -> Source:
    """A model's bytes and the place of its external data, with nothing parsed yet."""
    return Source(private_copy(model), ExternalData(model, files))


@contextmanager
def opened(model: PathOrBytes) -> Iterator[io.BytesIO | io.BufferedReader]:
    if isinstance(model, Bytes):
        yield io.BytesIO(model)
        return
    try:
        with Path(model).open("rb") as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise ModelError(f"cannot read '{model}': it is not a regular file")
            yield file
    except OSError as error:
        raise ModelError(f"cannot read '{model}': {error.strerror}") from error


def private_copy(model: PathOrBytes) -> Bytes:
    """A large one lies in a nameless file if there is room, and takes memory only while read."""
    with opened(model) as file:
        if file.seek(0, os.SEEK_END) >= SMALLEST_MAPPED:
            file.seek(0)
            # mmap raises ValueError if the original was emptied meanwhile.
            with suppress(OSError, ValueError), tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(file, copy, SMALLEST_MAPPED)
                copy.flush()
                return memoryview(mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ))
        file.seek(0)
        return file.read()


def page_out(copy: Bytes) -> None:
    """Give back the memory that reading a private copy took. It can still be read."""
    if isinstance(copy, memoryview) and isinstance(copy.obj, mmap.mmap):
        copy.obj.madvise(mmap.MADV_DONTNEED)
