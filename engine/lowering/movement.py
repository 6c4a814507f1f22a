"""Operators that rearrange elements. Most only change a view."""

from collections.abc import Callable, Sequence
from itertools import accumulate

from engine.dims import Dim, Shape, maximum, product, typical
from engine.graph.ir import Node
from engine.lowering.context import Context, Room, lowers
from engine.ops.axes import normalize_axis
from engine.ops.gather import index_fault
from engine.ops.joining import pad_widths
from engine.ops.reshaping import permutation
from engine.ops.shapes import Assumptions
from engine.ops.slicing import slice_ranges
from engine.runtime.view import View

Widths = Sequence[tuple[Dim, Dim]]


@lowers("Reshape", "Flatten", "Squeeze", "Unsqueeze", role="view")
def reshape(c: Context, node: Node) -> View:
    return c.reshape(c.view(node.inputs[0]), node.output.operand.shape)


@lowers("Transpose", role="view")
def transpose(c: Context, node: Node) -> View:
    x = c.view(node.inputs[0])
    return x.transpose(permutation(node.attributes["perm"], x.ndim))


@lowers("Expand", role="view")
def expand(c: Context, node: Node) -> View:
    return c.view(node.inputs[0]).broadcast(node.output.operand.shape)


@lowers("Slice", role="view")
def slice_(c: Context, node: Node) -> View:
    x = c.view(node.inputs[0])
    for axis, (first, step, length) in slice_ranges(Assumptions(), *node.operands()).items():
        # A step beyond the axis is never taken, but might not fit a stride.
        x = x.slice(axis, first, length, max(min(step, 2**31), -(2**31)))
    return x


@lowers("Split", role="view")
def split(c: Context, node: Node) -> list[View]:
    x = c.view(node.inputs[0])
    axis = normalize_axis(node.attributes["axis"], x.ndim)
    return _parts(x, axis, [output.operand.shape[axis] for output in node.outputs])


def _concat_room(node: Node) -> Room:
    shape = node.output.operand.shape
    axis = normalize_axis(node.attributes["axis"], len(shape))
    starts = accumulate((x.operand.shape[axis] for x in node.reads()), initial=0)
    corners = (tuple(start if a == axis else 0 for a in range(len(shape))) for start in starts)
    return Room(shape, dict(zip(node.reads(), corners, strict=False)))


@lowers("Concat", role="copy", room=_concat_room)
def concat(c: Context, node: Node) -> View:
    parts = [c.view(value) for value in node.inputs]
    axis = normalize_axis(node.attributes["axis"], parts[0].ndim)
    largest = max(parts, key=lambda part: typical(product(part.shape)))
    out = c.room(node.output.operand.shape, largest.dtype, largest.order)
    for place, part in zip(_parts(out, axis, [x.shape[axis] for x in parts]), parts, strict=True):
        c.assign(place, part)
    return out


def _parts(x: View, axis: int, lengths: Sequence[Dim]) -> list[View]:
    starts = accumulate(lengths, initial=0)
    return [x.slice(axis, start, length) for start, length in zip(starts, lengths, strict=False)]


@lowers("Tile", role="copy")
def tile(c: Context, node: Node) -> View:
    x = c.view(node.inputs[0])
    for axis, count in reversed([*enumerate(node.operands()[1].dims())]):
        x = x.insert_axes(axis, (count,))
    return c.reshape(x, node.output.operand.shape)


@lowers("Gather")
def gather(c: Context, node: Node) -> None:
    data, indices = map(c.view, node.inputs)
    axis = normalize_axis(node.attributes["axis"], data.ndim)
    length = data.shape[axis]
    order = data.order if indices.ndim == 1 else None
    c.gather(
        c.epilogue(order), data, indices, axis, lambda i, size: index_fault(i, size(length), axis)
    )


def _widths(node: Node) -> Widths:
    x, pads, _, axes = node.operands()
    return pad_widths(x.ndim, pads.dims(), axes and axes.ints())


def _borders(node: Node) -> Widths:
    return [(maximum(before, 0), maximum(after, 0)) for before, after in _widths(node)]


def _pad_room(node: Node) -> Room | None:
    return padding_room(node, _borders(node)) if _borders(node) == _widths(node) else None


def padding_room(node: Node, widths: Widths) -> Room | None:
    """For a node that pads its first input."""
    x = next(node.reads())
    shape = _padded_shape(x.operand.shape, widths)
    return None if shape == x.shape else Room(shape, {x: tuple(before for before, _ in widths)})


def _padded_shape(shape: Shape, widths: Widths) -> Shape:
    return tuple(dim + sum(pair) for dim, pair in zip(shape, widths, strict=True))


@lowers("Pad", role="copy", room=_pad_room)
def pad(c: Context, node: Node) -> View:
    x, value, mode = c.view(node.inputs[0]), node.inputs[2], node.attributes["mode"]
    for axis, (before, after) in enumerate(_widths(node)):  # a negative width crops
        first = maximum(-before, 0)
        x = x.slice(axis, first, x.shape[axis] - first - maximum(-after, 0))
    border: View | float | str = mode
    if mode == "constant" and value and value.scalar is None:
        border = c.view(value).transpose([])
    elif mode == "constant":
        border = value.scalar if value else 0
    return padded(c, x, _borders(node), border)


def padded(
    c: Context,
    x: View,
    widths: Widths,
    border: View | float | str,
    order: Sequence[int] | None = None,
) -> View:
    """`x` inside a border: a value, or `edge`, `reflect` or `wrap`."""
    out = c.room(_padded_shape(x.shape, widths), x.dtype, x.order if order is None else order)
    # Each is the one before, less the border of one more axis.
    nested = [out]
    for axis, (before, _) in enumerate(widths):
        nested.append(nested[-1].slice(axis, before, x.shape[axis]))
    c.assign(nested[-1], x)
    for axis in reversed(range(x.ndim)):
        (before, after), length = widths[axis], x.shape[axis]
        places = (
            nested[axis].slice(axis, 0, before),
            nested[axis].slice(axis, before + length, after),
        )
        if before == after and not isinstance(border, str | View):
            both = places[0].insert_axes(0, (2,), (places[1].offset - places[0].offset,))
            c.assign(both, border)
            continue
        for side, place in enumerate(places):
            if isinstance(border, str):
                first, step = _REPEATS[border](length, place.shape[axis])[side]
                c.assign(place, nested[axis + 1].slice(axis, first, place.shape[axis], step))
            else:
                c.assign(place, border)
    return out


# From an axis's length and a border's width: where the data for each side starts, and its step.
_REPEATS: dict[str, Callable[[Dim, Dim], list[tuple[Dim, int]]]] = {
    "edge": lambda length, width: [(0, 0), (length - 1, 0)],
    "reflect": lambda length, width: [(width, -1), (length - 2, -1)],
    "wrap": lambda length, width: [(length - width, 1), (0, 1)],
}
