"""Filter kernels, and reading images between their pixels."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from engine.ops.namespace import Array, Namespace


class Tap(NamedTuple):
    """For each sample, one neighbouring pixel along an axis and its share of the result."""

    position: Array
    weight: Array


def triangle(xp: Namespace, distance: Array) -> Array:
    return xp.maximum(1 - xp.abs(distance), 0)


def cubic(xp: Namespace, distance: Array, a: float = -0.75) -> Array:
    """Keys' cubic convolution kernel."""
    d = xp.abs(distance)
    near = ((a + 2) * d - (a + 3)) * d * d + 1
    far = a * (d - 1) * (d - 2) ** 2
    return xp.where(d <= 1, near, xp.where(d < 2, far, 0))


def linear_taps(xp: Namespace, coordinates: Array) -> list[Tap]:
    below = xp.floor(coordinates)
    fraction = coordinates - below
    return [Tap(below, 1 - fraction), Tap(below + 1, fraction)]


def cubic_taps(xp: Namespace, coordinates: Array) -> list[Tap]:
    positions = (xp.floor(coordinates) + step for step in (-1, 0, 1, 2))
    return [Tap(position, cubic(xp, position - coordinates)) for position in positions]


class Sampler:
    """A batch of channels-first images, surrounded by zeros."""

    def __init__(self, xp: Namespace, images: Array) -> None:
        self._xp = xp
        self._sizes = images.shape[2:]
        border = [(0, 0), *[(1, 1)] * len(self._sizes), (0, 0)]
        padded = xp.pad(xp.moveaxis(images, 1, -1), border)
        self._pixels = padded.reshape(math.prod(padded.shape[:-1]), images.shape[1])

    def sample(self, image: Array, taps: Sequence[Sequence[Tap]]) -> Array:
        """The sum of `terms`."""
        return sum(self.terms(image, taps))

    def terms(self, image: Array, taps: Sequence[Sequence[Tap]]) -> Iterator[Array]:
        """The weighted pixels, for each way to choose one tap along every axis.

        The image numbers and the taps broadcast to the shape of the samples. Channels come last.
        """
        xp = self._xp
        for corner in itertools.product(*taps):
            index = image
            for size, tap in zip(self._sizes, corner, strict=True):
                # fmax and fmin also send NaN to the border.
                position = xp.fmin(xp.fmax(tap.position, -1), size).astype(xp.int64)
                index = index * (size + 2) + position + 1
            weight = reduce(xp.multiply, (tap.weight for tap in corner))
            yield xp.take(self._pixels, index, axis=0) * weight[..., None]
