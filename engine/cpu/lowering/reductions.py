"""Reductions, and the normalisations that are built on one."""

import operator
from collections.abc import Sequence

from engine.cpu.kernels.normalization import LayerNorm, Softmax
from engine.cpu.kernels.reductions import Reduce, Reduction
from engine.cpu.lowering.context import Context, gives_float32, lowers
from engine.graph.ir import Node
from engine.ops.axes import normalize_axis
from engine.ops.reductions import reduced_axes

_REDUCTIONS: dict[str, Reduction] = {
    "ReduceSum": "sum",
    "ReduceMean": "mean",
    "ReduceMax": "max",
    "ReduceMin": "min",
}


@lowers(*_REDUCTIONS, when=gives_float32)
def reduce(c: Context, node: Node) -> None:
    x, axes = c.view(node.inputs[0]), node.operands()[1]
    removed = reduced_axes(x.ndim, axes and axes.ints(), node.attributes["noop_with_empty_axes"])
    kept = [axis for axis in range(x.ndim) if axis not in removed]
    if node.attributes["keepdims"]:
        epilogue = c.epilogue(x.order).map(lambda view: view.transpose(kept))
    else:
        epilogue = c.epilogue(x.transpose(kept).order)
    c.launch(Reduce.of(epilogue, _REDUCTIONS[node.name], [x.transpose([*kept, *removed])]))


@lowers("Softmax", "LogSoftmax", when=gives_float32)
def softmax(c: Context, node: Node) -> None:
    x, axis = c.view(node.inputs[0]), node.attributes["axis"]
    epilogue = c.epilogue(x.order).map(lambda view: view.move_axis(axis, -1))
    c.launch(Softmax.of(epilogue, x.move_axis(axis, -1), node.name == "LogSoftmax"))


def _over_one_axis(node: Node) -> bool:
    x = node.operands()[0]
    spanned: Sequence[object] = x.shape[normalize_axis(node.attributes["axis"], x.ndim) : -1]
    return gives_float32(node) and x.dtype == node.output.dtype and all(dim == 1 for dim in spanned)


@lowers("LayerNormalization", "RMSNormalization", when=_over_one_axis)
def layer_norm(c: Context, node: Node) -> None:
    x, scale, *bias = node.reads()
    epilogue = c.epilogue()
    if bias:
        epilogue = epilogue.preceded_by(operator.add, c.view(bias[0]))
    if scale.scalar != 1:
        epilogue = epilogue.preceded_by(operator.mul, c.view(scale))
    centres = node.name == "LayerNormalization"
    c.launch(
        LayerNorm.of(epilogue, c.dense_along(c.view(x), -1), node.attributes["epsilon"], centres)
    )
