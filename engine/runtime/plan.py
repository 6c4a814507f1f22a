"""A graph made ready to run: one Python function that calls each step in turn.

    def run(inputs, profile=None):
        sizes = ()
        [v0] = inputs
        sizes = g0[sizes, v0.dtype, v0.shape]
        [v1] = g1([v0], sizes, profile)
        del v0
        return [v1]

Its source holds only numbered names, never one from the model. On a device it also has a line for
each transfer, made at the first step that needs the value on the other side.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from engine.dims import Symbol, product
from engine.graph.ir import Graph, Node, Subgraph, Value
from engine.ops.namespace import NUMPY, Namespace
from engine.runtime.fusion import Group
from engine.runtime.placement import Placement
from engine.runtime.schedule import Stage
from engine.runtime.sizes import Symbols, evaluator
from engine.runtime.steps import OperatorStep, Profile, SizesStep, Step, StretchCheck

_STRETCHING = ("Expand", "Tile", "ConstantOfShape")
_SMALL = 2**20  # bytes


class Compiled(NamedTuple):
    step: Step
    """Gives new arrays, which share memory with nothing."""
    inputs: Sequence[Value]


class Backend(Protocol):
    def stages(self, graph: Graph, placement: Placement) -> list[Stage]:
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
        planner = _Planner(graph, xp, backend, Placement(graph, xp))
        self.run = planner.function(silences_numpy=planner.calls_operators)
        self.calls_operators = planner.calls_operators
        self.output_is_new = [
            value in planner.compiled and value not in graph.outputs[:index]
            for index, value in enumerate(graph.outputs)
        ]
        """Whether each result is sure to share memory with no input, constant or other result."""


def own(result: Any) -> Any:
    """A copy of a result that is not new."""
    if isinstance(result, np.ndarray):
        return np.array(result, order="C")
    return [own(item) for item in result] if isinstance(result, list) else copy.deepcopy(result)


class _Planner:
    def __init__(
        self,
        graph: Graph,
        xp: Namespace,
        backend: Backend | None,
        placement: Placement,
        results_in: Namespace | None = None,
    ) -> None:
        self.compiled: set[Value] = set()
        self.calls_operators = False
        self._xp, self._backend = xp, backend
        self._symbols = Symbols(graph.guards)
        self._globals: list[object] = []
        self._names: dict[Value, str] = {}
        self._placement = placement
        self._homes: dict[Value, Namespace] = {}
        """Where each value is made. The caller chooses for inputs."""
        self._copies: dict[tuple[Value, Namespace], Value] = {}
        self._lines = ["sizes = ()"]
        self._last_line: dict[str, int] = {}
        """For each variable, the last line that uses it."""

        self._assign(graph.inputs, "inputs")
        self._measure(graph.inputs)
        self._add_all(graph)
        results = [
            self._moved(value, NUMPY if position in placement.counters else results_in)
            for position, value in enumerate(graph.outputs)
        ]
        self._lines.append(f"return {self._list(results)}")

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
        for is_native, groups in self._backend.stages(graph, self._placement):
            nodes = dict.fromkeys(node for group in groups for node in group.nodes)
            if is_native:
                self._check_stretching(nodes)
                made = (value for group in groups for value in group.outputs)
                outputs = [x for x in made if any(reader not in nodes for reader in consumers[x])]
                step, inputs = self._backend.compile(groups, outputs, self._symbols.known)
                self._add(step, [self._moved(x, self._xp) for x in inputs], outputs, self._xp)
                self.compiled.update(outputs)
            else:
                for node in nodes:
                    self._add_node(node)

    def _check_stretching(self, nodes: Iterable[Node]) -> None:
        stretched = [node.output.operand for node in nodes if node.name in _STRETCHING]
        sizes = [product(x.shape) * x.dtype.itemsize for x in stretched]
        if large := [size for size in sizes if not isinstance(size, int) or size > _SMALL]:
            self._add(StretchCheck(evaluator(self._symbols.known, large)), [], [], NUMPY)

    def _add_node(self, node: Node) -> None:
        xp = self._placement.namespace(node)
        bodies = {
            name: (self._body(body, xp), len(body.captured))
            for name, body in node.subgraphs.items()
        }
        attributes = {name: value for name, value in node.attributes.items() if name not in bodies}
        step = OperatorStep(xp, node.operator, attributes, len(node.outputs), node.label, bodies)
        inputs = [*map(self._moved, node.inputs, self._placement.of_inputs(node))]
        for body in node.subgraphs.values():
            inputs += map(self._moved, body.captured, self._placement.of_captured(node, body))
        self._add(step, inputs, node.outputs, xp)
        self._homes.update(zip(node.outputs, self._placement.of_outputs(node), strict=True))
        self._measure(node.outputs)
        self.calls_operators = True

    def _body(self, body: Subgraph, xp: Namespace) -> Run:
        """It runs within an operator, where numpy is already silent."""
        planner = _Planner(body.graph, self._xp, self._backend, self._placement.of_body(body), xp)
        return planner.function(silences_numpy=False)

    def _add(
        self, step: Step, inputs: Sequence[Value | None], outputs: Sequence[Value], home: Namespace
    ) -> None:
        self._assign(outputs, f"{self._global(step)}({self._list(inputs)}, sizes, profile)")
        self._homes.update(dict.fromkeys(outputs, home))

    def _moved(self, value: Value | None, place: Namespace | None) -> Value | None:
        """The value, or its copy in that place. A constant is copied now, and once."""
        if not (value and place and self._xp.is_device):
            return value
        if place is self._homes.get(value, None if value.contents is None else NUMPY):
            return value
        if (value, place) not in self._copies:
            move = self._xp.upload if place.is_device else self._xp.download
            moved = self._copies[value, place] = Value(value.dtype)
            if value.constant is None or value in self._names:
                self._assign([moved], f"{self._global(move)}({self._list([value])})")
            else:
                moved.contents = move(value.constant)
        return self._copies[value, place]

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
        self._add(
            SizesStep(evaluate, value.operand.dtype, value.contents.shape), [], [value], NUMPY
        )

    def _use(self, value: Value | None) -> str:
        """The expression for a value, in the next line."""
        if value is None or value not in self._names:
            return self._global(value and value.constant)
        self._last_line[self._names[value]] = len(self._lines)
        return self._names[value]

    def _global(self, thing: object) -> str:
        self._globals.append(thing)
        return f"g{len(self._globals) - 1}"
