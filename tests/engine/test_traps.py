"""Small models that inference engines and graph optimisers tend to get wrong.

Expected values come from plain numpy in float64 or from Python integers, never from an engine.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper

from engine import Session
from tests.engine.models import assert_same, model


def check(opset, graph, data, weights=None):
    """Run each pair of inputs and expected outputs alone, then all at once. Weights are float32."""
    proto = model(graph, opset, {name: np.float32(w) for name, w in (weights or {}).items()})
    session = Session(proto.SerializeToString())
    requests = [(None, as_declared(proto.graph.input[: len(x)], x)) for x, _ in data]
    expected = [list(as_declared(proto.graph.output, y).values()) for _, y in data]
    assert_same([session.run(*request) for request in requests], expected, rtol=1e-3, atol=1e-5)
    assert_same(session.run_many(requests * 2), expected * 2, rtol=1e-3, atol=1e-5)


def as_declared(infos, values):
    return {
        info.name: np.array(value, helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type))
        for info, value in zip(infos, values, strict=True)
    }


def noise(seed, *shape):
    """Repeatable float64 values in [-2, 2] that float32 and float16 hold exactly."""
    return np.random.RandomState(seed).randint(-128, 129, shape) / 64


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def standardise(x, axis=-1):
    centred = x - x.mean(axis, keepdims=True)
    return centred / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


def windows(x, size, stride=1):
    """The spatial windows of an NCHW array as two extra trailing axes."""
    return sliding_window_view(x, size, axis=(2, 3))[:, :, ::stride, ::stride]


def test_layernorm_pattern_channel_axis():
    """A spelled-out LayerNorm over axis 1 of 4 is neither a last-axis nor an axis=1 LayerNorm."""
    x, gain, bias = noise(1, 2, 4, 3, 4), noise(2, 4), noise(3, 4)
    graph = """(float[N,4,3,4] x) => (float[N,4,3,4] y) <float two = {2}, float eps = {1e-5}> {
        mean = ReduceMean <axes = [1]> (x)
        centred = Sub(x, mean)
        square = Pow(centred, two)
        var = ReduceMean <axes = [1]> (square)
        shifted = Add(var, eps)
        std = Sqrt(shifted)
        unit = Div(centred, std)
        scaled = Mul(unit, gain)
        y = Add(scaled, bias)
    }"""
    y = standardise(x, 1) * gain + bias
    check(17, graph, [([x], [y])], {"gain": gain, "bias": bias})


def test_gelu_intermediate_is_output():
    """A value inside a GELU pattern is also a graph output, so fusion must not lose or reuse it."""
    x = noise(4, 2, 5)
    graph = """(float[N,5] x) => (float[N,5] y, float[N,5] erf)
        <float root2 = {1.4142135}, float one = {1}, float half = {0.5}> {
        scaled = Div(x, root2)
        erf = Erf(scaled)
        gate = Add(erf, one)
        gated = Mul(x, gate)
        y = Mul(gated, half)
    }"""
    erf = np.vectorize(math.erf)(x / math.sqrt(2))
    check(17, graph, [([x], [x * (erf + 1) / 2, erf])])


def test_conv_batchnorm_shared_weight():
    """Two Convs share a weight and a bias; folding BatchNorm into one must not touch the other."""
    a, b = noise(5, 1, 2, 4, 4), noise(6, 1, 2, 4, 4)
    w, bias, gain, shift, mean = noise(7, 3, 2, 2, 2), *noise(8, 4, 3)
    var = np.array([0.25, 1, 3])
    graph = """(float[N,2,4,4] a, float[N,2,4,4] b) => (float[N,3,3,3] y, float[N,3,3,3] plain) {
        conv = Conv(a, w, bias)
        y = BatchNormalization <epsilon = 0.125> (conv, gain, shift, mean, var)
        plain = Conv(b, w, bias)
    }"""
    conv, plain = (np.einsum("nchwij,ocij->nhwo", windows(x, (2, 2)), w) + bias for x in (a, b))
    y = (conv - mean) / np.sqrt(var + 0.125) * gain + shift
    outputs = [np.moveaxis(out, -1, 1) for out in (y, plain)]
    weights = {"w": w, "bias": bias, "gain": gain, "shift": shift, "mean": mean, "var": var}
    check(17, graph, [([a, b], outputs)], weights)


def test_zero_pad_then_maxpool():
    """Zeros from Pad win over negative data, which MaxPool's own padding never does."""
    x = noise(9, 1, 2, 5, 5) - 3
    graph = """(float[N,2,5,5] x) => (float[N,2,3,3] y) <int64[8] pads = {0,0,1,1,0,0,1,1}> {
        padded = Pad(x, pads)
        y = MaxPool <kernel_shape = [3,3], strides = [2,2]> (padded)
    }"""
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    check(17, graph, [([x], [windows(padded, (3, 3), 2).max((-2, -1))])])


