"""A CUDA function that works on views.

Their addresses and symbolic sizes become its parameters, and all else is compiled in. So a new
input shape compiles nothing, and layers that are alike share their code.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from engine.cuda.codegen.formulas import emit_formula
from engine.cuda.codegen.function import (
    INT32,
    INT64,
    WARP,
    WIDEST_ACCESS,
    Expr,
    Function,
    Index,
    Pointer,
)
from engine.dims import Dim, Shape, ceil_divide, is_nonnegative, product
from engine.runtime.epilogue import Epilogue
from engine.runtime.view import Address, Buffer, Loops, View

STATUS = Buffer(INT64, 2)
"""Which kernel of a run failed first, and on what value. It lies in pinned host memory."""


LARGEST_SIZE = 2**31 - 2**16
"""Indices have 32 bits, and spare threads count past the end."""


class Counting(Buffer):
    """A buffer that takes no memory, since each element is its own offset: at most `size`."""


class Kernel(Function):
    """Every buffer starts at a multiple of `WIDEST_ACCESS`, and no size passes `LARGEST_SIZE`."""

    def __init__(self, name: str, threads: int = 128) -> None:
        super().__init__(name, threads)
        self.arguments: dict[Address | Dim, Expr] = {}
        self.blocks: Dim = 0
        self.flops: Dim = 0

    def size(self, dim: Dim) -> Index:
        return dim if isinstance(dim, int) and abs(dim) <= LARGEST_SIZE else self.argument(dim)

    def argument(self, given: Address | Dim) -> Expr:
        if given not in self.arguments:
            kind = ("array", given.buffer.dtype) if isinstance(given, Address) else ("size", INT32)
            self.arguments[given] = self.parameter(*kind)
        return self.arguments[given]

    def teams(self, shape: Shape, team: int = 1) -> tuple[list[Index], Expr]:
        """Give each position in `shape` to `team` threads. Returns it, and whether there is one.

        Spare threads repeat the last position, since shuffles and barriers need them all.
        """
        return self.turns(shape, 1, team)[0]

    def turns(self, shape: Shape, turns: int, team: int = 1) -> list[tuple[list[Index], Expr]]:
        """As `teams`, but each has several positions. In a turn, neighbours take neighbours."""
        count, teams = product(shape), self.threads // team
        self.blocks = ceil_divide(count, teams * turns)
        first = self.block * (teams * turns) + self.thread // team
        return [
            (self.unravel(number.minimum(self.size(count - 1)), shape), number < self.size(count))
            for number in (first + turn * teams for turn in range(turns))
        ]

    def vectors(self, shape: Shape, width: int) -> Iterator[list[Index]]:
        """Give each thread `width` neighbours along the last axis. Yields the first's position."""
        (*outer, vector), exists = self.teams((*shape[:-1], shape[-1] // width))
        with self.when(exists):
            yield [*outer, vector * width]

    def unravel(self, flat: Expr, shape: Shape) -> list[Index]:
        position: list[Index] = []
        for length in map(self.size, reversed(shape[1:])):
            position.append(flat % length)
            flat = flat // length
        return [flat, *reversed(position)]

    def offset(self, view: View, position: Sequence[Index]) -> Index:
        """From the view's first element."""
        pairs = zip(position, view.strides, strict=True)
        return sum(index * self.size(stride) for index, stride in pairs if stride != 0)

    def at(self, view: View, position: Sequence[Index]) -> Pointer:
        offset = self.offset(view, position)
        if is_nonnegative(view.offset):
            return Pointer(self.argument(view.start), offset)
        # Windows may start before their image, where no pointer should point.
        return Pointer(self.argument(Address(view.buffer)), offset + self.size(view.offset))

    def load(self, view: View, position: Sequence[Index], width: int = 1) -> list[Expr]:
        """Neighbours along the last axis, from a multiple of `width`."""
        stride = self.size(view.strides[-1])
        if isinstance(view.buffer, Counting):
            self.size(view.buffer.size)  # for the run to check
            number = self.index(self.offset(view, position) + self.size(view.offset))
            return [(number + i * stride).astype(view.dtype) for i in range(width)]
        first = self.at(view, position)
        if view.strides[-1] == 0:
            return [*first.load()] * width
        step = access_width(view, width)
        return [x for i in range(0, width, step) for x in (first + i * stride).load(step)]

    def store(self, view: View, position: Sequence[Index], values: Sequence[Expr]) -> None:
        first, stride = self.at(view, position), self.size(view.strides[-1])
        step = access_width(view, len(values))
        for i in range(0, len(values), step):
            (first + i * stride).store(values[i : i + step])

    def finish(
        self, epilogue: Epilogue, position: Sequence[Index], results: Sequence[Expr]
    ) -> list[Expr]:
        loaded = [self.load(view, position, len(results)) for view in epilogue.views[1:]]
        return [emit_formula(self, epilogue.formula, x) for x in zip(results, *loaded, strict=True)]

    def write(self, epilogue: Epilogue, position: Sequence[Index], results: Sequence[Expr]) -> None:
        self.store(epilogue.out, position, self.finish(epilogue, position, results))

    def across(self, team: int, combine: Callable[[Expr, Expr], Expr], value: Expr) -> Expr:
        """Every member's value combined. A team is part of a warp, or else the whole block."""
        for bit in range(min(team, WARP).bit_length() - 1):
            value = combine(value, value.from_lane(1 << bit))
        if team <= WARP:
            return value
        by_warp = self.shared(value.dtype, team // WARP)
        with self.when((self.thread % WARP).equals(0)):
            (by_warp + self.thread // WARP).store([value])
        self.barrier()
        return self.across(
            team // WARP, combine, (by_warp + self.thread % (team // WARP)).load()[0]
        )

    def fail_if(self, condition: Expr, failure: Dim, culprit: Expr) -> None:
        """The run goes on, since nobody waits to hear of it. The kernel must keep in bounds."""
        status = Pointer(self.argument(Address(STATUS)))
        with self.when(condition), self.when(status.load()[0].equals(0)):
            status.store([self.argument(failure), culprit])


def dividing(most: int, *dims: Dim) -> int:
    """The largest power of two, up to `most`, that surely divides each of `dims`."""
    return next(n for n in (16, 8, 4, 2, 1) if most % n == 0 and all(d % n == 0 for d in dims))


def vector_width(view: View) -> int:
    """How many neighbours along the last axis one thread should take."""
    return dividing(WIDEST_ACCESS // max(view.dtype.itemsize, 2), view.shape[-1])


def access_width(view: View, width: int) -> int:
    """How many of `width` neighbours can move in one access."""
    most = math.gcd(width, WIDEST_ACCESS // view.dtype.itemsize)
    return dividing(most, view.offset, *view.strides[:-1]) if view.strides[-1] == 1 else 1


def merged(views: Sequence[View], axes: Iterable[int]) -> list[View]:
    """With `axes` moved last, and made as few as will serve all the views, but at least one."""
    axes = [*axes]
    loops = Loops.over(views, axes)
    others = [view.transpose(a for a in range(view.ndim) if a not in axes) for view in views]
    return [
        view.insert_axes(view.ndim, loops.shape or (1,), strides)
        for view, strides in zip(others, loops.strides, strict=True)
    ]


def merged_with(
    epilogue: Epilogue, inputs: Sequence[View], axes: Iterable[int]
) -> tuple[Epilogue, list[View]]:
    """`merged`, for inputs of the output's shape."""
    views, own = merged([*epilogue.views, *inputs], axes), len(epilogue.views)
    return replace(epilogue, views=tuple(views[:own])), views[own:]
