"""One step of an RNN, a GRU and an LSTM.

Apart from `recall`, a step is elementwise, so kernels trace it as they do any other formula.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeAlias

from engine.ops.choices import choose
from engine.ops.claims import CHECK, require_at_least
from engine.ops.namespace import Array, Namespace

RUNS_BACKWARD = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}

ACTIVATIONS: dict[str, tuple[Callable[..., Array], tuple[float, ...]]] = {
    # The formula, and the defaults of as many of alpha and beta as it takes.
    "relu": (lambda xp, x: xp.maximum(x, 0), ()),
    "tanh": (lambda xp, x: xp.tanh(x), ()),
    "sigmoid": (lambda xp, x: 1 / (1 + xp.exp(-x)), ()),
    "affine": (lambda xp, x, a, b: a * x + b, (1.0, 0.0)),
    "leakyrelu": (lambda xp, x, a: xp.where(x < 0, a * x, x), (0.01,)),
    "thresholdedrelu": (lambda xp, x, a: xp.where(x >= a, x, 0), (1.0,)),
    "scaledtanh": (lambda xp, x, a, b: a * xp.tanh(b * x), (1.0, 1.0)),
    "hardsigmoid": (lambda xp, x, a, b: _clip(xp, a * x + b, 0, 1), (0.2, 0.5)),
    "elu": (lambda xp, x, a: xp.where(x < 0, a * xp.expm1(x), x), (1.0,)),
    "softsign": (lambda xp, x: x / (1 + xp.abs(x)), ()),
    "softplus": (lambda xp, x: xp.maximum(x, 0) + xp.log1p(xp.exp(-xp.abs(x))), ()),
}

Arrays: TypeAlias = Sequence[Array]
Recall: TypeAlias = Callable[[Array, range], Arrays]
"""For each of some gates, a state times that gate's recurrent weights, plus their bias."""


@dataclass(frozen=True)
class Activation:
    name: str
    parameters: tuple[float, ...]

    def __call__(self, xp: Namespace, x: Array, clip: float | None) -> Array:
        formula, _ = ACTIVATIONS[self.name]
        return formula(xp, x if clip is None else _clip(xp, x, -clip, clip), *self.parameters)


@dataclass(frozen=True)
class Cell(ABC):
    gates: ClassVar[int]
    states: ClassVar[int] = 1
    usual_activations: ClassVar[tuple[str, ...]]

    activations: tuple[Activation, ...]
    clip: float | None
    input_forget: int
    linear_before_reset: int

    @classmethod
    def each_way(
        cls,
        direction: str = "forward",
        activations: Sequence[str] | None = None,
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        clip: float | None = None,
        *,
        input_forget: int = 0,
        linear_before_reset: int = 0,
        **_: Any,
    ) -> list[Self]:
        """A cell for each direction. Alphas and betas go, in order, to functions that take them."""
        ways, count = len(choose("direction", direction, RUNS_BACKWARD)), len(cls.usual_activations)
        names = [name.lower() for name in activations or cls.usual_activations * ways]
        require_at_least(CHECK, len(names), count * ways, "the number of activations")
        supplies = iter(activation_alpha), iter(activation_beta)
        bound = tuple(
            Activation(name, tuple(map(next, supplies, choose("activation", name, ACTIVATIONS)[1])))
            for name in names
        )
        return [
            cls(bound[way * count : (way + 1) * count], clip, input_forget, linear_before_reset)
            for way in range(ways)
        ]

    @abstractmethod
    def step(
        self, xp: Namespace, projected: Arrays, recall: Recall, states: Arrays, peepholes: Arrays
    ) -> Arrays:
        """The next states, the hidden one first, from the input's share of each gate."""


class RnnCell(Cell):
    gates = 1
    usual_activations = ("Tanh",)

    def step(
        self, xp: Namespace, projected: Arrays, recall: Recall, states: Arrays, peepholes: Arrays
    ) -> Arrays:
        (f,), (h,) = self.activations, states
        return [f(xp, projected[0] + recall(h, range(1))[0], self.clip)]


class GruCell(Cell):
    gates = 3
    usual_activations = "Sigmoid", "Tanh"

    def step(
        self, xp: Namespace, projected: Arrays, recall: Recall, states: Arrays, peepholes: Arrays
    ) -> Arrays:
        (f, g), (h,) = self.activations, states
        recalled = recall(h, range(3 if self.linear_before_reset else 2))
        update, reset = (f(xp, projected[gate] + recalled[gate], self.clip) for gate in range(2))
        if self.linear_before_reset:
            memory = reset * recalled[2]
        else:
            (memory,) = recall(reset * h, range(2, 3))
        return [(1 - update) * g(xp, projected[2] + memory, self.clip) + update * h]


class LstmCell(Cell):
    gates = 4
    states = 2
    usual_activations = "Sigmoid", "Tanh", "Tanh"

    def step(
        self, xp: Namespace, projected: Arrays, recall: Recall, states: Arrays, peepholes: Arrays
    ) -> Arrays:
        (f, g, squash), (h, c), clip = self.activations, states, self.clip
        admit, emit, keep, proposal = (
            own + recalled for own, recalled in zip(projected, recall(h, range(4)), strict=True)
        )
        if peepholes:
            admit, keep = admit + peepholes[0] * c, keep + peepholes[2] * c
        admit = f(xp, admit, clip)
        keep = 1 - admit if self.input_forget else f(xp, keep, clip)
        c = keep * c + admit * g(xp, proposal, clip)
        emit = f(xp, emit + peepholes[1] * c if peepholes else emit, clip)
        return [emit * squash(xp, c, None), c]


CELLS: dict[str, type[Cell]] = {"RNN": RnnCell, "GRU": GruCell, "LSTM": LstmCell}


def _clip(xp: Namespace, x: Array, low: float, high: float) -> Array:
    return xp.minimum(xp.maximum(x, low), high)
