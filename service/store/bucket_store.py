"""A store whose home is a bucket. Its folder takes uploads in, and is a bounded copy of files."""

import fcntl
import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from weakref import WeakKeyDictionary, WeakValueDictionary

from service.errors import BadRequestError, StoreError, StoreUnavailableError
from service.store.bucket import Bucket
from service.store.feed import Feed
from service.store.history import History
from service.store.logs import Decision
from service.store.records import UPLOADS, Blob, Content, Version
from service.store.store import MARKER, Store
from service.store.upload import Upload

# A bucket has no locks. Files that no record names are litter after this long, and their writer
# gives up after half of it.
LEASE = timedelta(days=1)


@dataclass
class _File:
    """Bytes themselves cannot be referred to weakly."""

    content: bytes


class BucketStore(Store):
    feed: Feed

    def __init__(self, url: str, copy_dir: Path, copy_size: int) -> None:
        self._bucket = Bucket(url)
        self._copy_size = copy_size
        self.feed = Feed(self._bucket)
        self._in_memory: WeakValueDictionary[str, _File] = WeakValueDictionary()  # by hash
        self._files_of_users: WeakKeyDictionary[object, list[_File]] = WeakKeyDictionary()
        # A folder of its own, so that trimming can reach nothing else that `copy_dir` holds.
        root = copy_dir / hashlib.sha256(url.encode()).hexdigest()[:16]
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        super().__init__(root, self._bucket)

    def check_conditional_writes(self) -> None:
        if self._bucket.write_if_absent(MARKER, self._bucket.read(MARKER)):
            raise StoreError(
                f"the server of {self} ignores conditional writes (If-None-Match), so replicas "
                "would overwrite each other's versions; use one that honours them"
            )

    def generated_key(self) -> tuple[str, bool]:
        raise BadRequestError(
            "a server that stores in a bucket and listens beyond loopback must be given a key; "
            "start it with --api-key or --api-key-file, or with --no-auth"
        )

    def read_file(self, version: Version, name: str) -> bytes:
        file = self._in_memory.get(version.content.files[name].sha256)
        return file.content if file else super().read_file(version, name)

    def keep_in_memory(self, content: Content, name: str, user: object) -> None:
        blob = content.files[name]
        file = self._in_memory.setdefault(blob.sha256, _File(self.path(content, blob).read_bytes()))
        self._files_of_users.setdefault(user, []).append(file)

    # The local copy

    @contextmanager
    def _at_hand(self, content: Content, blobs: list[Blob]) -> Iterator[bool]:
        with self._folder.claim(content.upload):
            absent = [blob for blob in blobs if not self._is_intact(content, blob)]
            if absent:
                self._trim(room=sum(blob.size for blob in absent))
            intact = all(self._fetch(content, blob) for blob in absent)
            with suppress(FileNotFoundError):
                os.utime(self._folder.root / content.folder)
            yield intact

    def _fetch(self, content: Content, blob: Blob) -> bool:
        with self._folder.claim(f"{content.upload}-fetch", fcntl.LOCK_EX):
            if self._is_intact(content, blob):  # another worker was first
                return True
            path = self.path(content, blob)
            path.unlink(missing_ok=True)
            path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                self._bucket.fetch(f"{content.folder}/{blob.key}", path)
            return self._is_intact(content, blob)

    def _trim(self, room: int = 0) -> None:
        """Drop the least recently used copies that nobody is reading or writing."""
        copies = []
        for token in self._folder.names(UPLOADS):
            with suppress(FileNotFoundError):  # another worker trims too
                folder = self._folder.root / UPLOADS / token
                size = sum(path.stat().st_size for path in folder.iterdir())
                copies.append((folder.stat().st_mtime, size, token))
        excess = sum(size for _, size, _ in copies) + room - self._copy_size
        for _, size, token in sorted(copies):
            if excess <= 0:
                return
            alone = self._folder.claim(token, fcntl.LOCK_EX | fcntl.LOCK_NB)
            with suppress(BlockingIOError), alone:
                self._folder.remove_folder(f"{UPLOADS}/{token}")
                excess -= size

    # Changes

    def begin_upload(self) -> Upload:
        self._bucket.read(MARKER)  # if it is down, say so before the body is sent
        return Upload(self._folder)

    def _bring_home(self, upload: Upload, content: Content) -> None:
        if upload.sent_at is None:
            upload.sent_at = time.time()
            for blob in content.blobs:
                self._bucket.send(self.path(content, blob), f"{content.folder}/{blob.key}")
            self._trim()
        if time.time() - upload.sent_at > LEASE.total_seconds() / 2:
            raise StoreUnavailableError("the upload took too long to reach the store's bucket")

    def _append(self, model_id: str, decide: Decision) -> History:
        history = super()._append(model_id, decide)
        # Even if nothing was written: this may be the retry of a change that was not announced.
        self.feed.announce(model_id)
        return history

    def _remove_files(self, content: Content) -> None:
        self._bucket.remove_folder(content.folder)
        super()._remove_files(content)

    def sweep(self) -> None:
        idle = self._bucket.idle_folders(UPLOADS, LEASE)
        for token in idle - self._named_uploads():
            self._bucket.remove_folder(f"{UPLOADS}/{token}")
        super().sweep()
        self._trim()
