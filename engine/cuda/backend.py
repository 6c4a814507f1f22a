"""Decides which nodes get kernels on a GPU, and makes plans that run there."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

from engine.cuda.codegen.formulas import can_emit
from engine.cuda.codegen.printing import TYPES
from engine.cuda.gpu import Gpu
from engine.cuda.lowering.context import CudaContext
from engine.cuda.lowering.products import small_head_attention
from engine.cuda.program import Program
from engine.cuda.weights import Weights
from engine.dims import Symbol
from engine.errors import InputError
from engine.graph.ir import Graph, Node, Value
from engine.graph.rewrites.siblings import merge_sibling_products
from engine.runtime.fusion import Group, formula_of
from engine.runtime.placement import Placement
from engine.runtime.plan import Compiled, Plan, Run, own
from engine.runtime.schedule import Stage, stages
from engine.runtime.steps import Profile


@dataclass(frozen=True)
class CudaBackend:
    gpu: Gpu
    weights: Weights = field(default_factory=Weights)

    keeps_float16: ClassVar[bool] = True
    multiplies_bytes: ClassVar[bool] = False
    packs_tokens: ClassVar[bool] = False
    """The count of real tokens would differ from run to run, and no graph be replayed."""

    def plan(self, graph: Graph, has_kernels: bool = True) -> Plan:
        """Without kernels, it runs each node's operator function on CuPy."""
        if has_kernels:
            graph = merge_sibling_products(graph)
        plan = self.gpu.run(partial(Plan, graph, self.gpu.xp, self if has_kernels else None))
        plan.run = _OnGpu(self.gpu, plan.run, plan.output_is_new)
        plan.output_is_new = [True] * len(graph.outputs)
        return plan

    def stages(self, graph: Graph, placement: Placement) -> list[Stage]:
        role = partial(_role, placement)
        return stages(graph, role, [small_head_attention] if self.gpu.has_tensor_cores else [])

    def compile(
        self, groups: Sequence[Group], outputs: Sequence[Value], symbols: Sequence[Symbol]
    ) -> Compiled:
        c = CudaContext(self.gpu)
        results = c.lower_all(groups, outputs)
        weights = {
            buffer: self.weights.upload(buffer, c.constants.get(buffer))
            for buffer in dict.fromkeys(x for launch in c.launches for x in launch.buffers)
            if buffer.fill or buffer in c.constants
        }
        program = Program(c.launches, [*c.inputs.values()], results, weights, c.failures, symbols)
        return Compiled(program, [*c.inputs])


def _role(placement: Placement, node: Node) -> str | None:
    values = [*node.reads(), *node.outputs]
    if not (placement.namespace(node).is_device and all(x.dtype in TYPES for x in values)):
        return None
    if node.operator.elementwise:
        formula = formula_of(node)
        return "elementwise" if formula and can_emit(formula) else None
    return CudaContext.lowerings.role(node)


@dataclass(frozen=True)
class _OnGpu:
    """A plan's function, run in a lane. Given any CuPy array, it acts as CuPy's own functions do.

    That is, it runs on the caller's current stream and gives CuPy arrays.
    """

    gpu: Gpu
    run: Run
    output_is_new: Sequence[bool]

    def __call__(self, inputs: Sequence[Any], profile: Profile | None = None) -> list[Any]:
        numbers = {array.device.id for array in self._device_arrays(inputs)}
        if others := numbers - {self.gpu.number}:  # A kernel that read one would end all runs.
            raise InputError(f"an input is on cuda:{min(others)}, and the model on {self.gpu.name}")
        stays = bool(numbers)
        return self.gpu.run(partial(self._results, inputs, profile, stays), on_callers_stream=stays)

    def _results(self, inputs: Sequence[Any], profile: Profile | None, stays: bool) -> list[Any]:
        pairs = zip(self.run(inputs, profile), self.output_is_new, strict=True)
        return [self._handed_over(result, is_new, stays) for result, is_new in pairs]

    def _handed_over(self, result: Any, is_new: bool, stays: bool) -> Any:
        """Where the caller wants it, and sharing memory with nothing."""
        if isinstance(result, list):
            return [self._handed_over(item, is_new, stays) for item in result]
        moved = self.gpu.xp.upload(result) if stays else self.gpu.xp.download(result)
        if is_new or moved is not result:
            return moved
        return result.copy() if isinstance(result, self.gpu.cupy.ndarray) else own(result)

    def _device_arrays(self, values: Sequence[Any]) -> Iterator[Any]:
        for value in values:
            if isinstance(value, list):
                yield from self._device_arrays(value)
            elif isinstance(value, self.gpu.cupy.ndarray):
                yield value
