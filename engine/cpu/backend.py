"""Decides which nodes get generated kernels, and compiles each run of them into a program."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from engine.cpu.codegen.formulas import can_emit, is_native
from engine.cpu.codegen.target import Target, host
from engine.cpu.lowering.context import LOWERINGS, Context
from engine.cpu.program import THREADS, Program
from engine.dims import Symbol
from engine.graph.ir import Graph, Node, Value
from engine.runtime.fusion import Group, formula_of, fuse
from engine.runtime.plan import Compiled
from engine.runtime.schedule import Stage, schedule


@dataclass(frozen=True)
class CpuBackend:
    threads: int
    target: Target = field(default_factory=host)

    def stages(self, graph: Graph) -> list[Stage]:
        roles = {node: role for node in graph.nodes if (role := self._role(node))}
        native = _without_idle_views(graph, roles)
        elementwise, anchors = (
            {n for n in native if roles[n] == r} for r in ("elementwise", "anchor")
        )
        return schedule(graph, fuse(graph, elementwise, anchors), native)

    def compile(
        self, groups: Sequence[Group], outputs: Sequence[Value], symbols: Sequence[Symbol]
    ) -> Compiled:
        context = Context(self.target, THREADS)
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
        if not node.has_proven_shapes:
            return None
        values = [*node.reads(), *node.outputs]
        if not all(is_native(x.dtype, self.target) and 0 not in x.operand.shape for x in values):
            return None
        if node.operator.elementwise:
            formula = formula_of(node)
            return "elementwise" if formula and can_emit(formula, self.target) else None
        lowering = LOWERINGS.get(node.name)
        return lowering.role if lowering and lowering.applies(node) else None


def _without_idle_views(graph: Graph, roles: dict[Node, str]) -> set[Node]:
    """A view that touches no kernel is free in numpy, and would be a copy here."""
    consumers = graph.consumers()
    native = {node for node, role in roles.items() if role != "view"}
    views = [node for node, role in roles.items() if role == "view"]
    for node in views:
        if next(node.reads()).producer in native:
            native.add(node)
    for node in reversed(views):
        if any(reader in native for value in node.outputs for reader in consumers[value]):
            native.add(node)
    return native
