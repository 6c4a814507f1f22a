"""Runs a generated CUDA function without a GPU, all its threads in lockstep as numpy arrays.

Every access must be aligned and lie inside an allocation. Shared memory starts as NaN, and must
be free of races. A fault in printing shows only with `--gpu`, which runs the same tests.
"""

import numpy as np
import scipy.special

from engine.cuda.codegen.function import FLOAT16, WARP, WIDEST_ACCESS, WORD
from tests.engine.cuda.races import SharedAccesses

_FUNCTIONS = {
    "erf": scipy.special.erf,
    "quick_exp": np.exp,
    "unfused_subtract": np.subtract,
    "quotient": np.floor_divide,
    "index_remainder": np.remainder,
    "variable": lambda x: x,
    "positive": lambda x: x,
    "bits_to_word": lambda x: x.view(WORD),
    "bits_to_float": lambda x: x.view(np.float32),
    "pair_halves": lambda *pair: np.stack(pair, -1).astype(FLOAT16).view(WORD)[..., 0],
}


def interpret(function, blocks, arguments, memory_at):
    """`memory_at(address)` gives the bytes of the allocation there, and the offset within it."""
    with np.errstate(all="ignore"):
        _Grid(function, blocks, arguments, memory_at).run(function.body)


class _Grid:
    def __init__(self, function, blocks, arguments, memory_at):
        self.blocks, self.count = blocks, blocks * function.threads
        self.block_of, self.thread_of = np.divmod(np.arange(self.count), function.threads)
        self.active = np.ones(self.count, bool)
        self.values, self.accesses = {}, {}
        for parameter, word in zip(function.parameters, arguments, strict=True):
            (result,) = parameter.results
            if parameter.name == "size":
                self.values[result.name] = np.full(self.count, word, result.dtype)
            else:
                self.values[result.name] = (*memory_at(word), None)

    def run(self, statements):
        for s in statements:
            operands = [self.values[x.name] for x in s.operands]
            if method := getattr(self, f"_{s.name}", None):
                results = method(s, *operands)
            else:
                results = [(_FUNCTIONS.get(s.name) or getattr(np, s.name))(*operands)]
            for target, value in () if results is None else zip(s.results, results, strict=True):
                self.values[target.name] = np.asarray(value).astype(target.dtype, copy=False)

    def _thread(self, s):
        return [self.thread_of]

    def _block(self, s):
        return [self.block_of]

    def _constant(self, s):
        return [np.broadcast_to(s.literal, self.count)]

    def _cast(self, s, x):
        return [x]

    def _assign(self, s, old, new):
        self.values[s.operands[0].name] = np.where(self.active, new, old)

    def _when(self, s, condition):
        outer, self.active = self.active, self.active & condition
        if self.active.any():
            self.run(s.body)
        self.active = outer

    def _loop(self, s, counter, stop, step):
        while (self.active & (counter < stop)).any():
            self.values[s.results[0].name] = counter
            self._when(s, counter < stop)
            counter = counter + step

    def _shared(self, s):
        (array,) = s.results
        size = s.literal * array.dtype.itemsize
        assert size <= 48 * 1024
        pitch = -(-size // WIDEST_ACCESS) * WIDEST_ACCESS
        memory = np.full(self.blocks * pitch, 0xFF, np.uint8)
        self.values[array.name] = memory, self.block_of * pitch, size
        self.accesses[id(memory)] = SharedAccesses(len(memory))

    def _barrier(self, s):
        self._require_together(self.blocks)
        for accesses in self.accesses.values():
            accesses.barrier()

    def _finish_copies(self, s):
        for accesses in self.accesses.values():
            accesses.finish_copies()

    def _shuffle(self, s, x):
        self._require_together(self.count // WARP)
        return [x[np.arange(self.count) ^ s.literal]]

    def _load(self, s, array, index):
        dtype = s.operands[0].dtype
        return self._read(array, index, dtype, len(s.results) * dtype.itemsize).view(dtype).T

    def _store(self, s, array, index, *values):
        self._write(array, index, s.operands[0].dtype, np.stack(values, -1).view(np.uint8))

    def _start_copy(self, s, shared, place, source, index, is_wanted):
        dtype = s.operands[0].dtype
        data = self._read(source, index, dtype, WIDEST_ACCESS) * is_wanted[:, None]
        self._write(shared, place, dtype, data, is_finished=False)

    def _load_tiles(self, s, array, index):
        self._require_together(self.count // WARP)
        tiles = (
            self._read(array, index, s.operands[0].dtype, 16).view(np.uint16).reshape(-1, 4, 8, 8)
        )
        tiles = np.ascontiguousarray(tiles.swapaxes(2, 3) if s.literal else tiles)
        return tiles.view(WORD).swapaxes(0, 1).reshape(4, -1)

    def _multiply_tiles(self, s, *words):
        self._require_together(self.count // WARP)

        def tile(word):
            if s.literal != FLOAT16:
                word = word & 0xFFFFE000
            return word.copy().view(s.literal).reshape(self.count // WARP, 8, -1).astype(np.float32)

        upper, lower, upper_deep, lower_deep, b, b_deep = map(tile, words[:6])
        a = np.block([[upper, upper_deep], [lower, lower_deep]])
        sums = (a @ np.block([b, b_deep]).swapaxes(1, 2)).reshape(-1, 2, WARP, 2)
        return [sums[:, i // 2, :, i % 2].ravel() + words[6 + i] for i in range(4)]

    def _read(self, array, index, dtype, size):
        data = np.zeros((self.count, size), np.uint8)
        places = self._bytes(array, index, dtype, size)
        if accesses := self.accesses.get(id(array[0])):
            accesses.read(places[:, :: dtype.itemsize], np.flatnonzero(self.active)[:, None])
        data[self.active] = array[0][places]
        return data

    def _write(self, array, index, dtype, data, is_finished=True):
        places = self._bytes(array, index, dtype, data.shape[1])
        if accesses := self.accesses.get(id(array[0])):
            threads = np.flatnonzero(self.active)[:, None]
            accesses.write(places[:, :: dtype.itemsize], threads, is_finished)
        array[0][places] = data[self.active]

    def _bytes(self, array, index, dtype, size):
        memory, origin, shared_size = array
        offset = index.astype(np.int64) * dtype.itemsize
        first = (origin + offset)[self.active]
        assert ((first >= 0) & (first + size <= len(memory))).all(), "an access is out of bounds"
        assert not ((memory.ctypes.data + first) % size).any(), "an access is misaligned"
        if shared_size:
            assert ((offset >= 0) & (offset + size <= shared_size))[self.active].all()
        return first[:, None] + np.arange(size)

    def _require_together(self, groups):
        active = self.active.reshape(groups, -1)
        assert (active.all(axis=1) == active.any(axis=1)).all(), "some threads would never arrive"
