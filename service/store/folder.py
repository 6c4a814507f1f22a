"""The few things that the store asks of a file system. Keys are relative paths."""

import fcntl
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

DRAFTS = "drafts"
LOCK = "lock"


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root

    def exists(self, key: str) -> bool:
        # Asked on every request, where building a Path would cost more than the system call.
        return os.access(f"{self.root}/{key}", os.F_OK)

    def read(self, key: str) -> bytes:
        return (self.root / key).read_bytes()

    def names(self, key: str) -> list[str]:
        """What lies directly under `key`, apart from the dot files that file managers leave."""
        try:
            return [path.name for path in (self.root / key).iterdir() if path.name[0] != "."]
        except FileNotFoundError:
            return []

    def create(self, key: str, content: bytes, mode: int = 0o666) -> bool:
        """Write `key` whole and durably, or return False if someone else wrote it first."""
        target = self.root / key
        draft = self.root / DRAFTS / f"{secrets.token_hex(16)}.draft"
        with self.writing():
            draft.parent.mkdir(exist_ok=True)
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

    def remove_drafts(self) -> None:
        for draft in (self.root / DRAFTS).glob("*.draft"):
            draft.unlink()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keep sweeps away. The kernel ends the claim if this process dies."""
        with (self.root / LOCK).open("a+b") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
            yield

    @contextmanager
    def alone(self) -> Iterator[bool]:
        """Keep writers away, and say True, unless some process is writing now."""
        with (self.root / LOCK).open("a+b") as lock:
            held = False
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                held = True
            yield held
