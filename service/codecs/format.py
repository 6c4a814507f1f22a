"""What a wire format has to provide."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from engine import ValueSpec

JSON_TYPE = "application/json"
NPY_TYPE = "application/x-npy"
NPZ_TYPE = "application/x-npz"
SAFETENSORS_TYPE = "application/x-safetensors"


# A long one may be in pieces, which are sent from the tensors' own memory.
Pieces = Sequence[bytes | memoryview]
Body = bytes | Pieces

_WORTH_A_COPY = 64 << 10


def body_of(pieces: Pieces) -> Body:
    return b"".join(pieces) if sum(map(len, pieces)) <= _WORTH_A_COPY else pieces


def whole(body: Body) -> bytes:
    return body if isinstance(body, bytes) else b"".join(body)


class Decoded(NamedTuple):
    feeds: dict[str, Any]
    outputs: list[str] | None = None  # where the body itself chooses them
    # In place of the feeds, a JSON body may carry rows, text or pairs.
    kind: str = "inputs"
    content: Any = None


class Reply(NamedTuple):
    model: str
    version: int
    outputs: list[tuple[ValueSpec, Any]]
    truncated: list[bool] | None = None  # for each text of the request


@dataclass(frozen=True)
class Format:
    media_type: str
    # Takes the body, the model's inputs, and the most bytes that the body may expand to.
    decode: Callable[[bytes, Sequence[ValueSpec], int], Decoded]
    encode: Callable[[Reply], Body]
    holds: Callable[[ValueSpec], bool]
    holds_several: bool = True
    compresses: bool = False

    def obstacle(self, outputs: Sequence[ValueSpec]) -> str | None:
        """Why this format cannot carry these outputs, if it cannot."""
        if len(outputs) > 1 and not self.holds_several:
            return (
                f"{self.media_type} holds one tensor, not {len(outputs)}: choose one with ?outputs="
            )
        for spec in outputs:
            if not self.holds(spec):
                kind = f"{'optional ' * spec.optional}{spec.dtype_name} {spec.kind}"
                return f"{self.media_type} cannot hold the {kind} {spec.name!r}"
        return None


def is_plain_tensor(spec: ValueSpec) -> bool:
    return spec.kind == "tensor" and not spec.optional
