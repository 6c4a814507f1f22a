"""Rebuilds a graph node by node: each gets symbolic shapes, then is folded, rewritten or kept.

A rule sees a node whose inputs are already in their final form, so it matches by looking up
through producers. It changes nothing: values that others still read simply stay alive.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from engine.dims import MAX_RANK, Dim, Shape, is_unwieldy, new_symbol, product, typical
from engine.errors import ModelError
from engine.graph.ir import Graph, Node, Subgraph, Value
from engine.graph.rewrites.folding import fold
from engine.ops import table
from engine.ops.claims import broadcast, is_static
from engine.ops.namespace import NUMPY
from engine.ops.private import PRIVATE
from engine.ops.shapes import Assumptions, UnknowableError

Rule = Callable[["Rewriter", Node], Value | Sequence[Value] | None]
"""Gives what replaces the node's outputs, or None if it does not apply."""

_RULES: defaultdict[str, list[Rule]] = defaultdict(list)

_ABSURD = 2**48  # elements. Generated code counts in 64 bits.


def rule(*names: str) -> Callable[[Rule], Rule]:
    """Declare a rule for the nodes of these operators."""

    def declare(function: Rule) -> Rule:
        for name in names:
            _RULES[name].append(function)
        return function

    return declare


def made_by(value: Value | None, *names: str) -> Node | None:
    """The node whose first output is `value`, if it is one of these and its shapes are proved."""
    node = value and value.producer
    return (
        node
        if node and node.name in names and node.has_proven_shapes and node.output is value
        else None
    )


