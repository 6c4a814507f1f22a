"""Views and loops find the elements that numpy's strides find."""

import itertools
import math
import random

import numpy as np
import pytest

from engine.dims import as_symbol, evaluate, new_symbol, product
from engine.runtime.view import Buffer, Loops, View


class Twins:
    """A view, and an array of the positions in the buffer that it should select."""

    def __init__(self, seed):
        self.draw, self.symbols = random.Random(seed), {}
        shape = tuple(self.length() for _ in range(self.draw.randint(1, 4)))
        self.view = View.dense(Buffer(np.dtype(np.float32), product(shape)), shape)
        self.array = np.arange(self.number(product(shape))).reshape(self.numbers(shape))

    def length(self):
        length = self.draw.choice([1, 2, 3, 4, 6])
        if self.draw.random() < 0.6:
            return length
        dim = new_symbol()
        self.symbols[as_symbol(dim)] = length
        return dim

    def number(self, dim):
        return evaluate(dim, self.symbols)

    def numbers(self, dims):
        return [*map(self.number, dims)]

    def positions(self, shape, strides):
        indices = np.indices(self.numbers(shape), sparse=True)
        steps = zip(indices, self.numbers(strides), strict=True)
        return np.asarray(self.number(self.view.offset) + sum(i * step for i, step in steps))

    def transpose(self):
        axes = self.draw.sample(range(self.view.ndim), self.view.ndim)
        return self.view.transpose(axes), self.array.transpose(axes)

    def move_axis(self):
        ends = self.draw.choices(range(-self.view.ndim, self.view.ndim), k=2)
        return self.view.move_axis(*ends), np.moveaxis(self.array, *ends)

    def slice(self):
        axis, step = self.draw.randrange(self.view.ndim), self.draw.choice([1, 2, -1, -3])
        length = self.array.shape[axis]
        taken = range(length)[self.draw.randrange(length) :: step]
        return self.view.slice(axis, taken[0], len(taken), step), self.array.take(taken, axis)

    def broadcast(self):
        shape = tuple(self.length() if dim == 1 else dim for dim in (1, *self.view.shape))
        return self.view.broadcast(shape), np.broadcast_to(self.array, self.numbers(shape))

    def reshape(self):
        factors = [f for dim in self.view.shape for f in {4: (2, 2), 6: (2, 3)}.get(dim, [dim])]
        if self.draw.random() < 0.3:
            self.draw.shuffle(factors)
        cuts = sorted(self.draw.choices(range(len(factors) + 1), k=self.draw.randint(0, 3)))
        shape = tuple(product(factors[a:b]) for a, b in itertools.pairwise([0, *cuts, None]))
        view = self.view.reshape(shape)
        if view is None:  # allowed only where numpy would copy too, or a size is unknown
            assert self.symbols or not _reshapes_in_place(self.view, shape)
            return self.view, self.array
        return view, self.array.reshape(self.numbers(shape))

    def changes(self):
        options = [self.transpose, self.move_axis, self.slice, self.broadcast, self.reshape]
        for change in self.draw.choices(options, [2, 1, 2, 1, 3], k=4):
            self.view, self.array = change()
            yield self.view


def _reshapes_in_place(view, shape):
    strided = np.lib.stride_tricks.as_strided(np.zeros(1, np.uint8), view.shape, view.strides)
    try:
        strided.reshape(shape, copy=False)
    except ValueError:
        return False
    return True


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_views_select_what_numpy_selects(first):
    for seed in range(first, first + 100):
        twins = Twins(seed)
        for view in twins.changes():
            found = twins.positions(view.shape, view.strides)
            np.testing.assert_array_equal(found, twins.array, f"seed {seed}", strict=True)
            if view.is_whole_buffer:
                assert found.ravel().tolist() == [*range(twins.number(view.buffer.size))]


def test_loops_visit_each_views_elements_in_order():
    for seed in range(200):
        twins = Twins(seed)
        *_, view = twins.changes()
        order = twins.draw.choice([view.order, range(view.ndim)])
        loops = Loops.over([view, View.dense(view.buffer, view.shape, order)], order)
        visited, counted = (twins.positions(loops.shape, s).ravel() for s in loops.strides)
        assert visited.tolist() == twins.array.transpose(order).ravel().tolist()
        assert (counted - counted[0]).tolist() == [*range(math.prod(twins.array.shape))]


def test_heads_split_and_merge_without_a_copy_at_any_size():
    batch, length = new_symbol(), new_symbol()
    view = View.dense(Buffer(np.dtype(np.float32), batch * length * 24), (batch, length, 24))
    heads = view.reshape((batch, length, 3, 8)).transpose([0, 2, 1, 3])
    assert heads.reshape((batch * 3, length, 8)) is None
    assert heads.transpose([0, 2, 1, 3]).reshape((batch * length, 24)).is_whole_buffer
    assert Loops.over([heads], heads.order).shape == (batch * length * 24,)
