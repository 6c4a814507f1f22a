"""ArgMax and ArgMin."""

from engine.cpu.kernels.search import ArgExtreme
from engine.cpu.lowering.context import CpuContext, lowers
from engine.graph.ir import Node
from engine.ops.axes import normalize_axis


@lowers("ArgMax", "ArgMin")
def arg_extreme(c: CpuContext, node: Node) -> None:
    x = c.view(node.inputs[0])
    axis = normalize_axis(node.attributes["axis"], x.ndim)
    epilogue = c.epilogue()
    if node.attributes["keepdims"]:
        kept = [other for other in range(x.ndim) if other != axis]
        epilogue = epilogue.map(lambda view: view.transpose(kept))
    largest, backward = node.name == "ArgMax", bool(node.attributes["select_last_index"])
    c.launch(ArgExtreme.of(epilogue, x.move_axis(axis, -1), largest=largest, backward=backward))
