"""Rewrites that hold on any device, each one function. Importing the package enables them all."""

import importlib
import pkgutil

from engine.graph.ir import Graph, Value
from engine.graph.rewrites.padding import skip_padding
from engine.graph.rewrites.rewriter import Rewriter
from engine.graph.rewrites.rows import skip_unused_rows

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)


def rewrite(graph: Graph, packs_tokens: bool = True) -> Graph:
    """An equivalent graph, for the inputs that pass its guards."""
    g = Rewriter(always_runs=True)
    inputs = [Value(x.dtype, x.shape) for x in graph.inputs]
    simplified = g.graph(inputs, g.inline(graph, inputs))
    return skip_unused_rows(g, skip_padding(g, simplified) if packs_tokens else simplified)
