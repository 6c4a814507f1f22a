"""Rewrites that hold on any device, each one function. Importing the package enables them all."""

import importlib
import pkgutil

from engine.graph.ir import Graph, Value
from engine.graph.rewrites.masks import masked_attentions
from engine.graph.rewrites.padding import skip_padding
from engine.graph.rewrites.rewriter import Rewriter
from engine.graph.rewrites.rows import skip_unused_rows

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)


class Rewriting:
    """A graph once the rules have run, and before any of its rows are skipped."""

    def __init__(
        self, graph: Graph, keeps_float16: bool = False, multiplies_bytes: bool = False
    ) -> None:
        self._g = g = Rewriter(
            always_runs=True, keeps_float16=keeps_float16, multiplies_bytes=multiplies_bytes
        )
        inputs = [Value(x.dtype, x.shape) for x in graph.inputs]
        self.graph = g.graph(inputs, g.inline(graph, inputs))
        self.attentions = masked_attentions(self.graph)

    def finish(self, packs_tokens: bool = True, lengths: Value | None = None) -> Graph:
        """See `skip_padding` for `lengths`."""
        graph = self.graph
        if packs_tokens and self.attentions:
            graph = skip_padding(self._g, graph, self.attentions, lengths)
        return skip_unused_rows(self._g, graph)


def rewrite(graph: Graph, multiplies_bytes: bool = False) -> Graph:
    """An equivalent graph, for the inputs that pass its guards."""
    return Rewriting(graph, multiplies_bytes=multiplies_bytes).finish()
