"""Graphs that tempt a rewrite, a fusion or a shared buffer into changing the answer."""

import numpy as np
import pytest

from tests.engine.cpu.networks import normal
from tests.engine.models import assert_matches_onnxruntime, assert_same, model, run

WEIGHTS = {
    "zero": np.float32(0),
    "negative_zero": np.float32(-0.0),
    "half": np.float32(0.5),
    "deep_half": np.float32([[[[0.5]]]]),
    "small": np.float32(0.002),
    "vast": np.float32(1e20),
    "w": normal(4, 4),
    "no_columns": normal(4, 0),
    "bias": normal(4),
    "filters": normal(4, 4, 3),
    "first": [0],
    "second": [1],
    "last": [-1],
    "three": [3],
    "seven": [7],
    "lowest": [-(2**63)],
    "rows": [-1, 4],
    "hollow": [5, 7, 0],
    "pads": [0, 0, 1, 0, 0, 2],
    "even_pads": [0, 0, 1, 0, 0, 1],
    "crops": [0, 1, -1, 0, -2, 2],
    "nothing": np.zeros(0, np.int64),
}
BATCH = "n = Shape <end = 1> (x)"
TRAPS = {
    # Merging equal nodes
    "swapped attributes": """a = HardSigmoid <alpha = 0.25, beta = 0.5> (x)
        b = HardSigmoid <beta = 0.25, alpha = 0.5> (x)  y = Sub(a, b)""",
    "swapped lists": """a = MaxPool <kernel_shape = [2], strides = [1]> (x)
        b = MaxPool <strides = [2], kernel_shape = [1]> (x)  y = Concat <axis = 2> (a, b)""",
    "signed zeros": "a = Div(x, zero)  b = Div(x, negative_zero)  y = Concat <axis = 0> (a, b)",
    "omitted inputs": "a = Clip(x, half)  b = Clip(x, , half)  y = Sub(a, b)",
    "uneven splits": """a, b = Split <axis = 1, num_outputs = 2> (x)
        c, d, e, f = Split <axis = 1, num_outputs = 4> (x)  y = Add(b, d)""",
    # Sizes
    "a negative quotient": f"{BATCH}  d = Sub(n, seven)  y = Div(d, three)",
    "a negative remainder": f"{BATCH}  d = Sub(n, seven)  y = Mod(d, three)",
    "a size equal to -1": f"{BATCH}  d = Sub(n, three)  y = Equal(d, last)",
    "a negative slice end": f"{BATCH}  d = Sub(n, three)  y = Slice(x, first, d, second)",
    "a size of zero copies": f"""{BATCH}  d = Sub(n, second)  e = Min(d, second)
        s = Concat <axis = 0> (e, last)  y = Reshape(x, s)""",
    "a narrow size": f"{BATCH}  c = Cast <to = 9> (n)  y = Cast <to = 7> (c)",
    "a batch that broadcasts": "a = Slice(x, first, second)  y = Add(a, x)",
    "a squeezed batch": "a = Squeeze(x)  y = Shape(a)",
    "a branch that is never taken": f"""{BATCH}  c = Less(n, first)  y = If(c) <
        then_branch = a () => (float[7, 3] t) {{ s = Concat <axis = 0> (seven, three)
            t = Reshape(x, s) }},
        else_branch = b () => (float[N, 4, 4] e) {{ e = Neg(x) }}>""",
    # Patterns
    "a scale that adds an axis": "a = Mul(x, deep_half)  y = MatMul(a, x)",
    "a scale that keeps the range": "a = Mul(x, vast)  b = Mul(a, small)  y = MatMul(b, b)",
    "an empty product": """a = Reshape(x, rows)  b = MatMul(a, no_columns)
        y = Reshape <allowzero = 1> (b, hollow)""",
    "a variance of no axes": """d = Sub(x, bias)  s = Mul(d, d)
        y = ReduceMean <noop_with_empty_axes = 1> (s, nothing)""",
    "a variance about a number": "d = Sub(x, half)  s = Mul(d, d)  y = ReduceMean(s)",
    "a number less the data": "d = Sub(half, x)  s = Mul(d, d)  y = ReduceMean(s, second)",
    "a norm about another mean": """m = ReduceMean(x, second)  d = Sub(x, m)  s = Mul(d, d)
        v = ReduceMean(s, last)  e = Add(v, half)  r = Sqrt(e)  y = Div(d, r)""",
    "an expanded scalar": """s = Shape(x)  a = Expand(half, s)  b = Add(a, deep_half)
        y = Mul(b, x)""",
    # Fusion
    "two products in one sum": "a = MatMul(x, w)  b = MatMul(x, x)  c = Mul(a, b)  y = Sub(c, a)",
    "a stretched reduction": "a = ReduceMax(x, last)  b = Exp(a)  y = Sub(x, b)",
    "weights that are also values": "s = MatMul(x, x)  p = Softmax(s)  y = MatMul(p, p)",
    "weights added to the result": """s = MatMul(x, x)  p = Softmax(s)  a = MatMul(p, x)
        y = Add(a, p)""",
    "attention as the next scores": """s = MatMul(x, x)  p = Softmax(s)  a = MatMul(p, x)
        q = Softmax(a)  y = MatMul(q, x)""",
    "a softmax over queries": "s = MatMul(x, x)  p = Softmax <axis = 1> (s)  y = MatMul(p, x)",
    "one key stretched": """k = Slice(x, first, second, last)  s = MatMul(x, k)  b = Add(s, bias)
        p = Softmax(b)  y = MatMul(p, x)""",
    # Rooms and views
    "one value twice in a concat": "a = Relu(x)  y = Concat <axis = 1> (a, x, a)",
    "one value in two concats": """a = Relu(x)  b = Neg(x)  c = Concat <axis = 1> (a, b)
        d = Concat <axis = 1> (b, a)  y = Sub(c, d)""",
    "one value with two borders": """a = Exp(x)  b = Pad(a, pads, half)  c = Pad(a, pads)
        y = Add(b, c)""",
    "a border shared with a convolution": """a = Exp(x)  b = Pad(a, even_pads, half)
        c = Conv <pads = [1,1]> (a, filters)  y = Concat <axis = 2> (b, c, a)""",
    "a reshape of a part": """a = Relu(x)  c = Concat <axis = 2> (a, x)  r = Reshape(a, rows)
        s = Reshape(c, rows)  y = Concat <axis = 0> (r, s)""",
    "a pad that also crops": "a = Exp(x)  y = Pad(a, crops, half)",
    "a reversed operand": "a = Slice(x, last, lowest, last, last)  y = MatMul(a, a)",
}


