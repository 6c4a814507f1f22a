"""The few things that the store asks of a file system. Keys are relative paths."""

import errno
import fcntl
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

CLAIMS = "claims"
DRAFTS = "drafts"
LOCK = "lock"
RESERVE = "reserve"

# Separate files, since a disk can run out of inodes as well as of blocks.
_RESERVE_FILES, _RESERVE_FILE_BYTES = 16, 16 << 10


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root

    def __str__(self) -> str:
        return str(self.root)

    def exists(self, key: str) -> bool:
        # Asked on every request, where building a Path would cost more than the system call.
        return os.access(f"{self.root}/{key}", os.F_OK)

    def read(self, key: str) -> bytes:
        return (self.root / key).read_bytes()

    def names(self, key: str) -> list[str]:
        """What lies directly under `key`, apart from the dot files that file managers leave."""
        try:
            return [path.name for path in (self.root / key).iterdir() if path.name[0] != "."]
        except (FileNotFoundError, NotADirectoryError):
            return []

    def create(self, key: str, content: bytes, mode: int = 0o666) -> bool:
        """Write `key` whole and durably, or return False if someone else wrote it first."""
        target = self.root / key
        draft = self.root / DRAFTS / f"{secrets.token_hex(16)}.draft"
        draft.parent.mkdir(parents=True, exist_ok=True)
        with self._locked(fcntl.LOCK_SH):
            try:
                with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
                target.parent.mkdir(parents=True, exist_ok=True)
                # Unlike a rename, a link fails where the name is taken.
                target.hardlink_to(draft)
            except FileExistsError:
                if not target.exists():
                    raise
                return False
            finally:
                draft.unlink(missing_ok=True)
        self.sync(key)
        return True

    def sync(self, key: str) -> None:
        """Make the name `key` durable, by syncing each folder on the way to it."""
        for parent in Path(key).parents:
            descriptor = os.open(self.root / parent, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def remove_folder(self, key: str) -> None:
        # Another process may be removing it too, and what stays is swept later.
        shutil.rmtree(self.root / key, ignore_errors=True)

    def remove_unfinished(self, key: str) -> None:
        """Remove what killed calls of `create` left: drafts, and empty folders under `key`.

        It waits for a better time if any process is in that call now.
        """
        with suppress(BlockingIOError), self._locked(fcntl.LOCK_EX | fcntl.LOCK_NB):
            for draft in (self.root / DRAFTS).glob("*.draft"):
                draft.unlink()
            for name in self.names(key):
                with suppress(OSError):
                    (self.root / key / name).rmdir()

    @contextmanager
    def _locked(self, how: int) -> Iterator[None]:
        with (self.root / LOCK).open("a+b") as lock:
            fcntl.flock(lock, how)
            yield

    # Claims are locked files, so the kernel ends those of a process that dies.

    @contextmanager
    def claim(self, name: str, how: int = fcntl.LOCK_SH) -> Iterator[None]:
        path = self.root / CLAIMS / name
        path.parent.mkdir(parents=True, exist_ok=True)
        while True:
            with path.open("a+b") as file:
                fcntl.flock(file, how)
                if not _is_at(path, file):  # the last holder removed it as it left
                    continue
                try:
                    yield
                finally:
                    with suppress(BlockingIOError):
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        if _is_at(path, file):
                            path.unlink()
                return

    def live_claims(self) -> set[str]:
        """The names that some process holds. Those of the dead are removed."""
        live = set()
        for name in self.names(CLAIMS):
            try:
                with self.claim(name, fcntl.LOCK_EX | fcntl.LOCK_NB):
                    pass
            except BlockingIOError:
                live.add(name)
        return live

    # The reserve is room for the records that deleting must write on a full disk.

    def fill_reserve(self) -> None:
        (self.root / RESERVE).mkdir(parents=True, exist_ok=True)
        for number in range(_RESERVE_FILES):
            with (self.root / RESERVE / str(number)).open("ab") as file:
                # Random, because a file system may store zeros in no room at all.
                file.write(os.urandom(max(_RESERVE_FILE_BYTES - file.tell(), 0)))

    def spend_reserve(self) -> bool:
        """Free a little room. False if there is none left to free."""
        for name in self.names(RESERVE):
            (self.root / RESERVE / name).unlink(missing_ok=True)
            return True
        return False


def _is_at(path: Path, file: BinaryIO) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(file.fileno()))
    except FileNotFoundError:
        return False
