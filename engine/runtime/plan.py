"""A graph made ready to run: a list of steps over numbered slots."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from engine.dims import Symbol
from engine.graph.ir import Graph, Node, Value
from engine.ops.namespace import Namespace
from engine.runtime.fusion import Group
from engine.runtime.schedule import Stage
from engine.runtime.sizes import Sizes, Symbols, evaluator
from engine.runtime.steps import OperatorStep, SizesStep, Step, StepProfile

Measure = Callable[[Sizes, Sequence[Any]], Sizes]


class Compiled(NamedTuple):
    step: Step
    """Gives new arrays, which share memory with nothing."""
    inputs: Sequence[Value]


class Backend(Protocol):
    def stages(self, graph: Graph) -> list[Stage]:
        """Which nodes get kernels, how they fuse, and in what order all run."""

    def compile(
        self, groups: Sequence[Group], outputs: Sequence[Value], symbols: Sequence[Symbol]
    ) -> Compiled:
        """One step for a native stage."""


@dataclass
class _Entry:
    step: Step
    inputs: list[int]
    outputs: list[int]
    measure: Measure | None
    finished: list[int] = field(default_factory=list)
    """The slots that nothing reads afterwards."""


class Plan:
    """Holds no state of a run, so any number of threads can use it.

    With no back end, it calls each node's operator function and believes no shape: that is the
    reference, and the general path. With one, a run that breaks a guard raises GuardError.
    """

    def __init__(self, graph: Graph, xp: Namespace, backend: Backend | None = None) -> None:
        planner = _Planner(graph, xp, backend)
        self._measure = planner.measure(graph.inputs)
        planner.add_all()
        self._outputs = [planner.slot(value) for value in graph.outputs]
        self._entries, self._rest = planner.entries, planner.initial[len(graph.inputs) :]
        self.output_is_new = [
            value in planner.compiled and value not in graph.outputs[:index]
            for index, value in enumerate(graph.outputs)
        ]
        """Whether each result is sure to share memory with no input, constant or other result."""

        last_use = {slot: entry for entry in self._entries for slot in entry.inputs + entry.outputs}
        for slot in last_use.keys() - self._outputs:
            last_use[slot].finished.append(slot)

    def run(self, inputs: Sequence[Any], profile: list[StepProfile] | None = None) -> list[Any]:
        slots = [*inputs, *self._rest]
        sizes = self._measure((), inputs) if self._measure else ()
        for entry in self._entries:
            results = entry.step([slots[slot] for slot in entry.inputs], sizes, profile)
            if entry.measure:
                sizes = entry.measure(sizes, results)
            for slot, result in zip(entry.outputs, results, strict=True):
                slots[slot] = result
            for slot in entry.finished:
                slots[slot] = None
        return [slots[slot] for slot in self._outputs]


class _Planner:
    def __init__(self, graph: Graph, xp: Namespace, backend: Backend | None) -> None:
        self._graph, self._xp, self._backend = graph, xp, backend
        self._symbols = Symbols(graph.guards)
        self._slots: dict[Value | None, int] = {x: i for i, x in enumerate(graph.inputs)}
        self.initial: list[Any] = [None] * len(graph.inputs)
        self.entries: list[_Entry] = []
        self.compiled: set[Value] = set()

    def measure(self, values: Sequence[Value]) -> Measure | None:
        return self._symbols.measure(values) if self._backend else None

    def slot(self, value: Value | None) -> int:
        if value not in self._slots:
            self._slots[value] = len(self.initial)
            self.initial.append(value and value.constant)
            if value and value.is_symbolic and value.contents is not None:
                evaluate = evaluator(self._symbols.known, value.operand.dims())
                self._add(
                    SizesStep(evaluate, value.operand.dtype, value.contents.shape), [], [value]
                )
        return self._slots[value]

    def add_all(self) -> None:
        if self._backend is None:
            for node in self._graph.nodes:
                self._add_node(node)
            return
        consumers = self._graph.consumers()
        for is_native, groups in self._backend.stages(self._graph):
            nodes = dict.fromkeys(node for group in groups for node in group.nodes)
            if is_native:
                made = (value for group in groups for value in group.outputs)
                outputs = [x for x in made if any(reader not in nodes for reader in consumers[x])]
                self._add(*self._backend.compile(groups, outputs, self._symbols.known), outputs)
                self.compiled.update(outputs)
            else:
                for node in nodes:
                    self._add_node(node)

    def _add_node(self, node: Node) -> None:
        bodies = {
            name: (Plan(body.graph, self._xp, self._backend).run, len(body.captured))
            for name, body in node.subgraphs.items()
        }
        attributes = {name: value for name, value in node.attributes.items() if name not in bodies}
        step = OperatorStep(
            self._xp, node.operator, attributes, len(node.outputs), node.label, bodies
        )
        captured = [value for body in node.subgraphs.values() for value in body.captured]
        self._add(step, [*node.inputs, *captured], node.outputs).measure = self.measure(
            node.outputs
        )

    def _add(self, step: Step, inputs: Sequence[Value | None], outputs: Sequence[Value]) -> _Entry:
        entry = _Entry(step, [*map(self.slot, inputs)], [*map(self.slot, outputs)], None)
        self.entries.append(entry)
        return entry
