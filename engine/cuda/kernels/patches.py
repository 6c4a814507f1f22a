"""An image's patches as the rows of a matrix, which makes a convolution one product."""

from collections.abc import Sequence
from typing import NamedTuple

from engine.cuda.codegen.function import Variable
from engine.cuda.kernel import Kernel, dividing, vector_width
from engine.dims import Dim, product
from engine.runtime.view import View


class Bound(NamedTuple):
    """A cell is padding unless its coordinate on one axis of the image is within `length`."""

    coordinates: View
    """Shaped like the patches."""
    length: Dim


def unfold(matrix: View, patches: View, bounds: Sequence[Bound]) -> Kernel:
    """`[*pixels, depth]` from `[*pixels, *kernel, channel]`. Padding and spare depth are zeros."""
    k = Kernel("Unfold", threads=256)
    taps = patches.shape[matrix.ndim - 1 :]
    width = vector_width(matrix)
    together = dividing(width, taps[-1])  # channels of one cell
    for *pixel, first in k.vectors(matrix.shape, width):
        values = [Variable(k.constant(0, patches.dtype)) for _ in range(width)]
        for part in range(0, width, together):
            depth = k.index(first + part)
            position = [*pixel, *k.unravel(depth, taps)]
            is_inside = depth < k.size(product(taps))
            for coordinates, length in bounds:
                (coordinate,) = k.load(coordinates, position)
                is_inside = is_inside & (coordinate >= 0) & (coordinate < k.size(length))
            with k.when(is_inside):
                for i, loaded in enumerate(k.load(patches, position, together)):
                    values[part + i].value = loaded
        k.store(matrix, [*pixel, first], [x.value for x in values])
    return k
