"""An upload in flight: a folder of files that counts only once a record names it."""

import hashlib
import os
import secrets
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pydantic import JsonValue

from service.errors import BadRequestError, TooLargeError, quote
from service.store.folder import Folder
from service.store.records import UPLOADS, Blob, Content

MAX_FILES = 10_000


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class BlobWriter:
    """Hashes a file as it is written."""

    def __init__(self, path: Path) -> None:
        self._key = path.name
        self._file = path.open("xb")
        self._hash = hashlib.sha256()
        self._size = 0

    def write(self, data: bytes, /) -> None:
        self._file.write(data)
        self._hash.update(data)
        self._size += len(data)

    def finish(self) -> Blob:
        if not self._file.closed:
            self._file.flush()
            os.fsync(self._file.fileno())
            self._file.close()
        return Blob(key=self._key, size=self._size, sha256=self._hash.hexdigest())

    def abandon(self) -> None:
        with suppress(OSError):  # closing flushes, which fails again on a full disk
            self._file.close()


class Upload:
    """Takes files one after another. Closing it removes them, unless the store has set `kept`."""

    def __init__(self, folder: Folder) -> None:
        self.kept = False
        self.sent_at: float | None = None  # when its files began to leave for a bucket
        self._closed = False
        self._deciding = threading.Lock()
        self._folder = folder
        self._token = secrets.token_hex(16)
        self._key = f"{UPLOADS}/{self._token}"
        self._writers: dict[str | None, BlobWriter] = {}  # the model itself has no name
        with ExitStack() as stack:
            stack.enter_context(folder.claim(self._token))
            (folder.root / self._key).mkdir(parents=True)
            self._claim = stack.pop_all()

    def open_model(self) -> BlobWriter:
        if None in self._writers:
            raise BadRequestError("an upload holds one 'model'; send its other files as 'files'")
        return self._open(None)

    def open_file(self, name: str) -> BlobWriter:
        if name in self._writers:
            raise BadRequestError(f"the upload holds two files named {quote(name)}")
        return self._open(name)

    def _open(self, name: str | None) -> BlobWriter:
        if len(self._writers) >= MAX_FILES:
            raise TooLargeError(f"the upload is over the limit of {MAX_FILES} files")
        if self._writers:
            next(reversed(self._writers.values())).finish()
        self._writers[name] = BlobWriter(self._folder.root / self._key / str(len(self._writers)))
        return self._writers[name]

    def seal(self, options: dict[str, JsonValue]) -> Content:
        """Make the files durable, and describe them."""
        if None not in self._writers:
            raise BadRequestError("the upload has no part named 'model'")
        model = self._writers[None].finish()
        files = {name: each.finish() for name, each in self._writers.items() if name is not None}
        self._folder.sync(f"{self._key}/{model.key}")
        return Content(upload=self._token, model=model, files=files, options=options)

    @contextmanager
    def held_open(self) -> Iterator[None]:
        """Delay `close`, which a cancelled request calls while a thread still writes the record."""
        with self._deciding:
            if self._closed:
                raise ValueError("the upload is closed")
            yield

    def close(self) -> None:
        with self._deciding, self._claim:
            self._closed = True
            for writer in self._writers.values():
                writer.abandon()
            if not self.kept:
                self._folder.remove_folder(self._key)
