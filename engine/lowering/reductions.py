"""Reductions, and the normalisations that are built on one."""

import operator
from collections.abc import Sequence

from engine.dims import product, typical
from engine.graph.ir import Node
from engine.lowering.context import Context, Reduction, gives_floats, lowers
from engine.ops.axes import normalize_axis
from engine.ops.reductions import reduced_axes
from engine.runtime.epilogue import Epilogue
from engine.runtime.view import View

_LONGEST_IN_ONE_STAGE = 1024
_REDUCTIONS: dict[str, Reduction] = {
    "ReduceSum": "sum",
    "ReduceMean": "mean",
    "ReduceMax": "max",
    "ReduceMin": "min",
}


@lowers(*_REDUCTIONS, when=gives_floats)
def reduce(c: Context, node: Node) -> None:
    x, axes = c.view(node.inputs[0]), node.operands()[1]
    removed = reduced_axes(x.ndim, axes and axes.ints(), node.attributes["noop_with_empty_axes"])
    _reduce(c, _REDUCTIONS[node.name], [x], removed, node.attributes["keepdims"])


@lowers("inferd.Variance", when=gives_floats)
def variance(c: Context, node: Node) -> None:
    x, mean = map(c.view, node.inputs)
    _reduce(c, "variance", [x, mean.broadcast(x.shape)], node.attributes["axes"], keeps_axes=True)


def _reduce(
    c: Context, reduction: Reduction, inputs: list[View], removed: Sequence[int], keeps_axes: bool
) -> None:
    x = inputs[0]
    kept = [axis for axis in range(x.ndim) if axis not in removed]
    if keeps_axes:
        epilogue = c.epilogue(x.order).map(lambda view: view.transpose(kept))
    else:
        epilogue = c.epilogue(x.transpose(kept).order)
    outermost, *inner = [axis for axis in x.order if axis in removed and x.shape[axis] != 1] or [0]
    if inner and typical(product(x.shape[axis] for axis in removed)) > _LONGEST_IN_ONE_STAGE:
        # There may be too few results to share among threads, so each row gets one first.
        rows = x.transpose([*kept, outermost])
        partial = c.allocate(rows.shape, order=rows.order)
        by_row = [view.transpose([*kept, outermost, *inner]) for view in inputs]
        c.reduce(Epilogue.into(partial), reduction, by_row)
        c.reduce(epilogue, "mean" if reduction == "variance" else reduction, [partial])
    else:
        c.reduce(epilogue, reduction, [v.transpose([*kept, *removed]) for v in inputs])


@lowers("Softmax", "LogSoftmax", when=gives_floats)
def softmax(c: Context, node: Node) -> None:
    x, axis = c.view(node.inputs[0]), node.attributes["axis"]
    epilogue = c.epilogue(x.order).map(lambda view: view.move_axis(axis, -1))
    c.softmax(epilogue, x.move_axis(axis, -1), logarithm=node.name == "LogSoftmax")


def _over_one_axis(node: Node) -> bool:
    x = node.operands()[0]
    spanned: Sequence[object] = x.shape[normalize_axis(node.attributes["axis"], x.ndim) : -1]
    return gives_floats(node) and x.dtype == node.output.dtype and all(dim == 1 for dim in spanned)


@lowers("LayerNormalization", "RMSNormalization", when=_over_one_axis)
def layer_norm(c: Context, node: Node) -> None:
    x, scale, *bias = node.reads()
    epilogue = c.epilogue()
    if bias:
        epilogue = epilogue.preceded_by(operator.add, c.view(bias[0]))
    if scale.scalar != 1:
        epilogue = epilogue.preceded_by(operator.mul, c.view(scale))
    centres = node.name == "LayerNormalization"
    c.layer_norm(epilogue, c.dense_along(c.view(x), -1), node.attributes["epsilon"], centres)
