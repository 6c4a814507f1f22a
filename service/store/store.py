"""Models as ordered logs of records, which any number of processes may share.

A change reads the log, decides, and creates the next record exclusively. Whoever loses that race
reads and decides again. Methods block, and may be called from any thread.
"""

import errno
import hashlib
import logging
import secrets
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from pydantic import BaseModel, ValidationError

from service.errors import ConflictError, NotFoundError, StoreError, quote, quote_all
from service.store.folder import Folder
from service.store.history import History
from service.store.records import (
    RECORD,
    Alias,
    Blob,
    Content,
    Deletion,
    Promotion,
    Record,
    Signature,
    Version,
)
from service.store.upload import UPLOADS, Upload, hash_file

FORMAT = 1
MARKER = "format.json"
LOGS = "logs"
API_KEY = "api-key"

logger = logging.getLogger("inferd")


class _Marker(BaseModel):
    format: int


class Store:
    def __init__(self, root: Path) -> None:
        self._folder = Folder(root)
        self._histories: dict[str, History] = {}  # by the name of the log's folder
        if not self._folder.exists(MARKER):
            self._initialise()
        self._check_format()

    def _initialise(self) -> None:
        # Sweeps delete from these, so someone else's are never adopted.
        taken = [name for name in (LOGS, UPLOADS) if self._folder.exists(name)]
        if taken and not self._folder.exists(MARKER):
            raise StoreError(
                f"{self._folder.root} is not an inferd store: it holds {quote_all(taken)}, but no "
                f"{MARKER}; give --store a new or empty folder"
            )
        self._folder.root.mkdir(parents=True, exist_ok=True)
        self._folder.create(MARKER, _Marker(format=FORMAT).model_dump_json().encode())

    def _check_format(self) -> None:
        try:
            found = _Marker.model_validate_json(self._folder.read(MARKER)).format
        except ValidationError:
            raise StoreError(f"{self._folder.root / MARKER} is damaged") from None
        if found != FORMAT:
            raise StoreError(
                f"the store {self._folder.root} has format {found}, and this release reads "
                f"format {FORMAT}; upgrade inferd"
            )

    # Reading

    def history(self, model_id: str) -> History:
        """The id's state now, whichever process changed it last. An unknown id has no versions."""
        return self.unchanged_history(model_id) or self._read(_log_name(model_id), model_id)

    def unchanged_history(self, model_id: str) -> History | None:
        """The state already in memory, if it is still true. Costs one look at the file system."""
        log = _log_name(model_id)
        known = self._histories.get(log)
        if known is None or self._folder.exists(_record_key(log, known.length + 1)):
            return None
        return known

    def histories(self) -> list[History]:
        """Every id that has a version, in order. A damaged log hides only its own model."""
        found = []
        for log in self._folder.names(LOGS):
            try:
                found.append(self._read(log))
            except StoreError as error:
                logger.error("%s", error)
        return sorted((each for each in found if each.versions), key=lambda each: each.id)

    def _read(self, log: str, model_id: str = "") -> History:
        known = self._histories.get(log) or History(model_id)
        stems = (name.removesuffix(".json") for name in self._folder.names(f"{LOGS}/{log}"))
        length = max((int(stem) for stem in stems if stem.isdecimal()), default=0)
        if length <= known.length:
            return known
        places = range(known.length + 1, length + 1)
        try:
            history = known.after(self._read_record(_record_key(log, place)) for place in places)
        except KeyError:
            raise StoreError(f"the records in {LOGS}/{log} contradict each other") from None
        self._histories[log] = history
        return history

    def _read_record(self, key: str) -> Record:
        try:
            return RECORD.validate_json(self._folder.read(key))
        except (FileNotFoundError, ValidationError):
            raise StoreError(f"the store's record {key} is missing or damaged") from None

    def path(self, content: Content, blob: Blob) -> Path:
        return self._folder.root / UPLOADS / content.upload / blob.key

    def verify(self, version: Version) -> None:
        """Raise unless every file still has the bytes that were uploaded."""
        for blob in (version.content.model, *version.content.files.values()):
            try:
                intact = hash_file(self.path(version.content, blob)) == blob.sha256
            except FileNotFoundError:
                intact = False
            if not intact:
                raise _damaged(version)

    def open_model(self, model_id: str, choose: Callable[[History], Version]) -> BinaryIO:
        """If the chosen version is deleted meanwhile, `choose` picks again, or refuses."""
        version = choose(self.history(model_id))
        try:
            return self.path(version.content, version.content.model).open("rb")
        except FileNotFoundError:
            if version.version in self.history(model_id).versions:
                raise _damaged(version) from None
        return self.open_model(model_id, choose)

    # Changing

    def begin_upload(self) -> Upload:
        return Upload(self._folder)

    def add(
        self,
        model_id: str,
        upload: Upload,
        content: Content,
        signature: Signature,
        *,
        batch_obstacle: str | None = None,
        promote: bool = True,
        only_if_never_held: bool = False,
        number: int | None = None,
    ) -> History:
        """Add a version, unless the newest has this content. `upload.kept` then says which.

        A `number` that the id has never used is given to the version, whatever its content.
        """
        digest = content.digest()

        def decide(history: History) -> Record | None:
            upload.kept = False
            free_number = None if number in history.numbers_ever_held else number
            if free_number is None:
                if only_if_never_held and digest in history.digests_ever_held:
                    return None
                if (newest := history.newest) and newest.digest == digest:
                    wanted = promote and not newest.promoted
                    return Promotion(id=model_id, version=newest.version) if wanted else None
            upload.kept = True
            return Version(
                id=model_id,
                version=history.last_number + 1 if free_number is None else free_number,
                promoted=promote,
                digest=digest,
                content=content,
                signature=signature,
                batch_obstacle=batch_obstacle,
            )

        with upload.held_open():
            try:
                return self._append(model_id, decide)
            except OSError:
                # The record may have been created before the failure. Then its files must stay.
                versions = self.history(model_id).versions.values()
                upload.kept = any(each.content.upload == content.upload for each in versions)
                raise

    def set_alias(self, model_id: str, name: str, number: int) -> History:
        def decide(history: History) -> Record | None:
            history.resolve(str(number))
            moved = history.aliases.get(name) != number
            return Alias(id=model_id, name=name, version=number) if moved else None

        return self._append(model_id, decide)

    def remove_alias(self, model_id: str, name: str) -> None:
        def decide(history: History) -> Record:
            if name not in history.aliases:
                raise NotFoundError(f"model {quote(model_id)} has no alias {quote(name)}")
            return Alias(id=model_id, name=name, version=None)

        self._append(model_id, decide)

    def delete(self, model_id: str, reference: str | None = None) -> list[Version]:
        """Delete one version, or the whole model, and return what went."""
        doomed: list[Version] = []

        def decide(history: History) -> Record:
            if reference is None:
                doomed[:] = history.versions.values() or [history.shown]
                return Deletion(id=model_id, version=None)
            doomed[:] = [history.resolve(reference)]
            number = doomed[0].version
            if names := [name for name, target in history.aliases.items() if target == number]:
                raise ConflictError(
                    f"version {number} of {model_id!r} has the alias {quote_all(names)}; "
                    "move or delete that first"
                )
            return Deletion(id=model_id, version=number)

        try:
            self._append(model_id, decide)
        except OSError as error:
            if not is_disk_full(error):
                raise
            self._remove_files(doomed)  # makes room for the record
            self._append(model_id, decide)
        self._remove_files(doomed)
        return doomed

    def _remove_files(self, versions: list[Version]) -> None:
        for version in versions:
            self._folder.remove_folder(f"{UPLOADS}/{version.content.upload}")

    def _append(self, model_id: str, decide: Callable[[History], Record | None]) -> History:
        log = _log_name(model_id)
        while True:
            history = self.history(model_id)
            record = decide(history)
            if record is None:
                return history
            text = record.model_dump_json().encode() + b"\n"
            if self._folder.create(_record_key(log, history.length + 1), text):
                self._histories[log] = history = history.after([record])
                return history

    def sweep(self) -> bool:
        """Remove what crashes left behind. Does nothing, and says False, while anyone writes."""
        with self._folder.alone() as alone:
            if not alone:
                return False
            # A damaged log raises here, since it may name any of the uploads.
            histories = [self._read(log) for log in self._folder.names(LOGS)]
            named = {each.content.upload for one in histories for each in one.versions.values()}
            for token in set(self._folder.names(UPLOADS)) - named:
                self._folder.remove_folder(f"{UPLOADS}/{token}")
            self._folder.remove_drafts()
        return True

    def generated_key(self) -> tuple[str, bool]:
        """The store's own API key, and whether this call made it."""
        is_new = not self._folder.exists(API_KEY) and self._folder.create(
            API_KEY, f"{secrets.token_urlsafe(32)}\n".encode(), mode=0o600
        )
        return self._folder.read(API_KEY).decode().strip(), is_new


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _damaged(version: Version) -> StoreError:
    return StoreError(
        f"a stored file of model {version.id!r}, version {version.version}, is missing "
        "or damaged; delete that version and upload it again"
    )


@lru_cache(maxsize=1024)
def _log_name(model_id: str) -> str:
    return hashlib.sha256(model_id.encode()).hexdigest()


def _record_key(log: str, place: int) -> str:
    return f"{LOGS}/{log}/{place:010}.json"
