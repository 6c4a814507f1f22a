"""Recipes for operators that reshape, cut, join and index."""

import math

import numpy as np
from onnx import TensorProto

from tests.engine.recipes.registry import index_axis, need, recipe, source

INT64_MAX = 2**63 - 1


@recipe
def reshape(g, x):
    cut = g.randint(0, x.ndim)
    head, rest = list(x.shape[:cut]), math.prod(x.shape[cut:])
    factor = g.choice([n for n in range(1, 5) if rest % n == 0])
    tail = g.choice([[rest], [-1], [factor, -1], [-1, factor], [rest // factor, factor]])
    if g.opset >= 10 and g.chance():
        sizes = g.node("Slice", g.node("Shape", x), [0], [cut])
        return g.node("Reshape", x, g.node("Concat", sizes, tail, axis=0), allowzero=g.maybe(1))
    return g.node("Reshape", x, [size if g.chance() else 0 for size in head] + tail)


@recipe
def flatten(g, x):
    return g.node("Flatten", x, axis=g.choice([x.ndim, index_axis(g, x.ndim)]))


@recipe
def squeeze(g, x):
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    need(ones)
    return g.node("Squeeze", x, axes=g.maybe(ones, ones[:1]))


@recipe
def unsqueeze(g, x):
    added = g.randint(1, 2)
    axes = g.axes(x.ndim + added)[:added]
    need(len(axes) == added and x.ndim < 5)
    return g.node("Unsqueeze", x, axes=axes)


@recipe
def transpose(g, x):
    need(x.ndim)
    return g.node("Transpose", x, perm=g.maybe(*[g.sample(range(x.ndim), x.ndim)] * 3))


@recipe
def expand(g, x):
    shape = [g.randint(1, 3) if size == 1 else g.choice([1, size]) for size in x.shape]
    return g.node("Expand", x, g.choice([shape, shape[1:], [2, *shape]]))


@recipe
def tile(g, x):
    need(x.ndim)
    return g.node("Tile", x, g.ints(x.ndim, 1, 2))


@recipe
def concat(g, x):
    axis = index_axis(g, x.ndim)
    shape = list(x.shape)
    shape[axis] = g.randint(0, 3)
    parts = [x, g.tensor(g.floats(shape)), x][: g.randint(1, 3)]
    return g.node("Concat", *g.sample(parts, len(parts)), axis=axis)


@recipe
def split(g, x):
    axis = index_axis(g, x.ndim)
    length = x.shape[axis]
    need(length > 1)
    if g.chance():
        first = g.randint(1, length - 1)
        return g.node("Split", x, axis=axis, split=[first, length - first], outputs=2)
    need(g.opset >= 18 or length % 2 == 0)
    return g.node("Split", x, axis=axis, num_outputs=2 if g.opset >= 18 else None, outputs=2)


@recipe
def slice_(g, x):
    axes = g.axes(x.ndim)
    steps = g.maybe([g.choice([1, 1, 2, 3, -1, -2]) for _ in axes])
    starts = [g.choice([0, 0, 1, -1, g.randint(-7, 7)]) for _ in axes]
    ends = [
        g.choice([-1, g.randint(-7, 7), far, far, far // 2**32])
        for far in (INT64_MAX if step > 0 else -INT64_MAX for step in steps or [1] * len(axes))
    ]
    return g.node("Slice", x, starts=starts, ends=ends, axes=axes, steps=steps)


@recipe
def pad(g, x):
    mode = g.choice(["constant", "constant", "reflect", "edge", "wrap"])
    need(x.ndim and (mode != "wrap" or g.opset >= 19))
    axes = g.maybe(g.axes(x.ndim)) if g.opset >= 18 else None
    lengths = [x.shape[axis] for axis in axes or range(x.ndim)] * 2
    least = -1 if mode == "constant" else 0
    pads = [g.randint(least if length > 2 else 0, min(length - 1, 2)) for length in lengths]
    value = {"value" if g.opset < 11 else "constant_value": g.maybe(1.5)}
    return g.node("Pad", x, pads=pads, mode=mode, axes=axes, **value)


@recipe
def from_sizes(g, x):
    need(x.ndim)
    if g.chance():
        filled = g.node("ConstantOfShape", g.node("Shape", x, start=g.maybe(1, -1)))
        return g.node("Add", x, filled)
    length = g.node("Size", x) if g.chance(0.4) else g.node("Gather", g.node("Shape", x), -1)
    bounds = g.choice([(0, length, 1), (length, 0, -1), (2, length, 2)])
    ramp = g.node("Cast", g.node("Range", *bounds), to=TensorProto.FLOAT)
    return g.node("Add", x, ramp) if ramp.shape == x.shape[-1:] else ramp


@recipe
def trilu(g, x):
    need(x.ndim >= 2)
    return g.node("Trilu", x, k=g.maybe(-1, 0, 2), upper=g.maybe(0))


@recipe
def blocks(g, x):
    need(x.ndim == 4)
    if x.shape[1] % 4 == 0:
        return g.node("DepthToSpace", x, blocksize=2, mode=g.maybe("CRD"))
    need(x.shape[2] % 2 == x.shape[3] % 2 == 0)
    return g.node("SpaceToDepth", x, blocksize=2)


@recipe
def gather(g, x):
    axis = index_axis(g, x.ndim)
    length = x.shape[axis]
    if g.chance():
        indices = g.indices(g.ints(g.randint(0, 2), 1, 3), -length, length - 1)
        return g.node("Gather", x, g.tensor(indices), axis=axis)
    indices = g.indices([g.randint(1, size) for size in x.shape], -length, length - 1)
    return g.node("GatherElements", x, g.tensor(indices), axis=axis)


def index_tuples(g, grid, lengths):
    return np.stack([g.indices(grid, -length, length - 1) for length in lengths], -1)


@recipe
def gather_nd(g, x):
    batch = g.axis(x.ndim) % x.ndim
    grid = [*x.shape[:batch], *g.ints(g.randint(0, 2), 1, 3)]
    indices = index_tuples(g, grid, x.shape[batch : g.randint(batch + 1, x.ndim)])
    return g.node("GatherND", x, g.tensor(indices), batch_dims=batch or None)


@recipe
def scatter(g, x):
    need(g.opset >= 18)
    axis, reduction = g.axis(x.ndim), g.maybe("add", "mul", "max", "min")
    count = g.randint(1, 4) if reduction else 1  # A plain scatter may not repeat an index.
    if g.chance():
        depth = axis % x.ndim + 1
        indices = g.tensor(index_tuples(g, [count], x.shape[:depth]))
        updates = g.tensor(g.floats([count, *x.shape[depth:]]))
        return g.node("ScatterND", x, indices, updates, reduction=reduction)
    shape = [g.randint(1, size) for size in x.shape]
    shape[axis] = count
    indices = g.tensor(g.indices(shape, -x.shape[axis], x.shape[axis] - 1))
    updates = g.tensor(g.floats(shape))
    return g.node("ScatterElements", x, indices, updates, axis=axis, reduction=reduction)


@source
def rank_values(g, x):
    axis = index_axis(g, x.ndim)
    name = g.choice(["ArgMax", "ArgMin", "TopK", "Hardmax"])
    if name == "TopK":
        k = g.randint(1, x.shape[axis])
        count = {"k": k} if g.opset < 10 else {"K": [k]}
        return g.node(name, x, axis=axis, largest=g.maybe(0), outputs=2, **count)
    if name == "Hardmax":
        return g.node(name, x, axis=axis)
    return g.node(name, x, axis=axis, keepdims=g.maybe(0), select_last_index=g.maybe(1))


@source
def filter_values(g, x):
    axis = index_axis(g, x.ndim)
    name = g.choice(["Compress", "NonZero", "Unique", "OneHot"])
    if name == "Compress":
        return g.node(name, x, g.tensor(g.floats(x.shape[axis]) > 0), axis=axis)
    if name == "Unique":
        return g.node(name, x, axis=g.maybe(axis), sorted=g.maybe(0), outputs=4)
    if name == "OneHot":
        need(g.opset >= 11)
        classes = g.node("Cast", x, to=TensorProto.INT64)
        return g.node(name, classes, g.randint(1, 3), g.constant(g.floats(2)), axis=g.maybe(axis))
    return g.node(name, x)


@recipe
def reverse_sequence(g, x):
    need(x.ndim >= 2)
    time = g.randint(0, 1)
    lengths = g.tensor(g.indices(x.shape[1 - time], 1, x.shape[time]))
    return g.node("ReverseSequence", x, lengths, time_axis=time, batch_axis=1 - time)
