"""numpy's results from CuPy, for the functions that it lacks, rounds badly or waits in."""

from collections.abc import Sequence
from typing import Any

from engine.ops.namespace import Array, Namespace


class CupyFunctions(Namespace):
    is_device = True

    def fmod(self, a: Array, b: Any) -> Array:
        """CuPy's takes integers through float64."""
        if a.dtype.kind == "f":
            return self._arrays.fmod(a, b)
        floored = a % b
        return self.where((floored != 0) & ((floored < 0) != (a < 0)), floored - b, floored)

    def mod(self, a: Array, b: Array) -> Array:
        """CuPy's is `a - floor(a / b) * b`, which for floats cancels."""
        if a.dtype.kind != "f":
            return a % b
        truncated = self.fmod(a, b)
        crosses = (truncated != 0) & ((truncated < 0) != (b < 0))
        return self.copysign(self.where(crosses, truncated + b, truncated), b)

    def pad(self, x: Array, widths: Sequence[tuple[int, int]], mode: str = "constant") -> Array:
        """CuPy's loses the period of a border that is wider than the data."""
        if mode == "constant":
            return self._arrays.pad(x, widths)
        for axis, (before, after) in enumerate(widths):
            if before or after:
                last = x.shape[axis] - 1
                source = self.arange(-before, last + 1 + after)
                if mode == "edge":
                    source = source.clip(0, last)
                elif mode == "reflect":
                    source = last - self.abs(source % (2 * last or 1) - last)
                x = x.take(source, axis)  # It wraps.
        return x

    def sliding_windows(self, x: Array, lengths: Sequence[int], axes: Sequence[int]) -> Array:
        """CuPy's copies the lengths to the device, and waits to read each one back."""
        counts = list(x.shape)
        for axis, length in zip(axes, lengths, strict=True):
            counts[axis] -= length - 1
            if counts[axis] < 1:
                raise ValueError(f"a window of {length} does not fit axis {axis} of {x.shape}")
        strides = (*x.strides, *(x.strides[axis] for axis in axes))
        return self.lib.stride_tricks.as_strided(x, (*counts, *lengths), strides)

    def combine_at(self, ufunc: str, target: Array, index: tuple[Array, ...], terms: Array) -> None:
        """CuPy has no atomic product or small integer, and its extremes drop NaN and digits."""
        combine = getattr(self, ufunc)
        if ufunc == "add" and target.itemsize >= 4 and target.dtype.kind != "c":
            combine.at(target, index, terms)
            return
        cells = self.arange(target.size).reshape(target.shape)[index]
        if not cells.size:
            return
        order = self.argsort(cells.ravel())
        totals, cells = self.broadcast_to(terms, cells.shape).ravel()[order], cells.ravel()[order]
        # The terms of a cell are now adjacent. Each round doubles how many a total holds.
        for reach in (1 << power for power in range((len(cells) - 1).bit_length())):
            joined = combine(totals[:-reach], totals[reach:])
            totals[reach:] = self.where(cells[:-reach] == cells[reach:], joined, totals[reach:])
        complete = totals[self.searchsorted(cells, cells, "right") - 1]
        flat = target.reshape(-1)
        flat[cells] = combine(flat[cells], complete)
