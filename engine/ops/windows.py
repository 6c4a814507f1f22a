"""The geometry of sliding windows, for convolutions and pools, on real or symbolic sizes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from engine.dims import Dim, Shape, ceil_divide, maximum
from engine.ops.choices import check_choice
from engine.ops.claims import CHECK, require_at_least, require_equal
from engine.ops.shapes import Assumptions

Ints = Sequence[int] | None
"""An attribute with a number for each spatial axis, or None for its default."""


@dataclass(frozen=True)
class Geometry:
    """Along each axis, tap `k` of window `i` is cell `i * stride + k * dilation - pad_before`."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads_before: Shape
    pads_after: Shape
    output: Shape

    @property
    def extents(self) -> tuple[int, ...]:
        """How many cells lie from a window's first tap to its last."""
        return _extents(self.kernel, self.dilations)

    def require_output(self, assume: Assumptions) -> None:
        for axis, length in enumerate(self.output, start=2):
            what = f"the output length on axis {axis}, for a kernel of {list(self.kernel)},"
            require_at_least(assume, length, 1, what)


@dataclass(frozen=True)
class Window(Geometry):
    """Each output cell reads one window of the input."""

    overhang: Shape
    """How far the last window reaches past `pads_after`, because of `ceil_mode`."""

    @classmethod
    def of(
        cls,
        sizes: Sequence[Dim],
        kernel_shape: Sequence[int],
        *,
        auto_pad: str = "NOTSET",
        pads: Ints = None,
        strides: Ints = None,
        dilations: Ints = None,
        ceil_mode: int = 0,
    ) -> Self:
        """`sizes` are the input's spatial ones. `require_output` says whether a window fits."""
        kernel, strides, dilations = _steps(len(sizes), kernel_shape, strides, dilations)
        declared = _declared_pads(len(sizes), auto_pad, pads)
        axes = []
        for i, (size, extent) in enumerate(zip(sizes, _extents(kernel, dilations), strict=True)):
            stride, (before, after) = strides[i], declared[i]
            overhang: Dim = 0
            if auto_pad.startswith("SAME"):
                output = ceil_divide(size, stride)
                missing = (output - 1) * stride + extent - size
                axes.append((*_halves(maximum(missing, 0), auto_pad), output, overhang))
                continue
            if ceil_mode and auto_pad == "NOTSET" and stride > 1:
                # A window may hang over the end, but not start in the padding there.
                output = (size + before + min(after - extent + stride - 1, -1)) // stride + 1
                overhang = maximum((output - 1) * stride + extent - before - size - after, 0)
            else:
                output = (size + before + after - extent) // stride + 1
            axes.append((before, after, output, overhang))
        return cls(kernel, strides, dilations, *zip(*axes, strict=True))


@dataclass(frozen=True)
class TransposedWindow(Geometry):
    """Each input cell adds to one window of the output. Taps that fall outside it are dropped.

    `pads_after` is negative where the output goes on past the last tap.
    """

    @classmethod
    def of(
        cls,
        sizes: Sequence[Dim],
        kernel_shape: Sequence[int],
        *,
        auto_pad: str = "NOTSET",
        pads: Ints = None,
        strides: Ints = None,
        dilations: Ints = None,
        output_padding: Ints = None,
        output_shape: Ints = None,
    ) -> Self:
        rank = len(sizes)
        kernel, strides, dilations = _steps(rank, kernel_shape, strides, dilations)
        declared = _declared_pads(rank, auto_pad, pads)
        extra = _per_axis("output_padding", output_padding, rank, least=0)
        if output_shape:
            # Some exporters include the batch and the channels.
            spatial = output_shape[2:] if len(output_shape) == rank + 2 else output_shape
            output_shape = _per_axis("output_shape", spatial, rank, least=1)
        axes = []
        for i, (size, extent) in enumerate(zip(sizes, _extents(kernel, dilations), strict=True)):
            reach = (size - 1) * strides[i] + extent
            before: Dim = declared[i][0]
            output = reach + extra[i] - sum(declared[i])
            if output_shape or auto_pad.startswith("SAME"):
                output = output_shape[i] if output_shape else size * strides[i]
                before, _ = _halves(maximum(reach + extra[i] - output, 0), auto_pad)
            axes.append((before, reach - before - output, output))
        return cls(kernel, strides, dilations, *zip(*axes, strict=True))


def _extents(kernel: Sequence[int], dilations: Sequence[int]) -> tuple[int, ...]:
    return tuple((taps - 1) * gap + 1 for taps, gap in zip(kernel, dilations, strict=True))


def _steps(
    rank: int, kernel_shape: Sequence[int], strides: Ints, dilations: Ints
) -> tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]:
    require_at_least(CHECK, rank, 1, "the number of spatial axes")
    require_equal(CHECK, len(kernel_shape), rank, "the length of kernel_shape")
    return (
        _per_axis("kernel_shape", kernel_shape, rank, least=1),
        _per_axis("strides", strides, rank, least=1),
        _per_axis("dilations", dilations, rank, least=1),
    )


def _per_axis(name: str, values: Ints, count: int, least: int) -> tuple[int, ...]:
    """An attribute whose default is its least value."""
    if not values:
        return (least,) * count
    require_equal(CHECK, len(values), count, f"the length of {name}")
    require_at_least(CHECK, min(values), least, f"a value in {name}")
    return tuple(values)


def _declared_pads(rank: int, auto_pad: str, pads: Ints) -> list[tuple[int, int]]:
    check_choice("auto_pad", auto_pad, ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
    widths = _per_axis("pads", pads if auto_pad == "NOTSET" else None, 2 * rank, least=0)
    return list(zip(widths[:rank], widths[rank:], strict=True))


def _halves(total: Dim, auto_pad: str) -> tuple[Dim, Dim]:
    less, more = total // 2, total - total // 2
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)
