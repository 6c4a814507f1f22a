"""From groups of nodes to kernels on views: the lowerings that every device shares."""

from engine.lowering import convolution, movement, reductions, windows  # noqa: F401
