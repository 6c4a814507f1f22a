"""The memory for a run's intermediate tensors, whose places are reused as their lives end."""

import mmap
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

import numpy as np

from engine.dims import typical
from engine.ops.namespace import HostArray
from engine.runtime.view import Buffer

ALIGNMENT = 64
_HUGE_PAGE = 2**21
_MOST_KEPT = 2**29  # bytes in all: rare huge requests must not hold their memory for ever


def assign_slots(
    steps: Sequence[Iterable[Buffer]], temporary: Collection[Buffer]
) -> dict[Buffer, int]:
    """Number the buffers so that those alive at one time differ. `steps` lists what each touches.

    Sizes are symbolic, so a slot is as large as its largest buffer turns out to be.
    """
    touched = [[buffer for buffer in step if buffer in temporary] for step in steps]
    last_use = {buffer: index for index, step in enumerate(touched) for buffer in step}
    slots: dict[Buffer, int] = {}
    capacities: list[int] = []
    free: list[int] = []
    for index, step in enumerate(touched):
        for buffer in step:
            if buffer in slots:
                continue
            need = typical(buffer.size) * buffer.dtype.itemsize
            if not free:
                free.append(len(capacities))
                capacities.append(0)
            # The closest fit, and among equals the last freed, which is likeliest to be cached.
            slot = min(reversed(free), key=lambda s: (max(need - capacities[s], 0), capacities[s]))
            free.remove(slot)
            slots[buffer], capacities[slot] = slot, max(capacities[slot], need)
        free += [slots[buffer] for buffer in dict.fromkeys(step) if last_use[buffer] == index]
    return slots


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def allocate(size: int) -> HostArray:
    """Zeroed and aligned bytes. A large block has huge pages, and goes back whole when dropped."""
    if size < _HUGE_PAGE:
        boundary, memory = ALIGNMENT, np.zeros(size + ALIGNMENT, np.uint8)
    else:
        boundary, memory = _HUGE_PAGE, _new_pages(size + 2 * _HUGE_PAGE)
    start = -memory.ctypes.data % boundary
    return np.frombuffer(memory.data[start : start + size], np.uint8)


def _new_pages(size: int) -> HostArray:
    try:
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except (OSError, OverflowError) as error:
        raise MemoryError from error
    prefer_huge_pages(pages)
    return np.frombuffer(pages, np.uint8)


def prefer_huge_pages(pages: mmap.mmap) -> None:
    with suppress(AttributeError, OSError):  # not every system has them
        pages.madvise(mmap.MADV_HUGEPAGE)


class Arenas:
    """Lends arenas to runs. All sessions share them, so an idle one holds none."""

    def __init__(self) -> None:
        self._spare: list[HostArray] = []

    def borrow(self, size: int) -> HostArray:
        try:
            arena = self._spare.pop()
        except IndexError:
            return allocate(size)
        return arena if len(arena) >= size else allocate(size + size // 8)

    def give_back(self, arena: HostArray) -> None:
        size = len(arena)
        if size <= _HUGE_PAGE or size + sum(map(len, self._spare)) <= _MOST_KEPT:
            self._spare.append(arena)

    def release(self) -> None:
        self._spare.clear()


ARENAS = Arenas()
