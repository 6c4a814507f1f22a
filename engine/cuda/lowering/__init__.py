"""The lowerings that only a GPU has."""

from engine.cuda.lowering import convolution, counting, products  # noqa: F401
