"""The lowerings that only a GPU has."""

from engine.cuda.lowering import convolution, products  # noqa: F401
