"""Rewrites that hold on any device. Each is one function, and importing its module enables it."""

from engine.graph.rewrites import attention, float16, normalization, products, simplify, sizes
from engine.graph.rewrites.rewriter import rewrite

__all__ = ["attention", "float16", "normalization", "products", "rewrite", "simplify", "sizes"]
