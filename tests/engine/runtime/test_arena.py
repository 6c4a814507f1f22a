"""Intermediate tensors share memory only when their lives do not overlap."""

import itertools
import random

import numpy as np
import pytest

from engine.dims import new_symbol
from engine.runtime import arena
from engine.runtime.view import Buffer


def buffers_of(sizes):
    return [Buffer(np.dtype(np.float32), size) for size in sizes]


def test_buffers_alive_at_one_time_have_different_slots():
    for seed in range(200):
        draw = random.Random(seed)
        buffers = buffers_of(draw.choices([0, 1, 64, 5000, new_symbol()], k=20))
        steps = [
            draw.choices(buffers[i // 2 : i // 2 + 6], k=draw.randint(0, 4)) for i in range(30)
        ]
        temporary = set(draw.sample(buffers, 16))
        slots = arena.assign_slots(steps, temporary)
        uses = {x: [i for i, step in enumerate(steps) if x in step] for x in temporary}
        assert slots.keys() == {x for x in temporary if uses[x]}
        for a, b in itertools.combinations(slots, 2):
            assert slots[a] != slots[b] or uses[a][-1] < uses[b][0] or uses[b][-1] < uses[a][0]


def test_a_chain_of_any_length_needs_two_slots():
    buffers = buffers_of([100] * 50)
    assert len(set(arena.assign_slots([*itertools.pairwise(buffers)], buffers).values())) == 2


@pytest.mark.parametrize("size", [1, 1000, 3_000_001])
def test_memory_is_aligned(size):
    memory = arena.allocate(size)
    assert (len(memory), memory.ctypes.data % arena.ALIGNMENT) == (size, 0)


def test_an_arena_is_lent_to_one_run_at_a_time():
    arenas = arena.Arenas()
    first, second = arenas.borrow(100), arenas.borrow(100)
    assert not np.shares_memory(first, second)
    arenas.give_back(first)
    assert np.shares_memory(arenas.borrow(50), first)
    arenas.give_back(second)
    assert len(arenas.borrow(10_000)) >= 10_000