@pytest.mark.parametrize("name", TRAPS)
def test_the_answer_is_unchanged(name):
    proto = model(f"(float[N, 4, 4] x) => (y) {{ {TRAPS[name]} }}", weights=WEIGHTS)
    for batch in (1, 2, 9):
        assert_matches_onnxruntime(proto, {"x": normal(batch, 4, 4)}, rtol=1e-3, atol=1e-4)


def test_a_cast_to_float16_rounds_though_the_same_product_is_kept_unrounded():
    text = """(float16[N] x) => (y, z) {
        square = Mul(x, x)  y = Div(square, x)
        wide = Cast <to = 1> (x)  exact = Mul(wide, wide)  narrow = Cast <to = 10> (exact)
        z = Div(narrow, x) }"""
    x = np.float16([2, 1000])
    assert_same(run(model(text), {"x": x}), [x, np.float16([2, np.inf])])


def test_attention_hides_the_keys_beyond_a_short_mask():
    text = "(float[1,1,4,4] x, float[4,2] mask) => (y) { y = Attention(x, x, x, mask) }"
    x, mask = normal(1, 1, 4, 4), normal(4, 2)
    weights = np.exp(x @ x[0, 0, :2].T / 2 + mask)
    expected = weights / weights.sum(-1, keepdims=True) @ x[0, 0, :2]
    assert_same(run(model(text, 24), {"x": x, "mask": mask}), [expected])
