"""Models, their versions and their aliases. Methods block, and may be called from any thread."""

import logging
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from pydantic import BaseModel, ValidationError

from service.errors import ConflictError, NotFoundError, StoreError, quote, quote_all
from service.store.feed import Feed
from service.store.folder import Folder, is_disk_full
from service.store.history import History
from service.store.logs import LOGS, Decision, Logs, Medium, log_name
from service.store.records import (
    UPLOADS,
    Alias,
    Blob,
    Content,
    Deletion,
    Promotion,
    Record,
    Signature,
    Version,
)
from service.store.upload import Upload, hash_file

FORMAT = 1
MARKER = "format.json"
API_KEY = "api-key"

logger = logging.getLogger("inferd")


class _Marker(BaseModel):
    format: int


class Store:
    """The engine reads files in the folder `root`. It is also their `home`, unless one is given."""

    feed: Feed | None = None  # for a home that is too far away to ask on every request

    def __init__(self, root: Path, home: Medium | None = None) -> None:
        self._folder = Folder(root)
        self._home = home or self._folder
        self._logs = Logs(self._home)
        if not self._home.exists(MARKER):
            self._initialise()
        self._check_format()

    def __str__(self) -> str:
        return str(self._home)

    def _initialise(self) -> None:
        # Sweeps delete from these, so someone else's are never adopted.
        taken = [name for name in (LOGS, UPLOADS) if self._home.names(name)]
        if taken and not self._home.exists(MARKER):
            raise StoreError(
                f"{self} is not an inferd store: it holds {quote_all(taken)}, but no "
                f"{MARKER}; give --store a new or empty place"
            )
        self._home.create(MARKER, _Marker(format=FORMAT).model_dump_json().encode())
        self._folder.fill_reserve()

    def _check_format(self) -> None:
        try:
            found = _Marker.model_validate_json(self._home.read(MARKER)).format
        except ValidationError:
            raise StoreError(f"{self}/{MARKER} is damaged") from None
        if found != FORMAT:
            raise StoreError(
                f"the store {self} has format {found}, and this release reads "
                f"format {FORMAT}; upgrade inferd"
            )

    # Reading

    def history(self, model_id: str) -> History:
        """The id's state now, whichever process changed it last. An unknown id has no versions."""
        return self._logs.read(log_name(model_id), model_id)

    def unchanged_history(self, model_id: str) -> History | None:
        """The state already in memory, if it is still true. Costs one look at the store."""
        return self._logs.unchanged(log_name(model_id))

    def histories(self) -> list[History]:
        """Every id that has a version, in order. A damaged log hides only its own model."""
        found = []
        for log in self._logs.names():
            try:
                found.append(self._logs.read(log))
            except (StoreError, OSError) as error:
                logger.error("%s", error)
        return sorted((each for each in found if each.versions), key=lambda each: each.id)

    def path(self, content: Content, blob: Blob) -> Path:
        """Where a file lies while its upload is open, or its version is `verified`."""
        return self._folder.root / content.folder / blob.key

    @contextmanager
    def verified(self, version: Version, *only: Blob) -> Iterator[None]:
        """Have the version's files at their paths, with the bytes that were uploaded, or raise."""
        with self._at_hand(version.content, [*only] or version.content.blobs) as intact:
            if not intact:
                raise StoreError(
                    f"a stored file of model {version.id!r}, version {version.version}, is missing "
                    "or damaged; upload it again"
                )
            yield

    @contextmanager
    def _at_hand(self, content: Content, blobs: list[Blob]) -> Iterator[bool]:
        yield all(self._is_intact(content, blob) for blob in blobs)

    def _is_intact(self, content: Content, blob: Blob) -> bool:
        try:
            return hash_file(self.path(content, blob)) == blob.sha256
        except FileNotFoundError:
            return False

    def read_file(self, version: Version, name: str) -> bytes:
        """A side file, which must be small enough for memory."""
        with self.verified(version, blob := version.content.files[name]):
            return self.path(version.content, blob).read_bytes()

    def keep_in_memory(self, content: Content, name: str, user: object) -> None:
        """While `user` lives, `read_file` asks no distant home for this file, now at its path."""

    def open_model(self, model_id: str, choose: Callable[[History], Version]) -> BinaryIO:
        """If the chosen version is deleted meanwhile, `choose` picks again, or refuses."""
        version = choose(self.history(model_id))
        try:
            with self.verified(version, version.content.model):
                return self.path(version.content, version.content.model).open("rb")
        except (StoreError, FileNotFoundError):
            if version.version in self.history(model_id).versions:
                raise
        return self.open_model(model_id, choose)

    # Changing

    def begin_upload(self) -> Upload:
        self._folder.fill_reserve()  # first, so that uploads never take its room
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
                if (newest := history.newest) and self._has(newest, digest):
                    wanted = promote and not newest.promoted
                    return Promotion(id=model_id, version=newest.version) if wanted else None
            self._bring_home(upload, content)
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
                history = self._append(model_id, decide)
            except OSError:
                # The record may have been created before the failure. Then its files must stay.
                versions = self.history(model_id).versions.values()
                upload.kept = any(each.content.upload == content.upload for each in versions)
                raise
            if not upload.kept:
                self._remove_files(content)
            return history

    def _has(self, version: Version, digest: str) -> bool:
        """A damaged copy does not count, or its upload would be acknowledged and yet lost."""
        if version.digest != digest:
            return False
        with self._at_hand(version.content, version.content.blobs) as intact:
            return intact

    def _bring_home(self, upload: Upload, content: Content) -> None:
        """Before a record names the files. In a folder, sealing has made them durable already."""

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

        self._append_even_if_full(model_id, decide)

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

        self._append_even_if_full(model_id, decide)
        for version in doomed:
            self._remove_files(version.content)
        with suppress(OSError):
            self._folder.fill_reserve()
        return doomed

    def _remove_files(self, content: Content) -> None:
        self._folder.remove_folder(content.folder)

    def _append(self, model_id: str, decide: Decision) -> History:
        return self._logs.append(model_id, decide)

    def _append_even_if_full(self, model_id: str, decide: Decision) -> History:
        while True:
            try:
                return self._append(model_id, decide)
            except OSError as error:
                if not (is_disk_full(error) and self._folder.spend_reserve()):
                    raise

    def sweep(self) -> None:
        """Remove what crashes left behind."""
        # In this order. An upload is claimed before its folder is made, until after it is named.
        finished = set(self._folder.names(UPLOADS)) - self._folder.live_claims()
        for token in finished - self._named_uploads():
            self._folder.remove_folder(f"{UPLOADS}/{token}")
        self._folder.remove_unfinished(LOGS)

    def _named_uploads(self) -> set[str]:
        """A damaged log raises here, since it may name any of the uploads."""
        histories = map(self._logs.read, self._logs.names())
        return {each.content.upload for one in histories for each in one.versions.values()}

    def generated_key(self) -> tuple[str, bool]:
        """The store's own API key, and whether this call made it."""
        is_new = not self._folder.exists(API_KEY) and self._folder.create(
            API_KEY, f"{secrets.token_urlsafe(32)}\n".encode(), mode=0o600
        )
        return self._folder.read(API_KEY).decode().strip(), is_new
