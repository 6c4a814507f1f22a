"""Which nodes run on a device and which in main memory, and so where values must be moved."""

from engine.dims import product
from engine.graph.ir import Graph, Node, Value
from engine.ops.namespace import NUMPY, Namespace

_LARGEST_STEERING_INPUT, _LARGEST_TABLE = 16, 1024  # elements


class Placement:
    """On the host are the nodes that a device cannot run, and arithmetic on sizes.

    That is whatever follows from shapes and small inputs, with no weights, and goes on to steer
    another node, since fetching it from the device would mean waiting for everything before it.
    """

    def __init__(self, graph: Graph, xp: Namespace) -> None:
        self._xp = xp
        self._on_host = {node for node in graph.nodes if xp.is_device and self._needs_host(node)}
        if xp.is_device:
            self._keep_size_arithmetic(graph)

    def namespace(self, node: Node) -> Namespace:
        return NUMPY if node in self._on_host else self._xp

    def of_inputs(self, node: Node) -> list[Namespace | None]:
        """Where the node wants each of its inputs. None is wherever it may be."""
        if node.operator.reads_only_shapes:
            return [None] * len(node.inputs)
        steering = {node.operator.input_names.index(name) for name in node.operator.host}
        return [NUMPY if i in steering else self.namespace(node) for i in range(len(node.inputs))]

    def _needs_host(self, node: Node) -> bool:
        dtypes = (x.dtype for x in [*node.reads(), *node.outputs] if x.dtype is not None)
        operator = node.operator
        return (
            operator.on_host or operator.reads_only_shapes or not all(map(self._xp.holds, dtypes))
        )

    def _keep_size_arithmetic(self, graph: Graph) -> None:
        at_hand = {value for value in graph.inputs if may_steer(value)}
        for node in graph.nodes:
            is_free = all(_is_table(x) or x in at_hand for x in node.reads())
            if node in self._on_host or (is_free and not node.subgraphs):
                at_hand.update(node.outputs)
        wanted_on_host: set[Value | None] = set()
        for node in reversed(graph.nodes):
            if node.output in at_hand and wanted_on_host.intersection(node.outputs):
                self._on_host.add(node)
            places = zip(node.inputs, self.of_inputs(node), strict=True)
            wanted_on_host.update(value for value, place in places if place is NUMPY)


def _is_table(value: Value) -> bool:
    return value.contents is not None and value.contents.size <= _LARGEST_TABLE


def may_steer(value: Value) -> bool:
    size = None if value.shape is None else product(value.shape)
    return isinstance(size, int) and size <= _LARGEST_STEERING_INPUT
