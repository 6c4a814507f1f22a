"""RNN, GRU and LSTM: three cells, and one loop that runs them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from engine.dims import Shape
from engine.ops.choices import check_range, choose
from engine.ops.claims import CHECK, require_at_least, require_shape
from engine.ops.namespace import Array, HostArray, Namespace
from engine.ops.precision import widen
from engine.ops.shapes import Assumptions, Operand
from engine.ops.table import op, shape_of

Activation: TypeAlias = Callable[[Array], Array]
Cell: TypeAlias = Callable[..., tuple[Array, ...]]
"""From one step's projected input and the states (the hidden one first) to the next states."""

RUNS_BACKWARD = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}

ACTIVATIONS: dict[str, tuple[Callable[..., Array], tuple[float, ...]]] = {
    # The formula, and the defaults of as many of alpha and beta as it takes.
    "relu": (lambda xp, x: xp.maximum(x, 0), ()),
    "tanh": (lambda xp, x: xp.tanh(x), ()),
    "sigmoid": (lambda xp, x: 1 / (1 + xp.exp(-x)), ()),
    "affine": (lambda xp, x, a, b: a * x + b, (1.0, 0.0)),
    "leakyrelu": (lambda xp, x, a: xp.where(x < 0, a * x, x), (0.01,)),
    "thresholdedrelu": (lambda xp, x, a: xp.where(x >= a, x, 0), (1.0,)),
    "scaledtanh": (lambda xp, x, a, b: a * xp.tanh(b * x), (1.0, 1.0)),
    "hardsigmoid": (lambda xp, x, a, b: xp.clip(a * x + b, 0, 1), (0.2, 0.5)),
    "elu": (lambda xp, x, a: xp.where(x < 0, a * xp.expm1(x), x), (1.0,)),
    "softsign": (lambda xp, x: x / (1 + xp.abs(x)), ()),
    "softplus": (lambda xp, x: xp.logaddexp(x, 0), ()),
}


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
    layer = Layer(xp, w, r, bias, 1, direction, hidden_size)
    functions = layer.activations(activations, ["Tanh"], activation_alpha, activation_beta)

    def cell(way: int) -> Cell:
        f, (recurrence, recurrence_bias) = _clipped(xp, functions[way], clip), layer.recurrence(way)
        return lambda projected, h: (f(projected + h @ recurrence + recurrence_bias),)

    return layer.run(cell, x, lengths, [initial_h], layout)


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
    layer = Layer(xp, w, r, bias, 3, direction, hidden_size)
    usual = ["Sigmoid", "Tanh"]
    functions = layer.activations(activations, usual, activation_alpha, activation_beta)
    n = r.shape[-1]

    def cell(way: int) -> Cell:
        f, g = (_clipped(xp, function, clip) for function in functions[2 * way : 2 * way + 2])
        (gating, proposing), (gating_bias, proposing_bias) = (
            xp.split(array, [2 * n], axis=-1) for array in layer.recurrence(way)
        )

        def step(projected: Array, h: Array) -> tuple[Array]:
            gates = f(projected[:, : 2 * n] + h @ gating + gating_bias)
            update, reset = gates[:, :n], gates[:, n:]
            if linear_before_reset:
                recalled = reset * (h @ proposing + proposing_bias)
            else:
                recalled = (reset * h) @ proposing + proposing_bias
            return ((1 - update) * g(projected[:, 2 * n :] + recalled) + update * h,)

        return step

    return layer.run(cell, x, lengths, [initial_h], layout)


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
    layer = Layer(xp, w, r, bias, 4, direction, hidden_size)
    usual = ["Sigmoid", "Tanh", "Tanh"]
    functions = layer.activations(activations, usual, activation_alpha, activation_beta)
    n = r.shape[-1]

    def cell(way: int) -> Cell:
        f, g, squash = functions[3 * way : 3 * way + 3]
        f, g = _clipped(xp, f, clip), _clipped(xp, g, clip)
        recurrence, recurrence_bias = layer.recurrence(way)
        peep = None if peepholes is None else widen(peepholes[way]).reshape(3, n)

        def step(projected: Array, h: Array, c: Array) -> tuple[Array, Array]:
            gates = (projected + h @ recurrence + recurrence_bias).reshape(len(h), 4, n)
            admit, emit, keep, proposal = gates.transpose(1, 0, 2)
            if peep is not None:
                admit, keep = admit + peep[0] * c, keep + peep[2] * c
            admit = f(admit)
            c = (1 - admit if input_forget else f(keep)) * c + admit * g(proposal)
            return f(emit if peep is None else emit + peep[1] * c) * squash(c), c

        return step

    return layer.run(cell, x, lengths, [initial_h, initial_c], layout)