class Rewriter:
    """Rules write with a method for each operator, as in `g.Mul(x, 0.5)`."""

    def __init__(
        self, always_runs: bool, keeps_float16: bool = False, multiplies_bytes: bool = False
    ) -> None:
        self.assume, self.keeps_float16 = Assumptions(), keeps_float16
        self.multiplies_bytes = multiplies_bytes
        self._always_runs = always_runs
        self._nodes: list[Node] = []
        self._seen: dict[Hashable, list[Value]] = {}
        self.label = ""
        """That of the user's node, which new nodes take."""
        self.unrounded: dict[Value, Value] = {}
        """For float16 values that were computed in float32, the result before rounding."""

    def __getattr__(self, name: str) -> Callable[..., Value]:
        return partial(self._write, name)

    def computes_in(self, dtype: np.dtype[Any] | None) -> bool:
        """Whether the device has kernels for floats of this type."""
        return bool(dtype == np.float32 or (dtype == np.float16 and self.keeps_float16))

    def graph(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> Graph:
        """Of the nodes added so far, those that `outputs` need."""
        return Graph(inputs, self._nodes, outputs, list(dict.fromkeys(self.assume.guards))).pruned()

    def inline(self, old: Graph, inputs: Sequence[Value]) -> list[Value]:
        """Add a graph's nodes, and return its outputs."""
        new = dict(zip(old.inputs, inputs, strict=True))
        for node in old.nodes:
            self.label = node.label
            attributes = {**node.attributes}
            for name, body in node.subgraphs.items():
                attributes[name] = Subgraph(body.graph, [new.get(x, x) for x in body.captured])
            inputs_now = [value and new.get(value, value) for value in node.inputs]
            outputs = self.add(
                node.operator, inputs_now, attributes, node.outputs, node.guess_shapes
            )
            new.update(zip(node.outputs, outputs, strict=True))
        return [new.get(value, value) for value in old.outputs]

    def add(
        self,
        operator: table.Operator,
        inputs: Sequence[Value | None],
        attributes: Mapping[str, Any],
        like: Sequence[Value],
        guess_shapes: Any = None,
    ) -> list[Value]:
        """`like` has the outputs' types, and what is known of their shapes without a rule."""
        outputs = [_unmeasured(x) for x in like]
        node = Node(operator, inputs, attributes, outputs, self.label, guess_shapes)
        key = _identity(node)
        if key not in self._seen:
            self._seen[key] = self._resolve(node)
        return self._seen[key]

    def sizes(self, dims: Any, dtype: Any = np.int64) -> Value:
        """A tensor of sizes, which is a constant if none is symbolic."""
        contents = np.asarray(dims, object)
        if is_static(contents.flat):
            return Value.of(contents.astype(dtype))
        return Value(np.dtype(dtype), contents.shape, contents)

    def reshape(self, x: Value, shape: Shape) -> Value:
        return self.Reshape(x, self.sizes(shape), allowzero=1)

    def rounded(self, wide: Value) -> Value:
        """In float16. It is not merged with a cast of the model's own, whose rounding counts."""
        cast = table.find("Cast")
        assert cast is not None
        attributes = cast.attribute_defaults | {"to": TensorProto.FLOAT16}
        (narrow,) = self._resolve(
            Node(cast, [wide], attributes, [Value(np.dtype(np.float16))], self.label)
        )
        self.unrounded[narrow] = wide
        return narrow

    def _write(self, name: str, /, *arguments: Any, **given: Any) -> Value:
        """Python numbers take the type of the last tensor among the arguments."""
        operator = table.find(name) or table.find(name, PRIVATE)
        assert operator is not None
        dtype = [x.dtype for x in arguments if isinstance(x, Value)][-1]
        inputs = [x if isinstance(x, Value) else Value.of(np.array(x, dtype)) for x in arguments]
        attributes = operator.attribute_defaults | given
        result = inputs[0].dtype
        if operator.elementwise:
            result = operator.function(
                NUMPY, *(np.ones(1, x.dtype) for x in inputs), **attributes
            ).dtype
        omitted = [None] * (len(operator.input_names) - len(inputs))
        return self.add(operator, [*inputs, *omitted], attributes, like=[Value(result)])[0]

    def _resolve(self, node: Node) -> list[Value]:
        try:
            self._prove_shapes(node)
            if constants := fold(node):
                return constants
        except table.REFUSALS as error:
            if self._always_runs:
                raise ModelError(f"{node.label}: {error}") from error
        for function in _RULES[node.name]:
            # A rule does not apply where a shape is unknown, or so absurd that runs will refuse it.
            with suppress(UnknowableError, OverflowError):
                if (results := function(self, node)) is not None:
                    return [results] if isinstance(results, Value) else list(results)
        bodies = {
            name: _rewrite_body(body, self.keeps_float16) for name, body in node.subgraphs.items()
        }
        node.attributes = {**node.attributes, **bodies}
        if not node.has_proven_shapes:
            _improve_guesses(node)
        self._nodes.append(node)
        return list(node.outputs)

    def _prove_shapes(self, node: Node) -> None:
        shape_rule = _broadcast_all if node.operator.elementwise else node.operator.shape_rule
        if shape_rule is None:
            return
        assume = Assumptions()
        try:
            shapes = shape_rule(assume, *node.operands(), **node.attributes)
        except UnknowableError:
            return
        listed = shapes if isinstance(shapes, list) else [shapes]
        if any(map(_is_unfit_for_kernels, listed)):
            return
        for output, shape in zip(node.outputs, listed, strict=False):
            output.shape = tuple(shape)
        self.assume.guards += assume.guards
        node.has_proven_shapes = True


def _is_unfit_for_kernels(shape: Shape) -> bool:
    """The operator's function takes such a node, and numpy or the run's limits refuse it."""
    fixed = product(dim for dim in shape if isinstance(dim, int) and dim)
    return len(shape) > MAX_RANK or not 0 < typical(fixed) < _ABSURD or any(map(is_unwieldy, shape))


def _improve_guesses(node: Node) -> None:
    """A rank is what lets the nodes after this one have kernels. Each run checks these guesses."""
    if node.name == "If":
        branches = zip(*(body.graph.outputs for body in node.subgraphs.values()), strict=True)
        guesses = [_either_shape(a.shape, b.shape) for a, b in branches]
    else:
        guesses = node.guess_shapes(node.inputs) if node.guess_shapes else []
    for output, guess in zip(node.outputs, guesses, strict=False):
        if guess is not None and output.dtype is not None:
            output.shape = guess


def _either_shape(a: Shape | None, b: Shape | None) -> Shape | None:
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(
        m if m == n and isinstance(m, int) else new_symbol() for m, n in zip(a, b, strict=True)
    )


def _broadcast_all(assume: Assumptions, *inputs: Any, **_: Any) -> Shape:
    shape: Shape = ()
    for operand in filter(None, inputs):
        shape = broadcast(assume, shape, operand.shape)
    return shape


def _unmeasured(value: Value, symbols: defaultdict[Dim, Dim] | None = None) -> Value:
    """A value of the same type and fixed sizes, whose other sizes are read when it is made."""
    fresh = defaultdict(new_symbol) if symbols is None else symbols
    shape = value.shape and tuple(
        dim if isinstance(dim, int) else fresh[dim] for dim in value.shape
    )
    return Value(value.dtype, shape)


def _rewrite_body(body: Subgraph, keeps_float16: bool) -> Subgraph:
    """It may never run, so a node in it that cannot is no fault of the model."""
    symbols: defaultdict[Dim, Dim] = defaultdict(new_symbol)
    own = body.own_inputs
    inputs = [
        x if x.constant is not None else _unmeasured(x, symbols) for x in [*own, *body.captured]
    ]
    g = Rewriter(always_runs=False, keeps_float16=keeps_float16)
    graph = g.graph([x for x in inputs if x.constant is None], g.inline(body.graph, inputs))
    return Subgraph(graph, [x for x in body.captured if x.constant is None])


def _identity(node: Node) -> Hashable:
    """Equal for two nodes only if they compute the same."""
    if not node.operator.deterministic or not all(map(_is_plain, node.attributes.values())):
        return node
    attributes = repr(sorted(node.attributes.items()))
    return node.operator, len(node.outputs), attributes, *map(_value_identity, node.inputs)


def _is_plain(attribute: Any) -> bool:
    if isinstance(attribute, tuple):
        return all(map(_is_plain, attribute))
    return attribute is None or isinstance(attribute, int | float | str)


def _value_identity(value: Value | None) -> Hashable:
    """Exporters write the same small constant again for each use."""
    if value is None or value.contents is None or value.contents.size > 8:
        return value
    return value.dtype, value.shape, repr(value.contents.ravel().tolist())
