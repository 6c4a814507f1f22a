"""Arithmetic on shapes is done when the model is compiled, and gives what the nodes would."""

import random
from functools import cache

import numpy as np
import pytest

from engine import EngineError, InputError
from tests.engine.cpu.harness import Compiled, check
from tests.engine.cpu.networks import normal
from tests.engine.models import assert_same, model, session
from tests.engine.ops.one_node import run_functions

LISTS = {"zero": [0], "one": [1], "two": [2], "three": [3], "four": [4], "rest": [-1]}
WEIGHTS = LISTS | {"first": 0, "second": 1}
SPELLINGS = {
    "split heads": """n = Gather(s, first)  l = Gather(s, second)
        ns = Unsqueeze(n, zero)  ls = Unsqueeze(l, zero)
        to = Concat<axis=0>(ns, ls, three, rest)  y = Reshape(r, to)""",
    "merge rows": """lead = Slice(s, zero, two)  rows = ReduceProd(lead)
        to = Concat<axis=0>(rows, rest)  y = Reshape(r, to)""",
    "through int32": """narrow = Cast<to=6>(s)  a, b, c = Split<num_outputs=3>(narrow)
        ab = Mul(a, b)  joined = Concat<axis=0>(c, ab)  to = Cast<to=7>(joined)
        y = Reshape(r, to)""",
    "halve": """l = Gather(s, one)  up = Add(l, one)  half = Div(up, two)
        y = Slice(r, zero, half, one)""",
    "pad to a multiple": """l = Gather(s, one)  over = Mod(l, four)  short = Sub(four, over)
        extra = Mod(short, four)  pads = Concat<axis=0>(zero, extra)  y = Pad(r, pads, , one)""",
    "expand as PyTorch does": """n = Gather(s, zero)  wish = Concat<axis=0>(two, n, rest, rest)
        rank = Shape(wish)  ones = ConstantOfShape<value=int64[1] {1}>(rank)
        minus = Mul(ones, rest)  keeps = Equal(wish, minus)
        to = Where(keeps, ones, wish)  y = Expand(r, to)""",
    "fill": "zeros = ConstantOfShape(s)  y = Concat<axis=1>(zeros, r)",
    "count": "n = Size(x)  to = Unsqueeze(n, zero)  y = Reshape(r, to)",
    "branch on the width": """w = Gather(s, two)  wide = Greater(w, four)
        y = If(wide) <then_branch = a () => (float[] p) { p = Neg(r) },
                      else_branch = b () => (float[] q) { q = Abs(r) }>""",
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_no_step_is_left_to_python(name):
    text = f"(float[N, L, 12] x) => (y) {{ r = Relu(x)  s = Shape(r)  {SPELLINGS[name]} }}"
    feeds = ({"x": normal(n, length, 12)} for n, length in [(1, 1), (2, 7), (5, 4)])
    check(model(text, weights=WEIGHTS), *feeds, rtol=0, atol=0)


def arithmetic(draw):
    """Random nodes on two sizes, and the names of their results."""
    names, nodes = ["n", "m", "n", "m", *LISTS], ["n = Shape<end=1>(x)  m = Shape<start=1>(x)"]
    for number in range(draw.randint(1, 5)):
        a, b = draw.sample([draw.choice(names), names[-1] if number else "n"], 2)
        name = draw.choice(["Add", "Sub", "Sub", "Mul", "Div", "Mod", "Mod<fmod=1>", "Min", "Max"])
        if draw.random() < 0.3:
            comparison = draw.choice(["Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"])
            nodes.append(f"c{number} = {comparison}({a}, {b})")
            name, a = "Where", f"c{number}, {a}"
        nodes.append(f"t{number} = {name}({a}, {b})")
        names.append(f"t{number}")
    return "  ".join(nodes), names[-1]


@pytest.mark.parametrize("seed", range(40))
def test_random_arithmetic(seed):
    nodes, result = arithmetic(random.Random(seed))
    text = f"(float[N, M] x) => ({result}) {{ {nodes} }}"
    compiled = cache(lambda: session(text, weights=LISTS))  # `n / 0` is refused at load
    for shape in [(0, 0), (1, 0), (0, 3), (1, 1), (2, 9), (9, 2), (300, 7)]:
        feeds = {"x": np.zeros(shape, np.float32)}
        try:
            expected = run_functions(model(text, weights=LISTS), feeds)
        except InputError:
            with pytest.raises(EngineError, match="zero"):
                compiled().run(None, feeds)
        else:
            assert_same(compiled().run(None, feeds), expected)


def test_sizes_wrap_round_as_their_type_does():
    text = """(float[N] x) => (y, z) {
        s = Shape(x)  n = Cast<to=6>(s)  y = Mul(n, n)  z = Add(s, most) }"""
    weights, feeds = {"most": [2**63 - 1]}, {"x": np.zeros(70_000, np.float32)}
    expected = run_functions(model(text, weights=weights), feeds)
    assert_same(session(text, weights=weights).run(None, feeds), expected)


LAYERS = {
    "pad to whole windows and crop": """s# = Shape(@)  over# = Mod(s#, four)
        short# = Sub(four, over#)  extra# = Mod(short#, four)
        pads# = Concat<axis=0>(zero, extra#)  p# = Pad(@, pads#)  t# = Slice(p#, zero, s#)""",
    "deal into two piles": """even# = Slice(@, zero, end, zero, two)
        odd# = Slice(@, one, end, zero, two)  t# = Concat<axis=0>(even#, odd#)""",
}


@pytest.mark.parametrize(
    ("name", "depth"), [("pad to whole windows and crop", 4), ("deal into two piles", 10)]
)
def test_sizes_stay_short_however_deep_the_model(name, depth):
    """Each layer's length mentions the one before more than once, which must not compound."""
    layer, weights = LAYERS[name], LISTS | {"end": [2**63 - 1]}
    nodes = "  ".join(layer.replace("#", str(i + 1)).replace("@", f"t{i}") for i in range(depth))
    compiled = Compiled(model(f"(float[N] t0) => (t{depth}) {{ {nodes} }}", weights=weights))
    assert max(len(str(node.output.shape)) for node in compiled.graph.nodes) < 2000
    feeds = {"t0": normal(11)}
    assert_same(compiled.run(feeds), compiled.reference(feeds))
