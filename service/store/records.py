"""The records of a model's log, as format 1 writes them.

Users' data depends on these classes. A new field needs a default; readers ignore fields that they
do not know. Anything that an older reader must not miss needs a new format number.
"""

import hashlib
import json
import math
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, TypeAdapter

UPLOADS = "uploads"

# Names that the store makes up itself, and the only part of a record that reaches a path.
Token = Annotated[str, Field(pattern=r"^[0-9a-f]+$")]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Blob(_Frozen):
    """One file in an upload's folder."""

    key: Token
    size: int
    sha256: str


class Content(_Frozen):
    """Everything that was uploaded for one version."""

    upload: Token
    model: Blob
    files: dict[str, Blob]
    options: dict[str, JsonValue]

    @property
    def folder(self) -> str:
        return f"{UPLOADS}/{self.upload}"

    @property
    def blobs(self) -> list[Blob]:
        return [self.model, *self.files.values()]

    @property
    def size(self) -> int:
        return sum(blob.size for blob in self.blobs)

    def digest(self) -> str:
        files = {name: blob.sha256 for name, blob in self.files.items()}
        return digest_of(self.model.sha256, files, self.options)


def digest_of(model: str, files: dict[str, str], options: dict[str, JsonValue]) -> str:
    """From the files' hashes. Equal for equal uploads, whatever the order of their parts."""
    return _hash_json({"model": model, "files": files, "options": options})


def _hash_json(value: object) -> str:
    canonical = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return f"sha256:{hashlib.sha256(canonical.encode()).hexdigest()}"


class Port(_Frozen):
    """One input or output of a model."""

    name: str
    dtype: str
    shape: list[int | str | None] | None
    kind: Literal["tensor", "sequence", "map"] = "tensor"
    optional: bool = False
    classes: list[int | str] | None = None

    @property
    def rank(self) -> int | None:
        return len(self.shape) if self.kind == "tensor" and self.shape is not None else None

    def size(self, axis: int) -> int | None:
        """None unless there is such an axis, and it is fixed."""
        size = self.shape[axis] if self.shape and axis < len(self.shape) else None
        return size if isinstance(size, int) else None

    @property
    def row_size(self) -> int | None:
        """The elements at each position of the first axis, if that is fixed."""
        sizes = [self.size(axis) for axis in range(1, self.rank or 0)]
        return None if None in sizes else math.prod(size or 0 for size in sizes)


class Signature(_Frozen):
    """Kept in the log so that a model can be described without loading it."""

    inputs: list[Port]
    outputs: list[Port]
    # The `text`, `image` and `output` options, as completed from the files at registration.
    processing: dict[str, JsonValue] = {}
    added_outputs: list[Port] = []

    @property
    def required_inputs(self) -> list[Port]:
        return [port for port in self.inputs if not port.optional]

    def output(self, name: str | None) -> Port:
        return next(port for port in self.outputs if port.name == name)


class _Record(_Frozen):
    id: str
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))


class Version(_Record):
    type: Literal["version"] = "version"
    version: int
    promoted: bool
    digest: str
    content: Content
    signature: Signature
    # Why requests cannot merge, or None if they can: to describe a model without loading it.
    batch_obstacle: str | None = "the model has not been loaded, so nothing is proved of it yet"


class Promotion(_Record):
    type: Literal["promotion"] = "promotion"
    version: int


class Alias(_Record):
    type: Literal["alias"] = "alias"
    name: str
    version: int | None  # None removes the alias


class Deletion(_Record):
    type: Literal["deletion"] = "deletion"
    version: int | None  # None deletes every version and alias


Record = Version | Promotion | Alias | Deletion
_RECORD: TypeAdapter[Record] = TypeAdapter(Annotated[Record, Field(discriminator="type")])


def encode(record: Record) -> bytes:
    fields = json.loads(record.model_dump_json())
    return json.dumps(fields | {"checksum": _hash_json(fields)}).encode() + b"\n"


def decode(text: bytes) -> Record:
    """Raises ValueError for a damaged record."""
    record, fields = _RECORD.validate_json(text), json.loads(text)
    if fields.pop("checksum", None) not in (None, _hash_json(fields)):
        raise ValueError("the record does not match its checksum")
    return record
