"""Resize and Upsample, as one filter pass along each axis that changes."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache, partial, reduce
from typing import Any

import numpy as np

from engine.dims import Dim, Shape
from engine.ops.axes import normalize_axes
from engine.ops.broadcasting import along
from engine.ops.choices import check_choice, choose
from engine.ops.interpolation import cubic, triangle
from engine.ops.namespace import NUMPY, Array, HostArray, Namespace
from engine.ops.private import PRIVATE
from engine.ops.shapes import Assumptions, Operand, UnknowableError, static
from engine.ops.table import op, shape_of

TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
"""How many inputs an output reads along one axis, without antialiasing."""

_LONGEST_REMEMBERED = 1 << 13

ROUNDINGS: dict[str, Callable[[HostArray], HostArray]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class Stretch:
    """What happens to one axis."""

    axis: int
    old: int
    new: int
    scale: Fraction | np.float32
    """Exact when it comes from sizes, so that ties between two pixels are seen as ties."""
    crop: Sequence[float]

    def sources(self, transformation: str) -> HostArray:
        """The input coordinate of each output position."""
        position = np.arange(self.new, dtype=np.float64)
        match transformation:
            case "asymmetric":
                return self._unscale(position)
            case "tf_half_pixel_for_nn":
                return self._unscale(position + 0.5)
            case "pytorch_half_pixel" | "align_corners" if self.new == 1:
                return position
            case "half_pixel" | "pytorch_half_pixel":
                return self._unscale(position + 0.5) - 0.5
            case "half_pixel_symmetric":
                margin = (self.old - float(self.new / self.scale)) / 2
                return margin + self._unscale(position + 0.5) - 0.5
            case "align_corners":
                return position * (self.old - 1) / (self.new - 1)
            case "tf_crop_and_resize":
                start, end = (edge * (self.old - 1) for edge in self.crop)
                if self.new == 1:
                    return np.array([(start + end) / 2])
                return np.linspace(start, end, self.new)
        raise ValueError(f"coordinate_transformation_mode {transformation!r} is unknown")

    def tables(self, transformation: str, options: tuple[Any, ...]) -> tuple[HostArray, HostArray]:
        """The result of `_taps`. Short ones are remembered, so that a device keeps its copy."""
        is_short = max(self.old, self.new) <= _LONGEST_REMEMBERED
        make = _tables if is_short else _tables.__wrapped__
        return make(self.old, self.new, self.scale, tuple(self.crop), transformation, options)

    def _unscale(self, position: HostArray) -> HostArray:
        if isinstance(self.scale, Fraction):
            return np.asarray(position * self.scale.denominator / self.scale.numerator)
        # Dividing in the scale's own precision undoes its rounding: 3 / 0.6 is 5, not 4.9999998.
        return (position.astype(np.float32) / self.scale).astype(np.float64)


@op("Resize", since=11, host=["roi", "scales", "sizes"])
def resize(
    xp: Namespace,
    x: Array,
    roi: HostArray | None = None,
    scales: HostArray | None = None,
    sizes: HostArray | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Array:
    check_choice("mode", mode, tuple(TAPS))
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    stretches = _plan(
        x.shape, axes, roi if crops else None, scales, sizes, keep_aspect_ratio_policy
    )
    y = x if mode == "nearest" else x.astype(np.promote_types(x.dtype, np.float32), copy=False)
    outside = []
    for stretch in sorted(stretches, key=_cheapest_first):
        if stretch.new == stretch.old and not crops and stretch.scale == 1:
            continue
        blur = max(1.0, 1 / float(stretch.scale)) if antialias and stretch.new else 1.0
        options = mode, nearest_mode, cubic_coeff_a, exclude_outside, blur
        tables = stretch.tables(coordinate_transformation_mode, options)
        y = _filter(xp, y, stretch.axis, *map(xp.resident, tables))
        if crops:
            sources = stretch.sources(coordinate_transformation_mode)
            outside.append(along((sources < 0) | (sources > stretch.old - 1), stretch.axis, x.ndim))
    for mask in outside:
        y = xp.where(xp.asarray(mask), xp.full((), extrapolation_value).astype(y.dtype), y)
    if x.dtype.kind in "iu" and mode != "nearest":
        limits = np.iinfo(x.dtype)
        y = xp.clip(xp.rint(y), limits.min, limits.max)
    return y.astype(x.dtype, copy=False)


@op("Resize", since=10, host=["scales"])
@op("Upsample", since=7, host=["scales"])
def upsample(xp: Namespace, x: Array, scales: HostArray, *, mode: str = "nearest") -> Array:
    """These versions leave the coordinates open. This is what their runtimes settled on."""
    stretch = partial(resize, xp, coordinate_transformation_mode="asymmetric")
    if mode != "nearest":
        return stretch(x, None, scales, mode="linear" if mode == "bilinear" else mode)
    shrunk = stretch(x, None, np.minimum(scales, 1), nearest_mode="ceil")
    return stretch(shrunk, None, np.maximum(scales, 1), nearest_mode="floor")


@op("Upsample")
def upsample_image(
    xp: Namespace, x: Array, *, height_scale: float, width_scale: float, mode: str = "nearest"
) -> Array:
    return upsample(xp, x, np.array([1, 1, height_scale, width_scale], np.float32), mode=mode)


@shape_of(resize)
def resize_shape(
    assume: Assumptions,
    x: Operand,
    roi: Operand | None = None,
    scales: Operand | None = None,
    sizes: Operand | None = None,
    *,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    keep_aspect_ratio_policy: str = "stretch",
    **_: Any,
) -> Shape:
    axes = normalize_axes(range(x.ndim) if axes is None else axes, x.ndim)
    scales, sizes = (None if v is None or v.shape == (0,) else v for v in (scales, sizes))
    if sizes is not None and scales is None and keep_aspect_ratio_policy == "stretch":
        lengths = sizes.dims()
        _check_count("sizes", len(lengths), len(axes))
        for length in lengths:
            assume.at_least(length, 0)
    elif scales is not None and sizes is None:
        if coordinate_transformation_mode == "tf_crop_and_resize":
            raise UnknowableError
        _check_count("scales", len(scales.dims()), len(axes))
        pairs = zip(axes, scales.dims(), strict=True)
        lengths = [_scaled(x.shape[axis], scale) for axis, scale in pairs]
    else:
        raise UnknowableError
    resized = dict(zip(axes, lengths, strict=True))
    for axis, length in resized.items():
        if length != x.shape[axis]:
            assume.at_least(x.shape[axis], 1)
    return tuple(resized.get(axis, length) for axis, length in enumerate(x.shape))


@shape_of(upsample)
def upsample_shape(assume: Assumptions, x: Operand, scales: Operand, **_: Any) -> Shape:
    return resize_shape(assume, x, None, scales)


def _scaled(length: Dim, scale: Any) -> Dim:
    """Round the product down. A scale that float32 only approximates multiplies in float32."""
    if not 0 < scale < math.inf:
        raise ValueError(f"scale {scale} is not a positive number")
    numerator, denominator = float(scale).as_integer_ratio()
    if denominator <= 1024:
        return length * int(numerator) // int(denominator)
    return int(np.float32(static(length)) * np.float32(scale))


def _plan(
    shape: Sequence[int],
    axes: Sequence[int] | None,
    roi: HostArray | None,
    scales: HostArray | None,
    sizes: HostArray | None,
    policy: str,
) -> list[Stretch]:
    axes = normalize_axes(range(len(shape)) if axes is None else axes, len(shape))
    old = [shape[axis] for axis in axes]
    roi = _per_axis("roi", roi, 2 * len(axes))
    crops = [(0, 1)] * len(axes) if roi is None else roi.reshape(2, -1).T.tolist()
    scales, sizes = _per_axis("scales", scales, len(axes)), _per_axis("sizes", sizes, len(axes))
    factors: Sequence[Fraction | np.float32]
    if scales is not None and sizes is None:
        factors = list(scales.astype(np.float32))
        extents = (end - start for start, end in crops)
        new = [static(_scaled(n, s * e)) for n, s, e in zip(old, factors, extents, strict=True)]
    elif sizes is not None and scales is None:
        new, factors = _fit(old, sizes.tolist(), policy)
    else:
        raise ValueError("exactly one of scales and sizes must be given")
    return list(map(Stretch, axes, old, new, factors, crops))


def _per_axis(name: str, values: HostArray | None, count: int) -> HostArray | None:
    """An empty tensor stands for an omitted one."""
    if values is None or values.size == 0:
        return None
    _check_count(name, values.size, count)
    return values.ravel()


def _check_count(name: str, given: int, needed: int) -> None:
    if given != needed:
        raise ValueError(f"{name} has {given} values where {needed} are needed")


def _fit(old: list[int], sizes: list[int], policy: str) -> tuple[list[int], list[Fraction]]:
    pairs = list(zip(old, sizes, strict=True))
    if any(size < 0 or (size and not length) for length, size in pairs):
        raise ValueError(f"cannot resize {old} to {sizes}")
    ratios = [Fraction(size, length) if length else Fraction(1) for length, size in pairs]
    check_choice("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller"))
    if policy == "stretch":
        return sizes, ratios
    ratio = min(ratios) if policy == "not_larger" else max(ratios)
    return [math.floor(ratio * length + Fraction(1, 2)) for length in old], [ratio] * len(old)


def _cheapest_first(stretch: Stretch) -> tuple[bool, int]:
    """Shrink before growing, and gather along inner axes, which is slow, while data is small."""
    grows = stretch.new > stretch.old
    return grows, -stretch.axis if grows else stretch.axis


@lru_cache(maxsize=256, typed=True)
def _tables(
    old: int, new: int, scale: Any, crop: Any, transformation: str, options: tuple[Any, ...]
) -> tuple[HostArray, HostArray]:
    return _taps(Stretch(0, old, new, scale, crop).sources(transformation), old, *options)


def _taps(
    sources: HostArray,
    length: int,
    mode: str,
    nearest_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
    blur: float = 1.0,
) -> tuple[HostArray, HostArray]:
    """The positions that each output reads and their weights, both as `[tap, output]`."""
    if mode == "nearest":
        positions = choose("nearest_mode", nearest_mode, ROUNDINGS)(sources)[None]
        weights = np.ones_like(positions)
    else:
        kernel = triangle if mode == "linear" else partial(cubic, a=cubic_coeff_a)
        reach = math.ceil(TAPS[mode] // 2 * blur)
        positions = np.floor(sources) + np.arange(1 - reach, reach + 1)[:, None]
        weights = kernel(NUMPY, (positions - sources) / blur)
        if exclude_outside:
            weights *= (positions >= 0) & (positions < length)
    return positions.astype(np.int64).clip(0, length - 1), weights / weights.sum(axis=0)


def _filter(xp: Namespace, x: Array, axis: int, positions: Array, weights: Array) -> Array:
    taken = (xp.take(x, position, axis=axis) for position in positions)
    if len(positions) == 1:
        return next(taken)
    factors = (along(weight, axis, x.ndim) for weight in weights.astype(x.dtype))
    return reduce(operator.iadd, map(operator.mul, taken, factors))


@op("ResizeTaps", domain=PRIVATE, on_host=True)
def resize_taps(
    xp: Namespace,
    lengths: HostArray,
    *,
    scale: float | None,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
) -> tuple[HostArray, HostArray]:
    """The tables that resize one axis, from its old and new length."""
    options = mode, nearest_mode, cubic_coeff_a, exclude_outside
    return _axis_tables(*lengths.tolist(), scale, coordinate_transformation_mode, options)


@lru_cache(maxsize=64)
def _axis_tables(
    old: int, new: int, scale: float | None, transformation: str, options: tuple[Any, ...]
) -> tuple[HostArray, HostArray]:
    ratio = _fit([old], [new], "stretch")[1][0] if scale is None else np.float32(scale)
    positions, weights = Stretch(0, old, new, ratio, (0, 1)).tables(transformation, options)
    return positions, weights.astype(np.float32)


@shape_of(resize_taps)
def resize_taps_shapes(
    assume: Assumptions, lengths: Operand, *, mode: str, **_: Any
) -> list[Shape]:
    return [(TAPS[mode], lengths.dims()[1])] * 2