def test_initializer_overridden_by_input():
    """An initialiser that is also an input is only a default: fed in set 0, left out in set 1."""
    x, default, given = noise(10, 2, 3), noise(11, 3), noise(12, 3)
    graph = """(float[N,3] x, float[3] log_gain) => (float[N,3] y) {
        gain = Exp(log_gain)
        y = Mul(x, gain)
    }"""
    data = [([x, given], [x * np.exp(given)]), ([x], [x * np.exp(default)])]
    check(17, graph, data, {"log_gain": default})


def test_if_reads_outer_values():
    """Values read only inside If branches survive no-op removal, pruning and constant folding."""
    x, offset = noise(13, 2, 3), noise(14, 3)
    graph = """(float[N,3] x, bool flag) => (float[N,3] y) {
        positive = Relu(x)
        alias = Identity(positive)
        folded = Neg(offset)
        y = If(flag) <
            then_branch = yes () => (float[N,3] out) { out = Add(alias, folded) },
            else_branch = no () => (float[N,3] out) { out = Mul(x, offset) }>
    }"""
    data = [([x, True], [np.maximum(x, 0) - offset]), ([x, False], [x * offset])]
    check(17, graph, data, {"offset": offset})


def test_identity_transpose_before_matmul():
    """A Transpose with perm [0, 1] moves nothing, so it must not turn into Gemm's transA."""
    x, w, bias = noise(15, 3, 3), noise(16, 3, 2), noise(17, 2)
    graph = """(float[3,3] x) => (float[3,2] y) {
        same = Transpose <perm = [0,1]> (x)
        product = MatMul(same, w)
        y = Add(product, bias)
    }"""
    check(17, graph, [([x], [x @ w + bias])], {"w": w, "bias": bias})


def test_cast_round_trips():
    """Casting away and back is not a no-op: int32 drops fractions, float16 overflows to inf."""
    x = np.array([-2.75, -0.5, 0.25, 1.5, 70000, -70000])
    graph = """(float[6] x) => (float[6] whole, float[6] narrow) {
        as_int = Cast <to = 6> (x)
        whole = Cast <to = 1> (as_int)
        as_half = Cast <to = 10> (x)
        narrow = Cast <to = 1> (as_half)
    }"""
    check(17, graph, [([x], [np.trunc(x), np.where(abs(x) > 65520, x * np.inf, x)])])


def test_softmax_opset11_flattens():
    """Before opset 13 Softmax defaults to axis 1 and spans every axis from there to the last."""
    x = noise(18, 2, 3, 2, 2)
    graph = """(float[N,3,2,2] x) => (float[N,3,2,2] y, float[N,3,2,2] log_y) {
        y = Softmax(x)
        log_y = LogSoftmax <axis = 2> (x)
    }"""
    check(11, graph, [([x], [softmax(x, (1, 2, 3)), np.log(softmax(x, (2, 3)))])])


def test_clip_opset10_one_bound():
    """Old Clip takes its bounds as attributes; a missing one is open and a zero one is real."""
    x = np.array([-1e6, -2, -0.25, 0, 3, 1e6])
    graph = """(float[6] x) => (float[6] floor, float[6] ceiling) {
        floor = Clip <min = -0.5> (x)
        ceiling = Clip <max = 0.0> (x)
    }"""
    check(10, graph, [([x], [np.maximum(x, -0.5), np.minimum(x, 0)])])


