"""Fourier transforms and mel filters. Complex numbers are pairs along a last axis."""

from typing import NoReturn

import numpy as np

from engine.dims import Shape
from engine.ops.axes import normalize_axis
from engine.ops.namespace import Array, HostArray, Namespace
from engine.ops.precision import dtype_of, widen
from engine.ops.shapes import Assumptions, Operand, UnknowableError, static
from engine.ops.table import op, shape_of


@op("DFT", host=["dft_length", "axis"])
def dft(
    xp: Namespace,
    x: Array,
    dft_length: HostArray | None = None,
    axis: HostArray | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Array:
    along = _signal_axis(-2 if axis is None else axis.item(), x.ndim)
    length = None if dft_length is None else dft_length.item()
    signal = _from_pairs(widen(x))
    if not inverse:
        return _to_pairs(xp, _spectrum(xp, signal, length, along, onesided)).astype(x.dtype)
    if onesided:
        return xp.fft.irfft(signal, length, along)[..., None].astype(x.dtype)
    return _to_pairs(xp, xp.fft.ifft(signal, length, along)).astype(x.dtype)


@shape_of(dft)
def dft_shape(
    assume: Assumptions,
    x: Operand,
    dft_length: Operand | None = None,
    axis: Operand | None = None,
    **_: int,
) -> NoReturn:
    for given in [-2] if axis is None else axis.ints():
        _signal_axis(given, x.ndim)
    raise UnknowableError


def _signal_axis(axis: int, rank: int) -> int:
    axis = normalize_axis(axis, rank)
    if axis == rank - 1:
        raise ValueError(f"axis {axis} holds the real and imaginary parts")
    return axis


@op("STFT", host=["frame_step", "frame_length"])
def stft(
    xp: Namespace,
    x: Array,
    frame_step: HostArray,
    window: Array | None = None,
    frame_length: HostArray | None = None,
    *,
    onesided: int = 1,
) -> Array:
    # PyTorch exports a real signal without its last axis.
    signal = widen(x) if x.ndim == 2 else _from_pairs(widen(x))
    step, length = frame_step.item(), signal.shape[1] if window is None else len(window)
    if frame_length is not None:
        if window is not None and frame_length.item() != length:
            raise ValueError(f"frame_length is {frame_length.item()}, but the window has {length}")
        length = frame_length.item()
    if step < 1 or not 0 < length <= signal.shape[1]:
        raise ValueError(f"cannot cut {signal.shape[1]} samples in frames of {length} every {step}")
    frames = xp.sliding_windows(signal, [length], [1])[:, ::step]
    if window is not None:
        frames = frames * widen(window)
    return _to_pairs(xp, _spectrum(xp, frames, length, -1, onesided)).astype(x.dtype, copy=False)


@shape_of(stft)
def stft_shape(
    assume: Assumptions,
    x: Operand,
    frame_step: Operand,
    window: Operand | None = None,
    frame_length: Operand | None = None,
    *,
    onesided: int = 1,
) -> Shape:
    """For a real signal and a fixed frame."""
    lengths = {*(frame_length.ints() if frame_length else ()), *(window.shape if window else ())}
    steps = frame_step.ints()
    if x.ndim < 2 or x.shape[2:] not in ((), (1,)) or len(lengths) != 1 or len(steps) != 1:
        raise UnknowableError
    length, step = static(lengths.pop()), steps[0]
    if min(length, step) < 1 or (window and window.ndim != 1):
        raise UnknowableError
    assume.at_least(x.shape[1], length)
    return x.shape[0], (x.shape[1] - length) // step + 1, length // 2 + 1 if onesided else length, 2


@op("MelWeightMatrix", on_host=True)
def mel_weight_matrix(
    xp: Namespace,
    bands: HostArray,
    dft_length: HostArray,
    sample_rate: HostArray,
    lowest: HostArray,
    highest: HostArray,
    *,
    output_datatype: int = 1,
) -> Array:
    length, rate = dft_length.item(), sample_rate.item()
    if not 0 <= lowest.item() <= highest.item() or rate <= 0:
        raise ValueError(f"no bands lie from {lowest} to {highest} Hz at {rate} samples a second")
    # The mel scale is the logarithm of 700 + hertz, so equal steps on it are equal ratios.
    hertz = np.geomspace(700 + lowest.item(), 700 + highest.item(), bands.item() + 2, False) - 700
    edges = xp.asarray((length + 1) * hertz.clip(0) // rate)
    start, peak, end = edges[:-2], edges[1:-1], edges[2:]
    bins = xp.arange(length // 2 + 1)[:, None]
    slope = xp.where(bins < peak, (bins - start) / (peak - start), (end - bins) / (end - peak))
    return xp.where(bins == peak, 1, xp.maximum(slope, 0)).astype(dtype_of(output_datatype))


def _spectrum(xp: Namespace, signal: Array, length: int | None, axis: int, onesided: int) -> Array:
    if onesided and signal.dtype.kind == "c":
        raise ValueError("a one-sided transform needs a real signal")
    return (xp.fft.rfft if onesided else xp.fft.fft)(signal, length, axis)


def _from_pairs(x: Array) -> Array:
    if x.shape[-1] not in (1, 2):
        raise ValueError(f"the last axis has length {x.shape[-1]}, not 1 (real) or 2 (complex)")
    return x[..., 0] if x.shape[-1] == 1 else x[..., 0] + 1j * x[..., 1]


def _to_pairs(xp: Namespace, z: Array) -> Array:
    return xp.stack([z.real, z.imag], axis=-1)
