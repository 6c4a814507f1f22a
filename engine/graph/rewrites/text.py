"""Preparing the tables of text operators once, instead of at every run."""

from engine.graph.ir import Node, Value
from engine.graph.rewrites.rewriter import Rewriter, rule


@rule("inferd.Lookup")
def hash_text_keys(g: Rewriter, node: Node) -> Value | None:
    """A binary search would compare each string, as a Python object, with many others."""
    values, keys, x = node.reads()
    if keys.constant is None or not keys.dtype == x.dtype == object:
        return None
    positions = {key: position for position, key in enumerate(keys.constant.tolist())}
    return g.LookupText(values, x, positions=positions)