def test_resize_opset11_nearest_modes():
    """Nearest Resize from 4 to 7 picks other pixels per mode; empty roi and scales mean absent."""
    x, i = np.arange(8.0).reshape(1, 1, 2, 4), np.arange(7)
    graph = """(float[1,1,2,4] x) => (float[1,1,2,7] legacy, float[1,1,2,7] corners)
        <int64[4] sizes = {1,1,2,7}> {
        legacy = Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">
            (x, roi, scales, sizes)
        corners = Resize <coordinate_transformation_mode = "align_corners"> (x, roi, scales, sizes)
    }"""
    ties_down = np.ceil(i * 3 / 6 - 0.5).astype(int)
    outputs = [x[..., i * 4 // 7], x[..., ties_down]]
    check(11, graph, [([x], outputs)], {"roi": np.zeros(0), "scales": np.zeros(0)})


def test_integer_div_and_mod_signs():
    """Integer Div rounds toward zero; Mod follows the divisor's sign, or the dividend's if fmod."""
    a, b = np.array([13, -13, 13, -13, -1, -12]), np.array([5, 5, -5, -5, 9, 4])
    graph = """(int32[6] a, int32[6] b) => (int32[6] quotient, int32[6] mod, int32[6] fmod) {
        quotient = Div(a, b)
        mod = Mod(a, b)
        fmod = Mod <fmod = 1> (a, b)
    }"""
    quotient = np.trunc(a / b)
    check(17, graph, [([a, b], [quotient, a - np.floor(a / b) * b, a - quotient * b])])


def test_no_dtype_promotion():
    """Outputs keep their ONNX dtype and rank 0 where numpy would widen them or return a scalar."""
    x, counts = noise(19, 3), np.array([2, 3, 4])
    graph = """(float[3] x, int32[3] counts) => (float[3] power, int32 total, int32[3] running)
        <int64[3] exponents = {1,2,3}, int64 axis = {0}> {
        power = Pow(x, exponents)
        total = ReduceSum <keepdims = 0> (counts)
        running = CumSum(counts, axis)
    }"""
    check(17, graph, [([x, counts], [x ** [1, 2, 3], counts.sum(), counts.cumsum()])])


def test_layernorm_large_mean():
    """With a large mean, variance as E[x^2] - E[x]^2 cancels to noise or NaN in float32."""
    x = np.array([[0, 1, 2, 3, 5, 6, 7, 8], [0] * 8]) + np.array([[8190.0], [3001.0]])
    gain, bias = np.ones(8), np.full(8, 4.0)
    graph = "(float[N,8] x) => (float[N,8] y) { y = LayerNormalization(x, gain, bias) }"
    check(17, graph, [([x], [standardise(x) + bias])], {"gain": gain, "bias": bias})


def test_attention_row_fully_masked():
    """The Attention operator gives zeros, not NaN or an average, to a query that sees no key."""
    q, k, v = noise(20, 3, 1, 2, 3, 4)
    mask = np.array([[1, 1, 0], [0, 0, 0], [1, 0, 1]], bool)
    graph = """(float[1,2,3,4] q, float[1,2,3,4] k, float[1,2,3,4] v, bool[3,3] mask)
        => (float[1,2,3,4] y) { y = Attention(q, k, v, mask) }"""
    scores = np.where(mask, q @ k.swapaxes(-1, -2) / 2, -1e30)
    check(23, graph, [([q, k, v, mask], [(softmax(scores) * mask) @ v])])


def test_averagepool_ceil_mode_edges():
    """ceil_mode keeps an overhanging window, averaged over real cells, but none begun in a pad."""
    x = noise(21, 1, 1, 5, 6)
    graph = """(float[1,1,5,6] x) => (float[1,1,2,3] y) {
        y = AveragePool <kernel_shape = [3,3], strides = [3,3], pads = [1,1,1,1], ceil_mode = 1> (x)
    }"""
    y = [x[..., max(r, 0) : r + 3, max(c, 0) : c + 3].mean() for r in (-1, 2) for c in (-1, 2, 5)]
    check(22, graph, [([x], [np.reshape(y, (1, 1, 2, 3))])])


def test_nothing_selected():
    """A filter that keeps no row still flows through Softmax, ReduceMax and MatMul."""
    graph = """(float[N,4] boxes, bool[N] keep)
        => (float[K,4] soft, float[4] top, float[4,4] gram) {
        kept = Compress <axis = 0> (boxes, keep)
        soft = Softmax(kept)
        top = ReduceMax <axes = [0], keepdims = 0> (kept)
        flipped = Transpose(kept)
        gram = MatMul(flipped, kept)
    }"""
    outputs = [np.zeros((0, 4)), np.full(4, -np.inf), np.zeros((4, 4))]
    check(17, graph, [([noise(22, 3, 4), [False] * 3], outputs)])


def test_tree_thresholds_and_missing():
    """Each node has its own NaN route, and a value equal to a threshold passes <= but fails <."""
    above = float(np.nextafter(np.float32(0.1), np.float32(1)))
    x = [[0.1, 9], [above, 0.3], [above, 0.25], [np.nan, 9], [5, np.nan], [-np.inf, 9]]
    graph = """(float[N,2] x) => (float[N,1] y) {
        y = ai.onnx.ml.TreeEnsembleRegressor <n_targets = 1,
            nodes_treeids = [0,0,0,0,0], nodes_nodeids = [0,1,2,3,4],
            nodes_modes = ["BRANCH_LEQ", "LEAF", "BRANCH_LT", "LEAF", "LEAF"],
            nodes_featureids = [0,0,1,0,0], nodes_values = [0.1, 0.0, 0.3, 0.0, 0.0],
            nodes_truenodeids = [1,0,3,0,0], nodes_falsenodeids = [2,0,4,0,0],
            nodes_missing_value_tracks_true = [1,0,0,0,0],
            target_treeids = [0,0,0], target_nodeids = [1,3,4], target_ids = [0,0,0],
            target_weights = [10.0, 20.0, 30.0]> (x)
    }"""
    y = [[10 if math.isnan(a) or a <= 0.1 else 20 if b < 0.3 else 30] for a, b in x]
    check(17, graph, [([x], [y])])


def test_dynamic_quantize_couples_rows():
    """One scale covers the whole tensor, so merging two requests changes both answers."""
    graph = """(float[N,4] x) => (float[N,4] y) {
        q, scale, zero = DynamicQuantizeLinear(x)
        y = DequantizeLinear(q, scale, zero)
    }"""
    requests = np.array([[[0, 0.125, 0.375, 1]], [[0, 30, 77, 500]]])
    data = [([x], [np.rint(x * 255 / x.max()) * x.max() / 255]) for x in requests]
    check(19, graph, data)
