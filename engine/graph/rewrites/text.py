"""Preparing the tables of text operators once, instead of at every run."""

from engine.graph.ir import Node, Value
from engine.graph.rewrites.rewriter import Rewriter, made_by, rule
from engine.graph.rewrites.rows import again
from engine.graph.rewrites.simplify import RESHAPES
from engine.ops import table
from engine.ops.private import PRIVATE
from engine.ops.text import CASE_CHANGES, splitter


@rule("inferd.Lookup")
def hash_text_keys(g: Rewriter, node: Node) -> Value | None:
    """A binary search would compare each string, as a Python object, with many others."""
    values, keys, x = node.reads()
    if keys.constant is None or not keys.dtype == x.dtype == object:
        return None
    positions = {key: position for position, key in enumerate(keys.constant.tolist())}
    return g.LookupText(values, x, positions=positions)


@rule("inferd.CountNgrams")
def number_tokens_in_one_step(g: Rewriter, node: Node) -> Value | None:
    """The steps before the counting each cost more to call than to do, for one short text."""
    lookup = made_by(node.inputs[0], "inferd.LookupText")
    tokenizer = lookup and made_by(lookup.inputs[1], "com.microsoft.Tokenizer")
    if not (lookup and tokenizer and node.has_proven_shapes):
        return None
    given, positions = tokenizer.attributes, lookup.attributes["positions"]
    if given["mark"] or given["pad_value"] in positions:
        return None
    try:
        split = splitter(given["mincharnum"], tuple(given["separators"]), given["tokenexp"])
    except ValueError:
        return None  # the run will report it

    (texts,), case = tokenizer.reads(), "NONE"
    normalizer = made_by(texts, "StringNormalizer")
    if normalizer and normalizer.attributes["case_change_action"] in CASE_CHANGES:
        (texts,), case = normalizer.reads(), normalizer.attributes["case_change_action"]
    if reshape := made_by(texts, *RESHAPES):
        texts = next(reshape.reads())
    *numbers, unknown = lookup.operands()[0].ints()
    attributes = {
        "change_case": CASE_CHANGES[case],
        "split": split,
        "numbers": {token: numbers[position] for token, position in positions.items()},
        "unknown": unknown,
    }
    operator = table.find("NumberTokens", PRIVATE)
    assert operator is not None
    (tokens,) = g.add(operator, [texts], attributes, [Value(lookup.output.dtype)])
    (counts,) = again(g, node, tokens, *[*node.reads()][1:])
    return g.reshape(counts, node.output.operand.shape)
