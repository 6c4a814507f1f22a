"""A numbered list of the ids that changed, so that one request tells a replica if any did.

It only says where to look. The logs alone say what is true.
"""

import secrets
import threading
from bisect import bisect_left
from contextlib import suppress

from pydantic import BaseModel, Field, ValidationError

from service.store.logs import Medium

CHANGES = "changes"


class _Change(BaseModel):
    id: str
    # Without it, a writer could take another's entry for its own.
    nonce: str = Field(default_factory=lambda: secrets.token_hex(8))


class Feed:
    def __init__(self, medium: Medium) -> None:
        self._medium = medium
        self._seen: int | None = None
        self._written = 0
        self._starting = threading.Lock()

    def announce(self, model_id: str) -> None:
        entry = _Change(id=model_id).model_dump_json().encode()
        while True:
            place = self._length(max(self._written, self._seen or 0)) + 1
            if self._medium.create(_key(place), entry):
                self._written = place
                return

    def start(self) -> int:
        """Pass over what came before the first call. Call it before reading what to keep up."""
        if self._seen is None:
            length = self._length(0)
            with self._starting:
                if self._seen is None:
                    self._seen = length
        return self._seen

    def poll(self) -> set[str]:
        """The ids that changed since the last call. For one thread at a time."""
        changed, seen = set(), self.start()
        with suppress(FileNotFoundError):
            while True:
                with suppress(ValidationError):
                    changed.add(_Change.model_validate_json(self._medium.read(_key(seen + 1))).id)
                seen += 1
        self._seen = seen
        return changed

    def _length(self, at_least: int) -> int:
        """Entries have no gaps, so doubling and then halving finds the last."""
        step = 1
        while self._medium.exists(_key(at_least + step)):
            at_least, step = at_least + step, 2 * step
        between = range(at_least + 1, at_least + step)
        return at_least + bisect_left(
            between, True, key=lambda place: not self._medium.exists(_key(place))
        )


def _key(place: int) -> str:
    return f"{CHANGES}/{place:010}.json"
