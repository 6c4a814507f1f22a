"""Shape rules are sound: wherever their guards hold, the function gives exactly their shapes.

Each node of a random graph has some sizes and steering values replaced by symbols. The rule sees
those, and the function then runs on the original sizes and on others. Some nodes are also spoilt,
with a wrong size, rank or attribute, which a rule must notice wherever its function does.
"""

import functools
import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from engine.dims import as_symbol, evaluate, new_symbol
from engine.graph.load import load, read
from engine.ops.claims import CHECK
from engine.ops.shapes import Assumptions, Operand, UnknowableError
from engine.ops.table import find
from tests.engine.ops.one_node import call_operator
from tests.engine.random_graphs import recipe_case
from tests.engine.recipes import RECIPES

SEEDS, DISGUISES, OTHER_SIZES = 14, 6, 3

WITH_RULES = """
    ArgMax ArgMin Attention AveragePool Concat ConstantOfShape Conv ConvTranspose CumSum Dropout
    Expand Flatten Gather GatherElements GatherND GlobalAveragePool GlobalMaxPool Identity
    LayerNormalization LogSoftmax MatMul MaxPool Pad Range ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum Reshape RMSNormalization RotaryEmbedding ScatterND Shape Size Slice
    Softmax Split Squeeze Tile TopK ScatterElements Transpose Trilu Unsqueeze
""".split()  # noqa: SIM905


class Disguise:
    """Hides numbers behind symbols, and remembers what each symbol stands for."""

    def __init__(self, draw):
        self.draw, self.share, self.truth = draw, draw.choice([0, 0.3, 0.6, 1]), {}
        self.lies = draw.random() < 0.3
        self._symbols = {}

    def number(self, value, least):
        if abs(value) > 1000:
            return value
        if self.lies and self.draw.random() < 0.15:
            value = max(value + self.draw.choice([-2, -1, 1]), least)
        if self.draw.random() >= self.share:
            return value
        if value not in self._symbols or self.draw.random() < 0.2:
            symbol = new_symbol()
            offset = self.draw.choice([0, 0, 0, min(abs(value), 1), -3 if least < 0 else 0])
            self.truth[as_symbol(symbol)] = abs(value) - offset
            hidden = (symbol + offset) * (-1 if value < 0 else 1)
            if least < 0:
                return hidden
            self._symbols[value] = hidden
        return self._symbols[value]

    def attribute(self, value):
        if not self.lies or self.draw.random() < 0.85:
            return value
        if isinstance(value, tuple):
            return self.draw.choice([value[1:], (*value, 1), tuple(map(self.attribute, value))])
        return self.draw.randint(-3, 5) if isinstance(value, int) else value

    def operand(self, array, steers):
        if self.lies and self.draw.random() < 0.15:
            array = self.draw.choice(
                [array[None], array.ravel(), array.ravel()[1:], np.ones((), array.dtype)]
            )
        if not steers:
            return Operand(array.dtype, tuple(self.number(size, 0) for size in array.shape))
        if array.dtype.kind != "i":
            return Operand(array.dtype, array.shape, array)
        contents = [self.number(value, -(2**63)) for value in array.ravel().tolist()]
        if self.draw.random() < 0.3:
            contents = array.ravel().tolist()
        return Operand(array.dtype, array.shape, np.array(contents, object).reshape(array.shape))

    def other_truth(self):
        return {
            symbol: self.draw.choice([value, value, value, value + 1, 2 * value, 0, 1, 2])
            for symbol, value in self.truth.items()
        }


def realise(operand, truth):
    if operand is None:
        return None
    if operand.contents is None:
        return np.zeros([evaluate(dim, truth) for dim in operand.shape], operand.dtype)
    if operand.contents.dtype != object:
        return operand.contents
    values = [evaluate(dim, truth) for dim in operand.dims()]
    return np.array(values, operand.dtype).reshape(operand.shape)


def real_shapes(node, operands, truth):
    """The shapes that the function gives, or its error."""
    try:
        with np.errstate(all="ignore"):
            results = call_operator(node, [realise(operand, truth) for operand in operands])
    except (ValueError, IndexError) as error:
        return error
    return [result.shape for result in results]


def holds(guard, truth):
    value = evaluate(guard.dim, truth)
    return value == 0 if guard.exact else value >= 0


def check_rule(node, arrays, draw):
    """Returns how many sets of sizes the rule vouched for."""
    disguise, operator = Disguise(draw), node.operator
    steering = [i for i, name in enumerate(operator.input_names) if name in operator.host]
    operands = [
        None if array is None else disguise.operand(array, i in steering)
        for i, array in enumerate(arrays)
    ]
    spoilt = {k: v if k == "outputs" else disguise.attribute(v) for k, v in node.attributes.items()}
    node = replace(node, attributes=spoilt)
    truths = [disguise.truth, *(disguise.other_truth() for _ in range(OTHER_SIZES))]
    assume, context = Assumptions(), (node.label, node.attributes, operands)
    try:
        shapes = operator.shape_rule(assume, *operands, **node.attributes)
    except UnknowableError:
        return 0
    except ValueError:
        for truth in truths:
            assert isinstance(real_shapes(node, operands, truth), ValueError | IndexError), (
                *context,
                truth,
            )
        return 0

    shapes = (shapes if isinstance(shapes, list) else [shapes])[: len(node.outputs)]
    vouched = [truth for truth in truths if all(holds(guard, truth) for guard in assume.guards)]
    for truth in vouched:
        predicted = [tuple(evaluate(dim, truth) for dim in shape) for shape in shapes]
        actual = real_shapes(node, operands, truth)
        # No rule answers for the values of indices.
        assert actual == predicted or "the empty axis" in str(actual), (*context, truth)
    return len(vouched)


def calls(case):
    """Each node that has a rule, with its inputs."""
    graph = load(*read(case.model.SerializeToString(), None)).graph
    values = dict(zip(graph.inputs, case.feeds.values(), strict=True))
    for node in graph.nodes:
        arrays = [value and values.get(value, value.contents) for value in node.inputs]
        with np.errstate(all="ignore"):
            values.update(zip(node.outputs, call_operator(node, arrays), strict=True))
        if node.operator.shape_rule:
            yield node, arrays


@functools.cache
def check_recipe(name, seeds=SEEDS):
    draw, vouched = random.Random(name), Counter()
    for seed in range(seeds):
        for node, arrays in calls(recipe_case(name, seed)):
            for _ in range(DISGUISES):
                vouched[node.operator.name] += check_rule(node, arrays, draw)
    return vouched


@pytest.mark.parametrize("name", RECIPES)
def test_rules_agree_with_their_functions(name):
    check_recipe(name)
    assert not CHECK.guards


@pytest.mark.parametrize("name", WITH_RULES)
def test_rule_exists_and_was_put_to_the_test(name):
    assert find(name).shape_rule
    assert any(check_recipe(recipe)[name] for recipe in RECIPES)
