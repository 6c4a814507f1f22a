"""One thing that a program starts on a stream: a generated kernel, or a call of cuBLAS."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from engine.cuda.blas import SCRATCH_BYTES, Form
from engine.cuda.lane import Lane
from engine.dims import Dim
from engine.runtime.view import Address, Buffer

SCRATCH = Buffer(np.dtype(np.uint8), SCRATCH_BYTES)
"""cuBLAS's, at the start of the workspace."""


class Launch(NamedTuple):
    start: Callable[[Lane, list[int]], None]
    """Takes the values of `extent` and `arguments`."""
    extent: Dim
    """If it comes to 0, there is nothing to do."""
    arguments: Sequence[Address | Dim]
    label: str
    name: str
    flops: Dim
    nonzero: Dim = 1
    """A size that must not be 0 when there is something to do."""

    @property
    def buffers(self) -> list[Buffer]:
        return [x.buffer for x in self.arguments if isinstance(x, Address)]


def start_kernel(kernel: Any, threads: int, _: Lane, words: list[int]) -> None:
    kernel((words[0],), (threads,), tuple(words[1:]))


def start_product(form: Form, lane: Lane, words: list[int]) -> None:
    """The arguments are the scratch, five addresses and then the sizes."""
    lane.blas.multiply(form, tuple(words[7:]), tuple(words[2:7]), words[1], lane.stream.ptr)
