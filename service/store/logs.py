"""One ordered log of records for each id, which any number of processes may share.

A change reads the log, decides, and creates the next record exclusively. Whoever loses that race
reads and decides again.
"""

import hashlib
from collections.abc import Callable
from functools import lru_cache
from itertools import count, takewhile
from typing import Protocol

from service.errors import StoreError
from service.store.history import History
from service.store.records import Record, decode, encode

LOGS = "logs"

Decision = Callable[[History], Record | None]


class Medium(Protocol):
    """What a folder and a bucket have in common. Keys are relative paths."""

    def exists(self, key: str) -> bool: ...

    def read(self, key: str) -> bytes:
        """Raises FileNotFoundError if there is none."""

    def names(self, key: str) -> list[str]: ...

    def create(self, key: str, content: bytes) -> bool:
        """Write `key` whole and durably, or return False if someone else wrote it first."""

    def remove_folder(self, key: str) -> None: ...


class Logs:
    def __init__(self, medium: Medium) -> None:
        self._medium = medium
        self._histories: dict[str, History] = {}  # by the name of the log's folder

    def names(self) -> list[str]:
        return self._medium.names(LOGS)

    def unchanged(self, log: str) -> History | None:
        known = self._histories.get(log)
        if known is None or self._medium.exists(_record_key(log, known.length + 1)):
            return None
        return known

    def read(self, log: str, model_id: str = "") -> History:
        known = self._histories.get(log) or History(model_id)
        if not (keys := self._keys_after(log, known.length)):
            return known
        try:
            history = known.after(map(self._read_record, keys))
        except KeyError:
            raise StoreError(f"the records in {LOGS}/{log} contradict each other") from None
        self._histories[log] = history
        return history

    def _keys_after(self, log: str, length: int) -> list[str]:
        if length:  # so that keeping up costs the same, however long the log has grown
            following = (_record_key(log, place) for place in count(length + 1))
            return list(takewhile(self._medium.exists, following))
        stems = (name.removesuffix(".json") for name in self._medium.names(f"{LOGS}/{log}"))
        last = max((int(stem) for stem in stems if len(stem) == 10 and stem.isdecimal()), default=0)
        return [_record_key(log, place) for place in range(1, last + 1)]

    def _read_record(self, key: str) -> Record:
        try:
            return decode(self._medium.read(key))
        except (OSError, ValueError) as error:
            raise StoreError(f"the store's record {key} is missing or damaged") from error

    def append(self, model_id: str, decide: Decision) -> History:
        log = log_name(model_id)
        while True:
            history = self.read(log, model_id)
            record = decide(history)
            if record is None:
                return history
            if self._medium.create(_record_key(log, history.length + 1), encode(record)):
                self._histories[log] = history = history.after([record])
                return history


@lru_cache(maxsize=1024)
def log_name(model_id: str) -> str:
    return hashlib.sha256(model_id.encode()).hexdigest()


def _record_key(log: str, place: int) -> str:
    return f"{LOGS}/{log}/{place:010}.json"
