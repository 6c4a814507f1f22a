"""RNN, GRU and LSTM: one loop over time, which runs any of the three cells."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from engine.dims import Shape
from engine.ops.cells import CELLS, RUNS_BACKWARD, Arrays, Cell, GruCell, LstmCell, RnnCell
from engine.ops.choices import check_range
from engine.ops.claims import CHECK, require_rank, require_shape
from engine.ops.namespace import Array, HostArray, Namespace
from engine.ops.precision import widen
from engine.ops.shapes import Assumptions
from engine.ops.table import op, shape_of

PEEPHOLES = 3


@op("RNN", host=["lengths"])
def rnn(
    xp: Namespace,
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: HostArray | None = None,
    initial_h: Array | None = None,
    *,
    activations: Sequence[str] | None = None,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    output_sequence: int = 0,
) -> tuple[Array, ...]:
    cells = RnnCell.each_way(direction, activations, activation_alpha, activation_beta, clip)
    inputs = x, w, r, bias, lengths, initial_h
    _shapes(CHECK, cells, *inputs, hidden_size=hidden_size, layout=layout)
    return _run(xp, cells, *inputs, direction=direction, layout=layout)


@op("GRU", host=["lengths"])
def gru(
    xp: Namespace,
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: HostArray | None = None,
    initial_h: Array | None = None,
    *,
    activations: Sequence[str] | None = None,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    linear_before_reset: int = 0,
    output_sequence: int = 0,
) -> tuple[Array, ...]:
    functions = activations, activation_alpha, activation_beta
    cells = GruCell.each_way(direction, *functions, clip, linear_before_reset=linear_before_reset)
    inputs = x, w, r, bias, lengths, initial_h
    _shapes(CHECK, cells, *inputs, hidden_size=hidden_size, layout=layout)
    return _run(xp, cells, *inputs, direction=direction, layout=layout)


@op("LSTM", host=["lengths"])
def lstm(
    xp: Namespace,
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: HostArray | None = None,
    initial_h: Array | None = None,
    initial_c: Array | None = None,
    peepholes: Array | None = None,
    *,
    activations: Sequence[str] | None = None,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
    output_sequence: int = 0,
) -> tuple[Array, ...]:
    functions = activations, activation_alpha, activation_beta
    cells = LstmCell.each_way(direction, *functions, clip, input_forget=input_forget)
    inputs = x, w, r, bias, lengths, initial_h, initial_c, peepholes
    _shapes(CHECK, cells, *inputs, hidden_size=hidden_size, layout=layout)
    return _run(xp, cells, *inputs, direction=direction, layout=layout)


def recurrent_shape(
    kind: type[Cell],
    assume: Assumptions,
    *inputs: Any,
    hidden_size: int | None = None,
    layout: int = 0,
    **attributes: Any,
) -> list[Shape]:
    cells = kind.each_way(**attributes)
    return _shapes(assume, cells, *inputs, hidden_size=hidden_size, layout=layout)


_FUNCTIONS: tuple[Callable[..., Any], ...] = rnn, gru, lstm
for _function, _kind in zip(_FUNCTIONS, CELLS.values(), strict=True):
    shape_of(_function)(partial(recurrent_shape, _kind))


def _shapes(
    assume: Assumptions,
    cells: Sequence[Cell],
    x: Any,
    w: Any,
    r: Any,
    bias: Any = None,
    lengths: Any = None,
    initial_h: Any = None,
    initial_c: Any = None,
    peepholes: Any = None,
    *,
    hidden_size: int | None,
    layout: int,
) -> list[Shape]:
    for name, tensor in ("X", x), ("W", w), ("R", r):
        require_rank(tensor, name, 3, 3)
    ways, n = len(cells), hidden_size or r.shape[2]
    steps, batch = x.shape[1::-1] if layout else x.shape[:2]
    width, state = cells[0].gates * n, (batch, ways, n) if layout else (ways, batch, n)
    for name, tensor, expected in [
        ("W", w, (ways, width, w.shape[2])),
        ("X", x, (*x.shape[:2], w.shape[2])),
        ("R", r, (ways, width, n)),
        ("B", bias, (ways, 2 * width)),
        ("sequence_lens", lengths, (batch,)),
        ("initial_h", initial_h, state),
        ("initial_c", initial_c, state),
        ("P", peepholes, (ways, PEEPHOLES * n)),
    ]:
        if tensor is not None:
            require_shape(assume, tensor.shape, expected, name)
    return [(batch, steps, ways, n) if layout else (steps, ways, batch, n), state, state]


def _run(
    xp: Namespace,
    cells: Sequence[Cell],
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None,
    lengths: HostArray | None,
    initial_h: Array | None,
    initial_c: Array | None = None,
    peepholes: Array | None = None,
    *,
    direction: str,
    layout: int,
) -> tuple[Array, ...]:
    """The hidden state at every step, then each final state. A `way` is one of the directions."""
    x, w, r = x.swapaxes(0, 1) if layout else x, widen(w), widen(r)
    (steps, batch, features), (ways, width, n), gates = x.shape, r.shape, cells[0].gates
    biases = xp.zeros((ways, 2, width), w.dtype) if bias is None else bias.reshape(ways, 2, width)
    states = xp.zeros((cells[0].states, ways, batch, n), w.dtype)
    for state, given in zip(states, (initial_h, initial_c), strict=False):
        if given is not None:
            state[...] = given.swapaxes(0, 1) if layout else given
    running = _running(xp, lengths, steps)

    rows = widen(x).reshape(steps * batch, features)
    y = xp.empty((steps, ways, batch, n), w.dtype)
    for way, (cell, backward) in enumerate(zip(cells, RUNS_BACKWARD[direction], strict=True)):
        input_bias, recurrent_bias = widen(biases[way])
        projected = xp.matmul(rows, w[way].T) + input_bias
        projected = projected.reshape(steps, batch, gates, n).swapaxes(1, 2)
        recall = partial(_recall, xp, xp.ascontiguousarray(r[way].T), recurrent_bias)
        peeps = [] if peepholes is None else list(widen(peepholes[way]).reshape(PEEPHOLES, n))
        current: Arrays = list(states[:, way])
        for t in reversed(range(steps)) if backward else range(steps):
            previous, current = current, cell.step(xp, projected[t], recall, current, peeps)
            if running is not None:
                pairs = zip(current, previous, strict=True)
                current = [xp.where(running[t], new, old) for new, old in pairs]
            y[t, way] = current[0]
        states[:, way] = xp.stack(current)
    if running is not None:
        y, states = xp.where(running[:, None], y, 0), xp.where(running[0], states, 0)
    if layout:
        y, states = y.transpose(2, 0, 1, 3), states.swapaxes(1, 2)
    return y.astype(x.dtype, copy=False), *states.astype(x.dtype, copy=False)


def _recall(xp: Namespace, weights: Array, bias: Array, state: Array, gates: range) -> Arrays:
    batch, n = state.shape
    columns = slice(gates.start * n, gates.stop * n)
    product = xp.matmul(state, weights[:, columns]) + bias[columns]
    return list(product.reshape(batch, len(gates), n).swapaxes(0, 1))


def _running(xp: Namespace, lengths: HostArray | None, steps: int) -> Array | None:
    """Whether each sequence reaches each step, as [step, sequence, 1]. None if all do."""
    if lengths is None or (lengths == steps).all():
        return None
    check_range("sequence length", lengths, steps + 1)
    return xp.arange(steps)[:, None, None] < xp.asarray(lengths)[:, None]
