"""Gives the memory of dropped sessions back to the system."""

import ctypes
import gc
from typing import Any

_LIBC = ctypes.CDLL(None)


def return_memory(garbage: list[Any]) -> None:
    """Free what the list alone holds. glibc would keep the pages for later, unless told."""
    garbage.clear()
    gc.collect()
    if hasattr(_LIBC, "malloc_trim"):
        _LIBC.malloc_trim(0)
