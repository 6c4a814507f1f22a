"""The cache's folder. Whatever goes wrong in it costs a compilation, and never fails a load."""

import logging
import os
import re
import stat
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from platformdirs import user_cache_path

from engine.cache import entry

logger = logging.getLogger("inferd")

OFF = "off"
MAX_BYTES = 8 * 2**30
MAX_FILES = 8192

_SUFFIX = ".inferd-plan"  # nothing else in the folder is ours to delete


class CacheSection(NamedTuple):
    """In place of a `cache_dir`: entries that are kept apart under a name, and forgotten by it."""

    folder: str | os.PathLike[str] | None
    name: str
    """Up to 64 letters and digits."""
    may_compile: bool = True
    """If not, a model that is not there is left unparsed, and raises NotCachedError."""


CacheDir = str | os.PathLike[str] | CacheSection | None


class Folder:
    def __init__(self, path: Path, shared: entry.Shared, prefix: str = "") -> None:
        self._path, self._shared, self._prefix = path, shared, prefix

    @classmethod
    def chosen(cls, path: CacheDir, shared: entry.Shared) -> Self | None:
        prefix = ""
        if isinstance(path, CacheSection):
            if not re.fullmatch("[A-Za-z0-9]{1,64}", path.name):
                raise ValueError(f"a section's name is up to 64 letters and digits: {path.name!r}")
            prefix = f"{path.name}."
            path = path.folder
        try:
            path = path or os.environ.get("INFERD_CACHE_DIR") or user_cache_path("inferd")
            return None if str(path) == OFF else cls(Path(path).expanduser(), shared, prefix)
        except RuntimeError:  # a user with no home, as in some containers
            return None

    def get(self, key: str) -> Any:
        """None for a miss."""
        try:
            _require_private(self._path.stat())
            with self._entry(key).open("rb") as file:
                _require_private(os.fstat(file.fileno()))
                with suppress(OSError):  # a read-only cache is still of use
                    os.utime(file.fileno())
                return entry.read(file, key, self._shared)
        except Exception as error:  # Unpickling can raise anything.
            logger.debug("Nothing read from the compile cache in %s: %r", self._path, error)
            return None

    def put(self, key: str, thing: object) -> bool:
        """Whether it was stored."""
        try:
            self._path.mkdir(0o700, parents=True, exist_ok=True)
            _require_private(self._path.stat())
            pieces = entry.serialize(thing, self._shared)
            self._make_room(sum(map(len, pieces)))
            self._write(key, pieces)
        except Exception as error:  # So can pickling.
            logger.warning("The compiled model was not cached in %s: %s", self._path, error)
            return False
        return True

    def delete(self, prefix: str) -> None:
        """Every entry whose key begins so, and any draft that a killed process left of one."""
        for path in self._path.glob(f"{self._prefix}{prefix}*{_SUFFIX}"):
            try:
                path.unlink(missing_ok=True)
            except OSError as error:
                logger.warning("A compiled model was not deleted from %s: %s", self._path, error)

    def _write(self, key: str, pieces: list[bytes | memoryview]) -> None:
        """By renaming, since sessions map entries. After a power cut, the checksum tells."""
        descriptor, draft = tempfile.mkstemp(_SUFFIX, f"{self._prefix}{key}-draft-", self._path)
        try:
            with os.fdopen(descriptor, "wb") as file:
                entry.write(file, key, pieces)
            Path(draft).replace(self._entry(key))
        finally:
            Path(draft).unlink(missing_ok=True)

    def _make_room(self, size: int) -> None:
        """Delete what was used least recently. The drafts of killed processes go the same way."""
        if size > MAX_BYTES:
            raise OSError(f"its {size:,} bytes are more than the cache may hold")
        found = {}
        for path in self._path.glob(f"*{_SUFFIX}"):
            with suppress(FileNotFoundError):  # another process may be making room too
                found[path] = path.stat()
        newest_first = sorted(found, key=lambda path: found[path].st_mtime_ns, reverse=True)
        for newer, path in enumerate(newest_first, start=1):
            size += found[path].st_size
            if size > MAX_BYTES or newer >= MAX_FILES:
                path.unlink(missing_ok=True)

    def _entry(self, key: str) -> Path:
        return self._path / f"{self._prefix}{key}{_SUFFIX}"


def _require_private(status: os.stat_result) -> None:
    """Entries hold code, which nobody else may have had a hand in."""
    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError("other users can write to it")
