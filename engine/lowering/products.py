"""The operands of MatMul, alone or as the end of an attention block."""

from collections.abc import Sequence

from engine.graph.ir import Node, Value
from engine.lowering.context import Context
from engine.runtime.epilogue import Epilogue
from engine.runtime.formula import Formula
from engine.runtime.view import View


def as_matrices(c: Context, node: Node, a: View) -> tuple[Epilogue, View]:
    """The output and the left operand, with rows, columns and the same batch axes."""
    epilogue = c.epilogue()
    if node.operands()[1].ndim == 1:
        epilogue = epilogue.map(lambda view: view.insert_axes(view.ndim, (1,)))
    if a.ndim == 1:
        a = a.insert_axes(0, (1,))
        epilogue = epilogue.map(lambda view: view.insert_axes(view.ndim - 1, (1,)))
    return epilogue, a.broadcast((*epilogue.out.shape[:-1], a.shape[-1]))


def attention_parts(c: Context, node: Node) -> tuple[Epilogue, list[View], Formula, Formula | None]:
    """The output; queries, keys, values and masks; the formulas before Softmax and after it."""
    scores, softmax = c.group.feeders
    assert scores.anchor is not None
    operands = list(dict.fromkeys(scores.operands + softmax.operands))
    epilogue, (q, k, v) = heads(c, [*scores.anchor.inputs, node.inputs[1]])
    masks = [c.view(x).broadcast((*q.shape[:-1], k.shape[-1])) for x in operands]
    after = softmax.formula(operands) if softmax.chain else None
    return epilogue, [q, k, v, *masks], scores.formula(operands), after


def heads(c: Context, inputs: Sequence[Value | None]) -> tuple[Epilogue, list[View]]:
    """The output, and the queries, keys and values with all its batch axes."""
    batch = c.group.outputs[0].operand.shape[:-2]
    matrices = [view.broadcast((*batch, *view.shape[-2:])) for view in map(c.view, inputs)]
    # Laid out like the queries, the heads need no copy to be merged again.
    order = [*(axis for axis in matrices[0].order if axis <= len(batch)), len(batch) + 1]
    return c.epilogue(order), matrices
