"""Rows merge where they are independent, and the node that couples them is named."""

import numpy as np
import pytest

from engine import InputError, Session
from tests.engine.batching.merged import merged_runs
from tests.engine.models import session
from tests.engine.random_graphs import random_case, recipe_case
from tests.engine.recipes import RECIPES

_RANDOM = np.random.default_rng(0)
_SHAPES = {"w": (4, 4), "v": (4,), "filters": (2, 3, 2), "table": (9, 3, 4)}
_SHAPES |= {"gates": (1, 8, 4), "loop": (1, 8, 2)}
WEIGHTS = {name: _RANDOM.standard_normal(shape, np.float32) for name, shape in _SHAPES.items()}
WEIGHTS |= {"nought": 0, "unit": 1, "zero": [0], "one": [1], "two": [2], "back": [-1]}
WEIGHTS |= {"far": [10**9], "before": [-(10**9)], "flat": [-1, 4], "thrice": [3, -1, 4]}
WEIGHTS |= {"sideways": [4, -1], "shift": [1, 0, 0, -1, 0, 0], "border": [0, 1, 0, 0, 1, 0]}
WEIGHTS |= {"twice": [2, 1, 1], "wider": [1, 2, 1]}

SIZE = "shape = Shape(x)  n = Gather(shape, nought)  ns = Unsqueeze(n, zero)"
TIME_FIRST = "t = Transpose <perm = [1,0,2]> (x)"

INDEPENDENT = {
    "a dense layer": "h = MatMul(x, w)  y = Softmax(h)",
    "a product with a vector": "y = MatMul(x, v)",
    "a product of rows with themselves": "t = Transpose <perm = [0,2,1]> (x)  y = MatMul(x, t)",
    "rows as columns": "s = ReduceSum <keepdims = 0> (x, one)  t = Transpose(s)  y = MatMul(w, t)",
    "an einsum": 'y = Einsum <equation = "bij,jk->kbi"> (x, w)',
    "a convolution": "c = Conv(x, filters)  y = MaxPool <kernel_shape = [2]> (c)",
    "several results a row": "y = Reshape(x, flat)",
    "interleaved and back": f"{TIME_FIRST}  f = Reshape(t, flat)  h = MatMul(f, w)"
    "  y = Reshape(h, thrice)",
    "a recurrence": f"{TIME_FIRST}  all, y = LSTM <hidden_size = 2> (t, gates, loop)",
    "a class token": f"{SIZE}  to = Concat <axis = 0> (ns, one, one)  c = Expand(v, to)"
    "  y = Concat <axis = 1> (c, x)",
    "a tiled token": f"{SIZE}  to = Concat <axis = 0> (ns, one, one)  u = Reshape(v, lone)"
    "  c = Tile(u, to)  y = Add(c, x)",
    "all the rows": f"{SIZE}  y = Slice(x, zero, ns)",
    "a look-up": "i = ArgMax <axis = 2, keepdims = 0> (x)  y = Gather(table, i)",
    "the best of each row": "values, y = TopK(x, two)",
    "padding within rows": "p = Pad(x, border)  y = Tile(p, wider)",
    "running sums within rows": "y = CumSum(x, unit)",
    "attention": "y = Attention <q_num_heads = 2, kv_num_heads = 2> (x, x, x)",
}
COUPLED = {
    "ReduceMean": "m = ReduceMean(x, zero)  y = Sub(x, m)",
    "ReduceMax": "m = ReduceMax(x)  y = Div(x, m)",
    "Softmax": "y = Softmax <axis = 0> (x)",
    "LayerNormalization": "y = LayerNormalization <axis = 0> (x, v)",
    "CumSum": "y = CumSum(x, nought)",
    "DynamicQuantizeLinear": "y, scale, point = DynamicQuantizeLinear(x)",
    "MatMul": "f = Flatten(x)  t = Transpose(f)  y = MatMul(f, t)",
    "Einsum": 'y = Einsum <equation = "bij,cij->bi"> (x, x)',
    "Gather": "first = Gather(x, nought)  y = Add(x, first)",
    "Slice": "y = Slice(x, back, before, zero, back)",
    "Pad": "y = Pad(x, shift)",
    "Tile": "y = Tile(x, twice)",
    "Concat": "y = Concat <axis = 0> (x, x)",
    "Reshape": "y = Reshape(x, sideways)",
    "Cast": f"{SIZE}  count = Cast <to = 1> (n)  y = Div(x, count)",
    "Range": f"{SIZE}  at = Range(nought, n, unit)  y = Gather(x, at)",
    "Trilu": "f = Flatten(x)  y = Trilu(f)",
    "MaxPool": "values, y = MaxPool <kernel_shape = [2]> (x)",
    "LSTM": "y = LSTM <hidden_size = 2> (x, gates, loop)",
    "RandomNormalLike": "noise = RandomNormalLike <seed = 1.0> (x)  y = Add(x, noise)",
    "RandomUniform": "noise = RandomUniform <shape = [4], seed = 1.0> ()  y = Add(x, noise)",
    "NonZero": "y = NonZero(x)",
}


