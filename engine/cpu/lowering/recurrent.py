"""RNN, GRU and LSTM: one matrix product for all steps' inputs, and then the time loop."""

import operator
from typing import Any

import numpy as np

from engine.cpu.codegen.function import CACHE_LINE
from engine.cpu.kernel import Blocks
from engine.cpu.kernels import tiles
from engine.cpu.kernels.matmul import MatMul, pack_into
from engine.cpu.kernels.recurrent import MOST_ROWS, Recurrence, Strided, trace_stages
from engine.cpu.lowering.context import CpuContext, lowers
from engine.cpu.lowering.panels import packed
from engine.dims import Dim, ceil_divide, maximum, minimum
from engine.graph.ir import Node, Value
from engine.ops.cells import CELLS, RUNS_BACKWARD
from engine.ops.choices import range_fault
from engine.ops.namespace import HostArray
from engine.ops.recurrent import PEEPHOLES
from engine.runtime.epilogue import Epilogue
from engine.runtime.view import View

_FEWEST_ROWS = 4  # in a task of its own: fewer take as long, since they read all the weights


def _inputs(node: Node) -> list[Any]:
    """X, W, R, B, the lengths, both initial states and P, as LSTM has them."""
    return [*node.inputs, None, None][:8]


def _has_constant_weights(node: Node) -> bool:
    x, w, r, bias, *_, peepholes = _inputs(node)
    weights = filter(None, (w, r, bias, peepholes))
    return x.dtype == np.float32 and all(value.constant is not None for value in weights)


@lowers(*CELLS, role="copy", when=_has_constant_weights)
def recurrent(c: CpuContext, node: Node) -> list[View]:
    x, w, r, bias, lengths, *initial, peepholes = _inputs(node)
    cells, batch_first = CELLS[node.name].each_way(**node.attributes), node.attributes["layout"]
    (ways, _, units), gates = r.constant.shape, cells[0].gates
    width = tiles.panel_width(c.target, units)
    padded = units + -units % width

    def by_gate(weights: HostArray) -> HostArray:
        """From [way, gate * unit, ...] to [way, gate * padded unit, ...]."""
        rest = weights.shape[2:]
        margins = [(0, 0), (0, 0), (0, padded - units), *[(0, 0)] * len(rest)]
        return np.pad(weights.reshape(ways, -1, units, *rest), margins).reshape(ways, -1, *rest)

    biases = np.zeros((ways, 2 * gates * units), np.float32) if bias is None else bias.constant
    input_bias, recurrent_bias = np.split(by_gate(biases), 2, axis=1)
    vectors = np.hstack([recurrent_bias, *([by_gate(peepholes.constant)] if peepholes else [])])

    rows = c.dense_along(c.view(x), -1).transpose((1, 0, 2) if batch_first else (0, 1, 2))
    (steps, batch, features), columns = rows.shape, ways * gates * padded
    # The margin keeps rows whose length is a power of two from sharing the cache's sets.
    projected = c.allocate((steps, batch, columns + CACHE_LINE // 4)).slice(2, 0, columns)
    add_bias = Epilogue.into(projected).preceded_by(
        operator.add, c.view(Value.of(input_bias.ravel()))
    )
    input_panels = packed(
        c, (w, gates), (features, columns), lambda: by_gate(w.constant).reshape(columns, -1).T
    )
    c.launch(MatMul.of(add_bias, rows, input_panels))

    panels = c.prepared(
        (r, "recurrent"),
        (ways, gates * padded // width, units, width),
        lambda out: pack_into(out, by_gate(r.constant).swapaxes(1, 2), width),
    )
    # Both directions lie side by side, which is how the next layer reads them.
    y = c.allocate((batch, steps, ways, units) if batch_first else (steps, batch, ways, units))
    state_axes = (1, 0, 2) if batch_first else (0, 1, 2)
    state_shape = tuple((ways, batch, units)[axis] for axis in state_axes)
    zero = Value.of(np.zeros((), np.float32))
    starts = [c.view(value or zero).broadcast(state_shape) for value in initial[: cells[0].states]]
    finals = [c.allocate(state_shape) for _ in starts]
    peeps = PEEPHOLES if peepholes else 0
    kernel = Recurrence(
        Strided.of(projected.split_axis(2, (ways, gates, padded)).transpose((2, 1, 0, 3, 4))),
        Strided.of(panels),
        Strided.of(c.view(Value.of(vectors.reshape(ways, -1, padded)))),
        lengths and Strided.of(c.view(lengths)),
        tuple(Strided.of(view.transpose(state_axes)) for view in starts),
        tuple(Strided.of(view.transpose(state_axes)) for view in finals),
        Strided.of(y.transpose((2, 0, 1, 3) if batch_first else (2, 1, 0, 3))),
        tuple(trace_stages(cell, peeps) for cell in dict.fromkeys(cells)),
        RUNS_BACKWARD[node.attributes["direction"]],
        _row_blocks(batch, ceil_divide(c.threads, ways)),
        steps,
        units,
        width,
        peeps,
    )
    c.launch(kernel, lambda length, size: range_fault("sequence length", length, size(steps) + 1))
    return [y if batch_first else y.transpose((0, 2, 1, 3)), *finals][: len(node.outputs)]


def _row_blocks(batch: Dim, threads: Dim) -> Blocks:
    """As few as keep the threads equally busy, since each reads all the weights at every step."""
    rounds = maximum(ceil_divide(batch, threads * MOST_ROWS), 1)
    size = maximum(ceil_divide(batch, threads * rounds), minimum(maximum(batch, 1), _FEWEST_ROWS))
    return Blocks(batch, size)
