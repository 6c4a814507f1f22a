"""A graph made ready to run: one Python function that calls each step in turn.

    def run(inputs, profile=None):
        sizes = ()
        [v0] = inputs
        sizes = g0[sizes, v0.dtype, v0.shape]
        [v1] = g1([v0], sizes, profile)
        del v0
        return [v1]

Its source holds only numbered names, never one from the model.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from engine.dims import Symbol
from engine.graph.ir import Graph, Node, Value
from engine.ops.namespace import Namespace
from engine.runtime.fusion import Group
from engine.runtime.schedule import Stage
from engine.runtime.sizes import Symbols, evaluator
from engine.runtime.steps import OperatorStep, Profile, SizesStep, Step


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


class Run(Protocol):
    def __call__(self, inputs: Sequence[Any], profile: Profile | None = None) -> list[Any]: ...


class Plan:
    """Holds no state of a run, so any number of threads can use it.

    With no back end, it calls each node's operator function and believes no shape: that is the
    reference, and the general path. With one, a run that breaks a guard raises GuardError.
    """

    def __init__(self, graph: Graph, xp: Namespace, backend: Backend | None = None) -> None:
        planner = _Planner(graph, xp, backend)
        self.run = planner.function(silences_numpy=planner.calls_operators)
        self.calls_operators = planner.calls_operators
        self.output_is_new = [
            value in planner.compiled and value not in graph.outputs[:index]
            for index, value in enumerate(graph.outputs)
        ]
        """Whether each result is sure to share memory with no input, constant or other result."""


class _Planner:
    def __init__(self, graph: Graph, xp: Namespace, backend: Backend | None) -> None:
        self.compiled: set[Value] = set()
        self.calls_operators = False
        self._xp, self._backend = xp, backend
        self._symbols = Symbols(graph.guards)
        self._globals: list[object] = []
        self._names: dict[Value, str] = {}
        self._lines = ["sizes = ()"]
        self._last_line: dict[str, int] = {}
        """For each variable, the last line that uses it."""

        self._assign(graph.inputs, "inputs")
        self._measure(graph.inputs)
        self._add_all(graph)
        self._lines.append(f"return {self._list(graph.outputs)}")

    def function(self, silences_numpy: bool) -> Run:
        lines = [*self._lines]
        for variable, number in self._last_line.items():
            lines[number] += f"; del {variable}"
        source = ["def run(inputs, profile=None):"]
        source += [" with errstate(all='ignore'):"] * silences_numpy
        source += [f"  {line}" for line in lines]
        names: dict[str, Any] = {f"g{number}": x for number, x in enumerate(self._globals)}
        names["errstate"] = np.errstate
        exec("\n".join(source), names)
        run: Run = names.pop("run")  # left there, it would keep the weights alive in a cycle
        return run

    def _add_all(self, graph: Graph) -> None:
        if self._backend is None:
            for node in graph.nodes:
                self._add_node(node)
            return
        consumers = graph.consumers()
        for is_native, groups in self._backend.stages(graph):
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
            name: (self._body(body.graph), len(body.captured))
            for name, body in node.subgraphs.items()
        }
        attributes = {name: value for name, value in node.attributes.items() if name not in bodies}
        step = OperatorStep(
            self._xp, node.operator, attributes, len(node.outputs), node.label, bodies
        )
        captured = [value for body in node.subgraphs.values() for value in body.captured]
        self._add(step, [*node.inputs, *captured], node.outputs)
        self._measure(node.outputs)
        self.calls_operators = True

    def _body(self, graph: Graph) -> Run:
        """It runs within an operator, where numpy is already silent."""
        return _Planner(graph, self._xp, self._backend).function(silences_numpy=False)

    def _add(self, step: Step, inputs: Sequence[Value | None], outputs: Sequence[Value]) -> None:
        self._assign(outputs, f"{self._global(step)}({self._list(inputs)}, sizes, profile)")

    def _measure(self, values: Sequence[Value]) -> None:
        if self._backend:
            shaped = [value for value in values if value.shape is not None]
            measure = self._global(self._symbols.measure(shaped))
            found = "".join(f" {name}.dtype, {name}.shape," for name in map(self._use, shaped))
            self._lines.append(f"sizes = {measure}[sizes,{found}]")

    def _assign(self, values: Sequence[Value], expression: str) -> None:
        for value in values:
            self._names.setdefault(value, f"v{len(self._names)}")
        self._lines.append(f"{self._list(values)} = {expression}")

    def _list(self, values: Sequence[Value | None]) -> str:
        """For use in the next line. Tensors of sizes are made first, in lines of their own."""
        for value in values:
            if value and value.is_symbolic and value not in self._names:
                self._add_sizes(value)
        return f"[{', '.join(map(self._use, values))}]"

    def _add_sizes(self, value: Value) -> None:
        assert value.contents is not None
        evaluate = evaluator(self._symbols.known, value.operand.dims())
        self._add(SizesStep(evaluate, value.operand.dtype, value.contents.shape), [], [value])

    def _use(self, value: Value | None) -> str:
        """The expression for a value, in the next line."""
        if value is None or value not in self._names:
            return self._global(value and value.constant)
        self._last_line[self._names[value]] = len(self._lines)
        return self._names[value]

    def _global(self, thing: object) -> str:
        self._globals.append(thing)
        return f"g{len(self._globals) - 1}"
