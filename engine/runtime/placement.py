"""Which nodes run on a device and which in main memory, and so where values must be moved."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from engine.dims import product
from engine.graph.ir import Graph, Node, Subgraph, Value
from engine.ops.namespace import NUMPY, Namespace

_LARGEST_STEERING_INPUT, _LARGEST_TABLE = 16, 1024  # elements


class Placement:
    """On the host are the nodes that a device cannot run, and arithmetic on sizes.

    That is whatever follows from shapes and small inputs, with no weights, and goes on to steer
    another node, since fetching it from the device would mean waiting for everything before it.
    """

    def __init__(
        self, graph: Graph, xp: Namespace, given: Collection[Value] | None = None, carried: int = 0
    ) -> None:
        """A body is `given` some inputs by the host. A Loop's first results are `carried` round."""
        self._xp = xp
        self._on_host = {node for node in graph.nodes if xp.is_device and self._needs_host(node)}
        self._bodies: dict[Subgraph, Placement] = {}
        self.wanted_on_host: set[Value | None] = set()
        self.counters: set[int] = set()
        """The positions of the carried results that never leave the host."""
        if xp.is_device:
            given = {*filter(_is_small, graph.inputs)} if given is None else given
            # The iteration's number comes before the carried inputs.
            self._keep_size_arithmetic(graph, given, graph.inputs[1 : 1 + carried])

    def namespace(self, node: Node) -> Namespace:
        return NUMPY if node in self._on_host else self._xp

    def of_body(self, body: Subgraph) -> Placement:
        return self._bodies[body] if self._xp.is_device else self

    def of_inputs(self, node: Node) -> list[Namespace | None]:
        """Where the node wants each of its inputs. None is wherever it may be."""
        if node.operator.reads_only_shapes:
            return [None] * len(node.inputs)
        steering = {node.operator.input_names.index(name) for name in node.operator.host}
        steering |= {position + 1 for position in self._counters_of(node)}
        return [NUMPY if i in steering else self.namespace(node) for i in range(len(node.inputs))]

    def of_captured(self, node: Node, body: Subgraph) -> list[Namespace]:
        """Moved before the node, a tensor is not moved again in each iteration."""
        wanted = self.of_body(body).wanted_on_host
        return [NUMPY if x in wanted else self.namespace(node) for x in body.stand_ins]

    def of_outputs(self, node: Node) -> list[Namespace]:
        counters, usual = self._counters_of(node), self.namespace(node)
        return [NUMPY if i + 1 in counters else usual for i in range(len(node.outputs))]

    def _counters_of(self, node: Node) -> set[int]:
        """By their places among the body's results, of which the condition is the first."""
        return {i for body in node.subgraphs.values() for i in self.of_body(body).counters}

    def _needs_host(self, node: Node) -> bool:
        dtypes = (x.dtype for x in [*node.reads(), *node.outputs] if x.dtype is not None)
        operator = node.operator
        return (
            operator.on_host or operator.reads_only_shapes or not all(map(self._xp.holds, dtypes))
        )

    def _keep_size_arithmetic(
        self, graph: Graph, given: Collection[Value], carried: Sequence[Value]
    ) -> None:
        remote = self._remote(graph, given, carried)
        self.counters = {i for i, value in enumerate(carried) if value not in remote}
        self.wanted_on_host.update(graph.outputs[i] for i in self.counters)
        for node in reversed(graph.nodes):
            if node.output not in remote and self.wanted_on_host.intersection(node.outputs):
                self._on_host.add(node)
            places: list[tuple[Value | None, Namespace | None]] = []
            for body in node.subgraphs.values():
                self._bodies[body] = self._place_body(node, body, remote)
                places += zip(body.captured, self.of_captured(node, body), strict=True)
            places += zip(node.inputs, self.of_inputs(node), strict=True)
            self.wanted_on_host.update(value for value, place in places if place is NUMPY)

    def _remote(
        self, graph: Graph, given: Collection[Value], carried: Sequence[Value]
    ) -> set[Value]:
        """The values that the host could not have without waiting, or without weights."""
        pending = [x for x in graph.inputs if x not in given]
        pending += (x for x in graph.consumers() if _is_weight(x))
        leads_to: defaultdict[Value, list[Value]] = defaultdict(list)
        for result, value in zip(graph.outputs, carried, strict=False):
            leads_to[result].append(value)
        for node in (node for node in graph.nodes if node not in self._on_host):
            pending += node.outputs if node.subgraphs else ()
            for value in (x for x in node.reads() if x.contents is None or _is_weight(x)):
                leads_to[value] += node.outputs
        remote = set()
        while pending:
            remote.add(value := pending.pop())
            pending += leads_to.pop(value, ())
        return remote

    def _place_body(self, node: Node, body: Subgraph, remote: Collection[Value]) -> Placement:
        pairs = zip(body.captured, body.stand_ins, strict=True)
        given = {inner for outer, inner in pairs if outer not in remote}
        if node.name != "Loop":
            return Placement(body.graph, self._xp, given)
        # The iteration's number and the first condition are always the host's.
        given.update(body.graph.inputs[:2])
        starts = zip(node.inputs[2:], body.own_inputs[2:], strict=True)
        given.update(inner for outer, inner in starts if outer not in remote and _counts(inner))
        return Placement(body.graph, self._xp, given, carried=len(node.inputs) - 1)


def _counts(value: Value) -> bool:
    return value.dtype is not None and value.dtype.kind in "bi"


def _is_weight(value: Value) -> bool:
    return value.contents is not None and value.contents.size > _LARGEST_TABLE


def _is_small(value: Value) -> bool:
    size = None if value.shape is None else product(value.shape)
    return isinstance(size, int) and size <= _LARGEST_STEERING_INPUT
