"""float16 arithmetic runs in float32, and is rounded at casts, comparisons and outputs."""

import numpy as np

from tests.engine.cpu.harness import Compiled
from tests.engine.models import assert_same, model

X = np.linspace(1, 300, 101, dtype=np.float16)
WIDE = X.astype(np.float32)


def results(outputs, nodes):
    compiled = Compiled(model(f"(float16[N] x) => ({outputs}) {{ {nodes} }}"))
    assert set(compiled.steps) == {"Elementwise"}
    return compiled.run({"x": X})


def test_nothing_overflows_in_between():
    nodes = "square = Mul(x, x)  row = Transpose(square)  y = Div(row, x)"
    assert_same(results("y", nodes), [X], rtol=0, atol=0)


def test_outputs_casts_and_comparisons_see_the_rounded_value():
    nodes = """part = Reciprocal(x)  wide = Cast<to=1>(part)
        narrow = Cast<to=10>(wide)  same = Equal(part, narrow)"""
    rounded = (1 / WIDE).astype(np.float16)
    expected = [rounded, rounded.astype(np.float32), np.ones(len(X), bool)]
    assert_same(results("part, wide, same", nodes), expected, rtol=0, atol=0)


def test_the_models_own_narrowing_still_rounds():
    nodes = "w = Cast<to=1>(x)  r = Sqrt(w)  n = Cast<to=10>(r)  y = Mul(n, x)"
    assert_same(results("y", nodes), [np.sqrt(WIDE).astype(np.float16) * X], rtol=0, atol=0)
