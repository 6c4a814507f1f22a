"""From groups of nodes to kernels on views. Importing a module enables its operators."""

from engine.cpu.lowering import convolution, movement, products, reductions

__all__ = ["convolution", "movement", "products", "reductions"]
