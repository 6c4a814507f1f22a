"""GatherElements."""

from engine.cpu.kernels.elementwise import Gather
from engine.cpu.lowering.context import CpuContext, lowers
from engine.graph.ir import Node
from engine.ops.axes import normalize_axis
from engine.ops.gather import index_fault


@lowers("GatherElements")
def gather_elements(c: CpuContext, node: Node) -> None:
    data, indices = map(c.view, node.inputs)
    axis = normalize_axis(node.attributes["axis"], data.ndim)
    kernel = Gather.of_elements(c.epilogue(), data, indices, axis)
    c.launch(kernel, lambda index, size: index_fault(index, size(data.shape[axis]), axis))
