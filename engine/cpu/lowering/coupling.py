"""The one step of an SVM that standard operators cannot spell."""

from engine.cpu.kernel import Blocks
from engine.cpu.kernels.coupling import CoupleProbabilities
from engine.cpu.kernels.epilogue import Store
from engine.cpu.lowering.context import CpuContext, lowers
from engine.graph.ir import Node
from engine.runtime.view import Loops


@lowers("inferd.CoupleProbabilities")
def couple_probabilities(c: CpuContext, node: Node) -> None:
    x, epilogue, classes = c.view(node.inputs[0]), c.epilogue(), node.attributes["classes"]
    loops = Loops.over([*epilogue.views, x], [0])
    rows, columns = Blocks.worth_a_task(loops.count, classes**2), Blocks(classes, classes)
    c.launch(
        CoupleProbabilities(
            Store.of(epilogue), loops, rows, columns, x.start, x.strides[1], classes
        )
    )
