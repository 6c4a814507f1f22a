"""Rare but valid models, where the compiler must either be right or stand aside."""

import re

import numpy as np
import pytest

from tests.engine.cpu.networks import normal
from tests.engine.models import assert_same, model, run
from tests.engine.ops.one_node import run_functions

SIZES = {"N": 2, "C": 32, "H": 11, "W": 13, "K": 6, "Z": 0, "U": 1}
TYPES = {"float": "f4", "float16": "f2", "double": "f8", "int64": "i8", "bool": "?"}
WEIGHTS = {
    "zero": [0],
    "one": [1],
    "two": [2],
    "last": [-1],
    "nothing": np.zeros(0, np.int64),
    "wide": normal(32, 32, 3, 3) / 17,
    "depthwise": normal(32, 1, 3, 3),
    "dense": normal(6, 6),
    "grouped": normal(8, 8, 3, 3) / 8,
    "gain": normal(6),
    "unit": normal(1, 1, 1),
}
IMAGE = "float[N, C, H, W] x"
HEADS = "float[N, 2, H, 8] q, float[N, 2, 6, 8] k"

CORNERS = {
    "symbolic channels, wide": (IMAGE, "y = Conv(x, wide)"),
    "symbolic channels, depthwise": (IMAGE, "y = Conv<group=32>(x, depthwise)"),
    "symbolic channels, grouped": (IMAGE, "y = Conv<group=4>(x, grouped)"),
    "symbolic channels, transposed": (IMAGE, "y = ConvTranspose<strides=[2, 2]>(x, wide)"),
    "symbolic bias": (f"{IMAGE}, float[C] b", "y = Conv(x, wide, b)"),
    "padding beyond the kernel": ("float[N, 32, U, U] x", "y = Conv<pads=[9, 0, 1, 7]>(x, wide)"),
    "an image of nothing but padding": (
        "float[N, 32, Z, W] x",
        "y = Conv<pads=[2, 1, 2, 1]>(x, wide)",
    ),
    "a transposed convolution cropped far": (
        IMAGE,
        "y = ConvTranspose<strides=[2, 3], pads=[7, 0, 5, 9]>(x, wide)",
    ),
    "a transposed convolution asked for more": (
        "float[N, 32, 4, 4] x",
        "y = ConvTranspose<strides=[3, 3], output_shape=[14, 13]>(x, wide)",
    ),
    "a transposed convolution padded the same": (
        IMAGE,
        'y = ConvTranspose<strides=[2, 3], auto_pad="SAME_LOWER">(x, wide)',
    ),
    "one weight in three layouts": (
        "float[N, 32, 3, 3] x",
        """a = Conv<pads=[1, 1, 1, 1]>(x, wide)  b = ConvTranspose<pads=[1, 1, 1, 1]>(a, wide)
        f = Slice(b, zero, one, zero)  y = MatMul(f, wide)""",
    ),
    "a pool with indices": (IMAGE, "a, y = MaxPool<kernel_shape=[2, 2]>(x)"),
    "a float16 pool with indices": ("float16[N, 3, H] x", "a, y = MaxPool<kernel_shape=[2]>(x)"),
    "a global pool of one cell": ("float[N, C, 1, 1] x", "y = GlobalAveragePool(x)"),
    "a scalar reduced": ("float x", "y = ReduceMean(x)"),
    "no axes, so all": (IMAGE, "y = ReduceMax<keepdims=0>(x, nothing)"),
    "no axes, so none": (IMAGE, "y = ReduceSum<noop_with_empty_axes=1>(x)"),
    "softmax of one": ("float[N, 1] x", "y = Softmax(x)"),
    "a dot product": ("float[K] x", "y = MatMul(x, x)"),
    "symbolic depth": ("float[N, K] x", "y = MatMul(x, dense)"),
    "no depth": ("float[N, Z] x, float[Z, K] z", "p = MatMul(x, z)  y = Add(p, gain)"),
    "weights on the left": ("float[N, K, H] x", "y = MatMul(dense, x)"),
    "a scalar that adds axes": ("float[N, K] x", "p = MatMul(x, dense)  y = Mul(p, unit)"),
    "a scale that adds axes": ("float[K, K] x", "s = Mul(x, unit)  y = MatMul(s, x)"),
    "empty rows restored": (
        "float[N, 3] x, float[3, Z] z, float[H, W, Z] like",
        "p = MatMul(x, z)  s = Shape(like)  y = Reshape<allowzero=1>(p, s)",
    ),
    "a norm with statistics": ("float[N, K] x", "a, m, y = LayerNormalization(x, gain)"),
    "a float16 norm with statistics": (
        "float16[N, K] x, float16[K] s",
        "a, m, y = LayerNormalization(x, s)",
    ),
    "a norm over two axes": ("float[N, K, K] x", "y = LayerNormalization<axis=1>(x, dense)"),
    "a norm over a unit axis too": ("float[N, 1, K] x", "y = RMSNormalization<axis=1>(x, gain)"),
    "a norm scaled by rows": ("float[N, K, K] x", "y = LayerNormalization(x, dense, dense)"),
    "a norm scaled by itself": ("float[N, K] x", "y = LayerNormalization(x, x, x)"),
    "a norm scaled in double": ("float[N, K] x, double[K] s", "y = RMSNormalization(x, s)"),
    "a short mask": (f"{HEADS}, float[H, 4] m", "y = Attention(q, k, k, m)"),
    "a short symbolic mask": (f"{HEADS}, bool[H, N] m", "y = Attention(q, k, k, m)"),
    "a mask of one key": (f"{HEADS}, float[H, 1] m", "y = Attention(q, k, k, m)"),
    "a mask of one axis": (f"{HEADS}, bool[6] m", "y = Attention<is_causal=1>(q, k, k, m)"),
    "a negative scale": (HEADS, "y = Attention<scale=-0.5>(q, k, k)"),
    "symbolic heads": ("float[U, K, H, 8] q, float[U, N, W, 8] k", "y = Attention(q, k, k)"),
    "no keys": ("float[N, 2, H, 8] q, float[N, 2, Z, 8] k", "y = Attention(q, k, k)"),
    "float16 attention": ("float16[N, 2, H, 8] q", "y = Attention<is_causal=1>(q, q, q)"),
    "attention twice over": (
        "float[K, K] x",
        """a = MatMul(x, x)  b = Softmax(a)  c = MatMul(b, x)  d = Softmax(c)  e = MatMul(d, x)
        f = Softmax(e)  y = MatMul(f, x)""",
    ),
    "sizes as data": (IMAGE, "s = Shape(x)  f = Cast<to=1>(s)  y = Softmax(f)"),
    "sizes as indices": ("float[C, K] x, float[N, H] z", "s = Shape(z)  y = Gather(x, s)"),
    "sizes among data": (f"{IMAGE}, int64[K] i", "s = Shape(x)  y = Concat<axis=0>(s, i)"),
    "repeats from sizes": ("float[N, K] x", "s = Shape(x)  y = Tile(x, s)"),
    "a size that comes from data": (
        "float[H, W] x",
        """r = Relu(x)  i = NonZero(r)  n = Shape<start=1>(i)  first = Slice(x, zero, one)
        to = Concat<axis=0>(n, one)  e = Expand(first, to)  y = Softmax(e)""",
    ),
    "a reversed empty axis": ("float[Z, K] x", "r = Neg(x)  y = Slice(r, last, zero, zero, last)"),
    "an empty part": ("float[Z, K] x, float[N, K] z", "y = Concat<axis=0>(x, z, x)"),
    "a chain that ignores its product": (
        "float[N, K] x",
        "p = MatMul(x, dense)  y = IsInf<detect_negative=0, detect_positive=0>(p)",
    ),
}


@pytest.mark.parametrize("name", CORNERS)
def test_corner(name):
    inputs, nodes = CORNERS[name]
    proto = model(f"({inputs}) => (y) {{ {nodes} }}", 24, WEIGHTS)
    feeds = {}
    for kind, dims, each in re.findall(r"(\w+)(?:\[(.*?)\])? (\w+)", inputs):
        values = normal(*(int(SIZES.get(dim, dim)) for dim in re.findall(r"\w+", dims)))
        feeds[each] = np.asarray(values > 0 if kind == "bool" else values, TYPES[kind])
    tolerance = 2e-3 if "float16" in inputs else 2e-4
    assert_same(run(proto, feeds), run_functions(proto, feeds), tolerance, tolerance)
