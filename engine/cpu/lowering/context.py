"""The CPU's kernels for the shared lowerings, and the table of its own."""

from collections.abc import Hashable, Sequence

import numpy as np

from engine.cpu.codegen.target import Target
from engine.cpu.kernel import Kernel
from engine.cpu.kernels.elementwise import Elementwise, Gather
from engine.cpu.kernels.matmul import MatMul
from engine.cpu.kernels.normalization import LayerNorm, LogSoftmax, Softmax
from engine.cpu.kernels.reductions import Reduce
from engine.cpu.lowering.integer_panels import packed_integers
from engine.cpu.lowering.panels import packed
from engine.cpu.program import Launch
from engine.dims import Dim
from engine.graph.ir import Node
from engine.lowering.context import SHARED, Context, Explain, Reduction
from engine.ops.namespace import HostArray
from engine.runtime.epilogue import Epilogue
from engine.runtime.view import View


def gives_float32(node: Node) -> bool:
    return [x.dtype for x in node.outputs] == [np.float32]


class CpuContext(Context):
    lowerings = SHARED.new_child()

    def __init__(self, target: Target, threads: Dim = 1) -> None:
        super().__init__()
        self.target, self.threads = target, threads
        self.launches: list[Launch] = []

    def launch(self, kernel: Kernel, explain: Explain | None = None) -> None:
        if kernel.tasks != 0:
            self.launches.append(Launch(kernel, self.label, explain))

    def elementwise(self, epilogue: Epilogue) -> None:
        self.launch(Elementwise.of(epilogue))

    def gather(
        self, epilogue: Epilogue, data: View, indices: View, axis: int, explain: Explain
    ) -> None:
        self.launch(Gather.of(epilogue, data, indices, axis), explain)

    def reduce(self, epilogue: Epilogue, reduction: Reduction, inputs: Sequence[View]) -> None:
        self.launch(Reduce.of(epilogue, reduction, inputs))

    def softmax(self, epilogue: Epilogue, x: View, logarithm: bool) -> None:
        self.launch((LogSoftmax if logarithm else Softmax).of(epilogue, x))

    def layer_norm(self, epilogue: Epilogue, x: View, epsilon: float, centres: bool) -> None:
        self.launch(LayerNorm.of(epilogue, x, epsilon, centres))

    def multiply_patches(
        self, epilogue: Epilogue, patches: View, key: Hashable, filters: HostArray
    ) -> None:
        def matrices() -> HostArray:
            return filters.reshape(*filters.shape[:2], -1).swapaxes(1, 2)

        shape = len(filters), filters[0, 0].size, filters.shape[1]
        pack = packed if filters.dtype.kind == "f" else packed_integers
        self.launch(MatMul.of(epilogue, patches, pack(self, (key, "filters"), shape, matrices)))


lowers = CpuContext.lowerings.lowers
