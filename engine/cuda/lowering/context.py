"""The GPU's kernels for the shared lowerings, and the table of its own."""

from collections.abc import Hashable, Sequence
from functools import partial
from itertools import count

from engine.cuda.codegen.printing import source
from engine.cuda.gpu import Gpu
from engine.cuda.kernel import Kernel
from engine.cuda.kernels.elementwise import elementwise, gather
from engine.cuda.kernels.normalization import layer_norm, softmax
from engine.cuda.kernels.patches import Bound, unfold
from engine.cuda.kernels.reductions import reduce
from engine.cuda.launch import Launch, start_kernel
from engine.cuda.lowering.matrices import Matrix, multiply, padded_length, weights
from engine.dims import Dim
from engine.lowering.context import SHARED, Context, Explain, Reduction
from engine.ops.namespace import HostArray
from engine.ops.shapes import static
from engine.runtime.epilogue import Epilogue
from engine.runtime.view import View

_failure_numbers = count(1)


class CudaContext(Context):
    lowerings = SHARED.new_child()

    def __init__(self, gpu: Gpu) -> None:
        super().__init__()
        self._gpu = gpu
        self.launches: list[Launch] = []
        self.failures: dict[int, tuple[str, Explain]] = {}

    def launch(self, k: Kernel, nonzero: Dim = 1) -> None:
        start = partial(start_kernel, self._gpu.compile(source(k), k.name), k.threads)
        arguments = [*k.arguments]
        self.launches.append(
            Launch(start, k.blocks, arguments, self.label, k.name, k.flops, nonzero)
        )

    def failure(self, explain: Explain) -> int:
        """The number by which a kernel reports it."""
        self.failures[number := next(_failure_numbers)] = self.label, explain
        return number

    def elementwise(self, epilogue: Epilogue, source: View | None = None) -> None:
        self.launch(elementwise(epilogue, source))

    def gather(
        self, epilogue: Epilogue, data: View, indices: View, axis: int, explain: Explain
    ) -> None:
        kernel = gather(epilogue, data, indices, axis, self.failure(explain))
        self.launch(kernel, nonzero=data.shape[axis])

    def reduce(self, epilogue: Epilogue, reduction: Reduction, inputs: Sequence[View]) -> None:
        self.launch(reduce(epilogue, reduction, inputs))

    def softmax(self, epilogue: Epilogue, x: View, logarithm: bool) -> None:
        self.launch(softmax(epilogue, x, logarithm))

    def layer_norm(self, epilogue: Epilogue, x: View, epsilon: float, centres: bool) -> None:
        self.launch(layer_norm(epilogue, x, epsilon, centres))

    def multiply_patches(
        self,
        epilogue: Epilogue,
        patches: View,
        key: Hashable,
        filters: HostArray,
        bounds: Sequence[Bound] = (),
    ) -> None:
        pixels, depth = epilogue.out.shape[:-1], filters[0, 0].size
        rows = None if bounds else patches.reshape((*pixels, depth))
        if not (rows and Matrix.of(rows, batch_axes=1)):
            rows = self.allocate((*pixels, padded_length(depth, patches.dtype)), patches.dtype)
            self.launch(unfold(rows, patches, bounds))
        matrices = filters.reshape(*filters.shape[:2], depth).mT
        laid_out = weights(self, (key, "filters"), matrices, rows.dtype, static(rows.shape[-1]))
        multiply(self, epilogue, rows, laid_out)


lowers = CudaContext.lowerings.lowers
