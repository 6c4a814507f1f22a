"""Decides which nodes get generated kernels, and compiles each run of them into a program."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from engine.cpu.codegen.formulas import can_emit, is_native
from engine.cpu.codegen.target import Target, host
from engine.cpu.lowering.context import CpuContext
from engine.cpu.program import THREADS, Program
from engine.dims import Symbol
from engine.graph.ir import Graph, Node, Value
from engine.ops.namespace import NUMPY
from engine.runtime.fusion import Group, formula_of
from engine.runtime.joins import attention_feeders, separable_feeders
from engine.runtime.placement import Placement
from engine.runtime.plan import Compiled, Plan
from engine.runtime.schedule import Stage, stages


@dataclass(frozen=True)
class CpuBackend:
    threads: int
    target: Target = field(default_factory=host)

    keeps_float16: ClassVar[bool] = False
    packs_tokens: ClassVar[bool] = True

    @property
    def multiplies_bytes(self) -> bool:
        return self.target.multiplies_bytes

    def plan(self, graph: Graph, has_kernels: bool = True) -> Plan:
        return Plan(graph, NUMPY, self if has_kernels else None)

    def stages(self, graph: Graph, placement: Placement) -> list[Stage]:
        return stages(graph, self._role, joins=[attention_feeders, separable_feeders])

    def compile(
        self, groups: Sequence[Group], outputs: Sequence[Value], symbols: Sequence[Symbol]
    ) -> Compiled:
        context = CpuContext(self.target, THREADS)
        results = context.lower_all(groups, outputs)
        program = Program(
            context.launches,
            list(context.inputs.values()),
            results,
            context.constants,
            symbols=symbols,
            machine=self,
        )
        return Compiled(program, list(context.inputs))

    def _role(self, node: Node) -> str | None:
        if not all(is_native(x.dtype, self.target) for x in [*node.reads(), *node.outputs]):
            return None
        if node.operator.elementwise:
            formula = formula_of(node)
            return "elementwise" if formula and can_emit(formula, self.target) else None
        return CpuContext.lowerings.role(node)
