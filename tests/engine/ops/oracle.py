"""Comparing one node with onnxruntime, and its shape rules with what it computes."""

from itertools import starmap

import numpy as np
import pytest
from onnx.helper import make_attribute

from engine.dims import as_symbol, evaluate, new_symbol
from engine.graph.load import load, read
from engine.ops.namespace import NUMPY
from engine.ops.shapes import Assumptions, Operand, UnknowableError
from tests.engine.models import assert_same, node_model, run, run_onnxruntime


class Draw:
    """Seeded choices and tensors."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def one(self, *options):
        return options[self.rng.integers(len(options))]

    def ints(self, low, high, size=None):
        """Python integers from `low` to `high`, both included."""
        return np.asarray(self.rng.integers(low, high + 1, size)).tolist()

    def normal(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def uniform(self, low, high, *shape):
        return self.rng.uniform(low, high, shape).astype(np.float32)

    def codes(self, dtype, *shape):
        limits = np.iinfo(dtype)
        return self.rng.integers(limits.min, limits.max + 1, shape).astype(dtype)


def seeds(count):
    """Run a test with that many different values of `draw`."""
    return pytest.mark.parametrize("draw", range(count), indirect=True)


def single(operator, *inputs, constants=(), attributes=None, **options):
    """A model and its feeds. `constants` holds the positions of inputs that are initialisers.

    `attributes` is for those whose names clash with an option of `node_model`.
    """
    named = {f"x{index}": array for index, array in enumerate(inputs)}
    proto, feeds = node_model(operator, named, constants=[f"x{i}" for i in constants], **options)
    proto.graph.node[0].attribute.extend(starmap(make_attribute, (attributes or {}).items()))
    return proto, feeds


def agree(operator, *inputs, rtol=1e-4, atol=1e-5, codes_within=0, **options):
    """Assert that the node gives what onnxruntime does, and return its outputs."""
    proto, feeds = single(operator, *inputs, **options)
    actual, expected = run(proto, feeds), run_onnxruntime(proto, feeds)
    if codes_within:
        assert [y.dtype for y in actual] == [y.dtype for y in expected]
        as_floats = ([y.astype(float) for y in outputs] for outputs in (actual, expected))
        assert_same(*as_floats, rtol=0, atol=codes_within)
    else:
        assert_same(actual, expected, rtol, atol)
    _check_shape_rules(proto, feeds)
    return actual


def _check_shape_rules(proto, feeds):
    """Each rule, given a symbol for every size that a request sets, foretells the real shapes."""
    graph = load(*read(proto.SerializeToString(), None)).graph
    values = dict(zip(graph.inputs, feeds.values(), strict=True))
    for node in graph.nodes:
        if node.subgraphs:
            return
        arrays = [value and values.get(value, value.contents) for value in node.inputs]
        with np.errstate(all="ignore"):
            results = node.operator.apply(NUMPY, arrays, node.attributes, len(node.outputs))
        if node.operator.shape_rule:
            _check_rule(node, arrays, [value in values for value in node.inputs], results)
        values.update(zip(node.outputs, results, strict=True))


def _check_rule(node, arrays, is_variable, results):
    truth, assume = {}, Assumptions()

    def hide(size):
        symbol = new_symbol()
        truth[as_symbol(symbol)] = size
        return symbol

    def operand(array, variable):
        if variable and array.ndim > 1:
            return Operand(array.dtype, tuple(map(hide, array.shape)))
        return Operand(array.dtype, array.shape, array)

    pairs = zip(arrays, is_variable, strict=True)
    operands = [None if array is None else operand(array, variable) for array, variable in pairs]
    try:
        shapes = node.operator.shape_rule(assume, *operands, **node.attributes)
    except UnknowableError:
        return
    claims = [(evaluate(guard.dim, truth), guard.exact) for guard in assume.guards]
    if all(value == 0 if exact else value >= 0 for value, exact in claims):
        for result, shape in zip(
            results, shapes if isinstance(shapes, list) else [shapes], strict=False
        ):
            for dim, length in zip(shape, result.shape, strict=True):
                if symbol := as_symbol(dim):  # a new one stands for whatever the run gives
                    truth.setdefault(symbol, length)
            assert result.shape == tuple(evaluate(dim, truth) for dim in shape), node.label
