"""What a protocol gives to `Inference`, and what it gets back."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from engine import Session
from service.codecs.format import Body
from service.processing import Processor, Variant
from service.statistics import Phases
from service.store import Version

# The outputs wanted, or None for all of them, and the inputs by name.
RunRequest = tuple[Sequence[str] | None, dict[str, Any]]


# For a version with processing, this comes before `decode`, always in a thread. It reads the body,
# and says which of the version's sessions the request needs.
Prepare = Callable[[bytes, Version, Processor], Variant]


class Client(Protocol):
    """The other end of one request."""

    async def read_body(self, count: Callable[[int], None]) -> bytes:
        """`count` is told the size of each piece of a long body, and may refuse it."""

    async def until_gone(self) -> None:
        """Return when nobody waits for the reply any longer. Only after `read_body`."""


class Exchange(Protocol):
    """One request in one protocol. Its methods run on the event loop or in a thread, by size.

    Once it has encoded a reply, it can serve another request with the same head.
    """

    timeout: float | None
    """The client's limit in seconds, if it gave one. `decode` may set it."""
    compresses: bool
    """Whether the body or the reply is compressed, so that a small one can still be much work."""

    def decode(self, body: bytes, version: Version, session: Session) -> RunRequest: ...

    def encode(self, version: Version, values: list[Any]) -> Body:
        """The reply's body, from the outputs that `decode` asked for, in that order."""


class Answer(NamedTuple):
    body: Body
    version: Version
    phases: Phases
    batch_size: int  # the requests in the run that answered it
