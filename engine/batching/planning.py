"""Finishing a graph's rewriting so that its plan serves merged requests too."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.batching.merging import Batching, Merging, Ragged
from engine.batching.proof import find_rows, find_tokens
from engine.batching.tracing import MixedError
from engine.dims import new_symbol, symbols_in
from engine.graph.ir import Graph, Value
from engine.graph.rewrites import Rewriting
from engine.runtime.plan import Run
from engine.runtime.sizes import Symbols
from engine.signature import Signature

_NO_LENGTHS = np.empty(0, np.int64)


def finish_with_batching(
    rewriting: Rewriting, signature: Signature, packs_tokens: bool
) -> tuple[Graph, Batching]:
    """The graph may have one more input than the model, for which see `WithLengths`."""
    graph, attentions = rewriting.graph, rewriting.attentions if packs_tokens else None
    try:
        rows = find_rows(graph, signature)
    except MixedError as error:
        return rewriting.finish(packs_tokens), Batching(str(error))
    measure = Symbols(graph.guards).measure(graph.inputs)

    mask = graph.inputs.index(attentions.mask) if attentions else 0
    tokens = attentions and rows.inputs[mask] == 0 and find_tokens(graph, signature, attentions)
    if not tokens:
        return rewriting.finish(packs_tokens), Merging(signature, rows, None, measure)
    has_every_token = any(axis is not None for axis in tokens.outputs)
    lengths = Value(_NO_LENGTHS.dtype, (new_symbol(),)) if has_every_token else None
    packed = rewriting.finish(lengths=lengths)
    ragged = Ragged(tokens, mask, tells_lengths=lengths in packed.inputs)
    is_worthwhile = not _multiplies_padding(packed, graph.inputs[mask])
    return packed, Merging(signature, rows, ragged if is_worthwhile else None, measure)


def _multiplies_padding(graph: Graph, mask: Value) -> bool:
    length = set(symbols_in(mask.operand.shape[1:]))
    products = (node for node in graph.nodes if node.name in ("MatMul", "inferd.RaggedAttention"))
    return any(length.intersection(node.output.symbols()) for node in products)


@dataclass(frozen=True)
class WithLengths:
    """Runs a plan whose last input is the length of each row, which only merged requests give."""

    run: Run
    inputs: int

    def __call__(self, inputs: Sequence[Any], *arguments: Any, **options: Any) -> list[Any]:
        return self.run([*inputs, _NO_LENGTHS][: self.inputs], *arguments, **options)
