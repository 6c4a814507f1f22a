"""A bound on the cost of a run, from the shapes of its inputs alone."""

from collections.abc import Sequence
from typing import Any

from engine.dims import Dim, product, symbols_in
from engine.graph.ir import Graph, Node, Value
from engine.runtime.sizes import GuardError, Memo, Symbols, evaluator

_FORMULA = 8  # operations for each element that a node writes
_STEP = 256  # for each node, however small

# These read only as much of their first input as they give.
_PICKING = frozenset(
    {"Gather", "GatherElements", "GatherND", "Slice", "ai.onnx.ml.ArrayFeatureExtractor"}
)
# These pass a fixed number of times over their inputs and outputs.
_LINEAR = _PICKING | {
    *("Concat", "Expand", "Flatten", "Identity", "Reshape", "Split", "Squeeze", "Tile"),
    *("Transpose", "Unsqueeze", "ConstantOfShape", "OneHot", "Range", "Shape", "Size", "Trilu"),
    *("ArgMax", "ArgMin", "CumProd", "CumSum", "GlobalAveragePool", "GlobalMaxPool"),
    *("ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum"),
    *("Hardmax", "LogSoftmax", "Softmax", "LayerNormalization", "RMSNormalization", "Pad"),
    *("DequantizeLinear", "QuantizeLinear", "inferd.RangeWithZero", "inferd.Variance"),
    *("inferd.Lookup", "inferd.Probit", "inferd.RequireChannels", "inferd.RequireKnown"),
}


class Work(Memo[tuple[Any, ...], int | None]):
    """Arithmetic plus bytes moved. None if the data can steer that, or a guard would break."""

    def __init__(self, graph: Graph) -> None:
        self._evaluate = None
        if not all(_is_known(x) and x.dtype != "O" for x in graph.inputs):
            return
        symbols = Symbols(graph.guards)
        self._measure = symbols.measure(graph.inputs)
        costs = [cost for node in graph.nodes if (cost := _cost(node)) is not None]
        costs += [_bytes(value) for value in graph.outputs if _is_known(value)]
        needed = symbols_in([*costs, *(guard.dim for guard in graph.guards)])
        if len(costs) == len(graph.nodes) + len(graph.outputs) and {*needed} <= {*symbols.known}:
            self._evaluate = evaluator(symbols.known, costs)

    def bound(self, inputs: Sequence[Any]) -> int | None:
        return self[tuple([(x.dtype, x.shape) for x in inputs])] if self._evaluate else None

    def compute(self, key: tuple[Any, ...]) -> int | None:
        assert self._evaluate is not None
        try:
            sizes = self._measure[((), *(part for array in key for part in array))]
        except GuardError:
            return None
        return sum(self._evaluate(*sizes))


def _cost(node: Node) -> Dim | None:
    if not node.has_proven_shapes or not all(map(_is_known, node.outputs)):
        return None
    # Text is bounded only where it is moved by reference, as a classifier's labels are.
    if node.name not in _PICKING and any(x.dtype == "O" for x in [*node.reads(), *node.outputs]):
        return None
    if (arithmetic := _arithmetic(node)) is None:
        return None
    read = [*node.reads()][node.name in _PICKING :]
    written = sum(_FORMULA * _size(value) + _bytes(value) for value in node.outputs)
    return _STEP + arithmetic + written + sum(map(_bytes, read))


def _arithmetic(node: Node) -> Dim | None:
    """Beyond what is in proportion to the node's inputs and outputs."""
    if node.operator.elementwise or node.name in _LINEAR:
        return 0
    shapes = [value.operand.shape for value in node.reads()]
    match node.name:
        case "MatMul" | "MatMulInteger":
            return 2 * _size(node.output) * shapes[0][-1]
        case "Conv" | "ConvInteger":
            return 2 * _size(node.output) * product(shapes[1][1:])
        case "AveragePool" | "MaxPool":
            return _size(node.output) * product(node.attributes["kernel_shape"])
        case "inferd.Forest":  # no row can visit more than every leaf weight and branch
            return shapes[2][0] * (product(shapes[0]) + product(shapes[5]))
    return None


def _is_known(value: Value) -> bool:
    return value.dtype is not None and value.shape is not None


def _size(value: Value) -> Dim:
    return product(value.operand.shape)


def _bytes(value: Value) -> Dim:
    return _size(value) * value.operand.dtype.itemsize
