"""Frees memory now, where Python and the C library would wait."""

import ctypes
import gc
from typing import Any

_LIBC = ctypes.CDLL(None)
_M_ARENA_MAX = -8


def use_one_heap() -> None:
    """glibc gives each thread a heap, and each keeps spare pages. Python's threads take turns."""
    if hasattr(_LIBC, "mallopt"):
        _LIBC.mallopt(_M_ARENA_MAX, 1)


def forget_frames(error: Exception) -> None:
    """An error's frames hold tensors, often in a cycle that only a rare collection would free."""
    error.__traceback__ = error.__context__ = error.__cause__ = None


def return_memory(garbage: list[Any]) -> None:
    """Free what the list alone holds. glibc would keep the pages for later, unless told."""
    garbage.clear()
    gc.collect()
    if hasattr(_LIBC, "malloc_trim"):
        _LIBC.malloc_trim(0)