def of_rows(nodes):
    return session(f"(float[N,3,4] x) => (y) {{ {nodes} }}", 23, WEIGHTS | {"lone": [1, 1, 4]})


def requests(*counts):
    return [{"x": _RANDOM.standard_normal((count, 3, 4), np.float32)} for count in counts]


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_rows_merge(name):
    model = of_rows(INDEPENDENT[name])
    assert model.batching.obstacle is None
    assert merged_runs(model, requests(1, 3, 2)) == [6]


@pytest.mark.parametrize("operator", COUPLED)
def test_the_node_that_couples_rows_is_named(operator):
    model = of_rows(COUPLED[operator])
    given = requests(1, 3, 2)
    if operator != "Reshape":
        assert f"({operator}-" in model.batching.obstacle
    assert model.batching.key(given[0]) is None
    assert merged_runs(model, given) == [1, 3, 2]


@pytest.mark.parametrize(
    ("graph", "obstacle"),
    [
        ("(float[2,4] x) => (y) { y = Relu(x) }", "no input has an axis of free length"),
        ("(seq(float[N]) x) => (y) { y = SequenceLength(x) }", "input 'x' is not a tensor"),
        ("(float[N,N] x) => (y) { y = Relu(x) }", "input 'x' depends on the number of rows"),
        ("(float[N] x) => (y) { y = Shape(x) }", "output 'y' depends on the number of rows"),
        ("(float[N,2] x) => (y) { t = Transpose(x) y = Flatten <axis=0> (t) }", "interleaves"),
        (
            "(float[N,4] x) => (y) { s = Shape <end = 1> (x)  e = Add(s, two)"
            "  y = Slice(x, s, e, one) }",
            "(Slice-",
        ),
    ],
)
def test_other_obstacles(graph, obstacle):
    assert obstacle in session(graph, weights=WEIGHTS).batching.obstacle


def test_the_batch_axis_may_be_any_free_one_and_have_several_names():
    model = session(
        """(float[T,A,4] x, float[B,4] start) => (y) {
            sums = CumSum(x, nought)  h = Add(sums, start)  y = Transpose <perm = [2,0,1]> (h) }""",
        weights=WEIGHTS,
    )

    def request(steps, rows, starts):
        shapes = {"x": (steps, rows, 4), "start": (starts, 4)}
        return {name: _RANDOM.standard_normal(shape, np.float32) for name, shape in shapes.items()}

    given = [request(5, 1, 1), request(5, 2, 2), request(6, 2, 2), request(5, 3, 1)]
    assert [*map(model.batching.rows, given)] == [1, 2, 2, 3]
    assert model.batching.key(given[3]) is None  # it stretches `start`
    assert merged_runs(model, given) == [5, 6, 5]


def merges_faithfully(case):
    """Whether requests merged. Each free axis in turn gets other lengths, and all get new data."""
    model = Session(case.model.SerializeToString())
    if model.batching.obstacle:
        return False
    random = np.random.default_rng(0)
    dims = {x.name: x.shape for x in model.inputs}
    merged = False
    for free in sorted({dim for shape in dims.values() for dim in shape if isinstance(dim, str)}):
        given = []
        for length in (1, int(free[1:]), 2):
            feeds = {}
            for name, x in case.feeds.items():
                shape = [
                    length if d == free else n for d, n in zip(dims[name], x.shape, strict=True)
                ]
                feeds[name] = random.choice(x.ravel(), shape) if x.size else np.resize(x, shape)
            given.append(feeds)
        try:
            merged |= len(merged_runs(model, given, rtol=1e-3, atol=1e-4)) == 1
        except (AssertionError, InputError) as error:
            error.add_note(str(case))
            raise
    return merged


def test_merging_changes_no_answer_of_any_recipe():
    assert sum(merges_faithfully(recipe_case(name, 1)) for name in RECIPES) >= 10


def test_merging_changes_no_answer_of_random_graphs():
    assert sum(merges_faithfully(random_case(seed, steps=3)) for seed in range(40)) >= 4