@shape_of(rnn, gru, lstm)
def recurrent_shape(
    assume: Assumptions, x: Operand, w: Operand, r: Operand, *_: Any, layout: int = 0, **__: Any
) -> list[Shape]:
    for operand in x, w, r:
        assume.equal(operand.ndim, 3)
    assume.equal(x.shape[2], w.shape[2])
    ways, _gates, n = r.shape
    if layout:
        batch, steps = x.shape[:2]
        return [(batch, steps, ways, n), (batch, ways, n), (batch, ways, n)]
    steps, batch = x.shape[:2]
    return [(steps, ways, batch, n), (ways, batch, n), (ways, batch, n)]


@dataclass
class Layer:
    """The weights of a recurrent operator. A `way` is an index along their direction axis."""

    xp: Namespace
    w: Array
    r: Array
    bias: Array | None
    gates: int
    direction: str
    hidden_size: int | None

    def __post_init__(self) -> None:
        ways = len(choose("direction", self.direction, RUNS_BACKWARD))
        n = self.hidden_size or self.r.shape[-1]
        _check_shape("W", self.w, (ways, self.gates * n, self.w.shape[-1]))
        _check_shape("R", self.r, (ways, self.gates * n, n))
        _check_shape("B", self.bias, (ways, 2 * self.gates * n))
        self.w, self.r = widen(self.w), widen(self.r)
        bias = self.xp.zeros(ways * 2 * self.gates * n) if self.bias is None else self.bias
        self._biases = bias.astype(self.w.dtype).reshape(ways, 2, self.gates * n)

    def activations(
        self,
        names: Sequence[str] | None,
        usual: list[str],
        alphas: Sequence[float],
        betas: Sequence[float],
    ) -> list[Activation]:
        """Alphas and betas are dealt out in order, to the functions that take them."""
        names, supplies = names or usual * len(self.r), (iter(alphas), iter(betas))
        require_at_least(CHECK, len(names), len(usual) * len(self.r), "the number of activations")

        def bind(name: str) -> Activation:
            formula, defaults = choose("activation", name.lower(), ACTIVATIONS)
            parameters = list(map(next, supplies, defaults))
            return lambda x: formula(self.xp, x, *parameters)

        return [bind(name) for name in names]

    def recurrence(self, way: int) -> tuple[Array, Array]:
        """The matrix that multiplies the hidden state, and the bias of that product."""
        return self.xp.ascontiguousarray(self.r[way].T), self._biases[way, 1]

    def run(
        self,
        cell: Callable[[int], Cell],
        x: Array,
        lengths: HostArray | None,
        initial: Sequence[Array | None],
        layout: int,
    ) -> tuple[Array, ...]:
        """The hidden state at every step, then each final state."""
        xp, (ways, width, n) = self.xp, self.r.shape
        _check_shape("X", x, (*x.shape[:2], self.w.shape[2]))
        x = x.swapaxes(0, 1) if layout else x
        steps, batch, features = x.shape
        states = xp.zeros((len(initial), ways, batch, n), self.w.dtype)
        for state, given in zip(states, initial, strict=True):
            _check_shape("the initial state", given, (batch, ways, n) if layout else state.shape)
            if given is not None:
                state[...] = given.swapaxes(0, 1) if layout else given
        running = self._running(lengths, steps, batch)

        rows = widen(x).reshape(steps * batch, features)
        y = xp.empty((steps, ways, batch, n), self.w.dtype)
        for way, backward in enumerate(RUNS_BACKWARD[self.direction]):
            projected = (rows @ self.w[way].T + self._biases[way, 0]).reshape(steps, batch, width)
            step, current = cell(way), tuple(states[:, way])
            for t in reversed(range(steps)) if backward else range(steps):
                previous, current = current, step(projected[t], *current)
                if running is not None:
                    pairs = zip(current, previous, strict=True)
                    current = tuple(xp.where(running[t], new, old) for new, old in pairs)
                y[t, way] = current[0]
            states[:, way] = xp.stack(current)
        if running is not None:
            y, states = xp.where(running[:, None], y, 0), xp.where(running[0], states, 0)
        if layout:
            y, states = y.transpose(2, 0, 1, 3), states.swapaxes(1, 2)
        return y.astype(x.dtype, copy=False), *states.astype(x.dtype, copy=False)

    def _running(self, lengths: HostArray | None, steps: int, batch: int) -> Array | None:
        """Whether each sequence reaches each step, as [step, sequence, 1]. None if all do."""
        _check_shape("sequence_lens", lengths, (batch,))
        if lengths is None or (lengths == steps).all():
            return None
        check_range("sequence length", lengths, steps + 1)
        return self.xp.arange(steps)[:, None, None] < self.xp.asarray(lengths)[:, None]


def _clipped(xp: Namespace, function: Activation, limit: float | None) -> Activation:
    return function if limit is None else lambda x: function(xp.clip(x, -limit, limit))


def _check_shape(name: str, array: Array | None, expected: tuple[int, ...]) -> None:
    if array is not None:
        require_shape(CHECK, array.shape, expected, name)
