"""The CPU kernels' random models, with odd sizes and layouts, in both of the GPU's precisions."""

import inspect
from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

from engine import Session
from tests.engine.cpu import (
    sketch,
    test_attention,
    test_convolution,
    test_elementwise,
    test_movement,
    test_products,
    test_reductions,
)
from tests.engine.cpu.sketch import Sketch
from tests.engine.cuda import interpreter
from tests.engine.models import assert_same, model
from tests.engine.ops.one_node import run_functions

FAMILIES = (
    *(test_attention, test_convolution, test_elementwise),
    *(test_movement, test_products, test_reductions),
)
SKETCHES = {
    name.removeprefix("test_"): test
    for module in FAMILIES
    for name, test in vars(module).items()
    if name.startswith("test_") and [*inspect.signature(test).parameters] == ["seed"]
}
PRECISIONS = (np.float32, np.float16)


def in_float16(proto):
    narrow = onnx.ModelProto.FromString(proto.SerializeToString())
    for info in narrow.graph.input:
        if info.type.tensor_type.elem_type == TensorProto.FLOAT:
            info.type.tensor_type.elem_type = TensorProto.FLOAT16
    for tensor in narrow.graph.initializer:
        tensor.CopyFrom(
            numpy_helper.from_array(narrowed(numpy_helper.to_array(tensor)), tensor.name)
        )
    return narrow


def narrowed(x):
    with np.errstate(over="ignore"):
        return x.astype(np.float16) if x.dtype == np.float32 else x


def check(dtype, proto, *all_feeds, rtol=1e-4, atol=1e-5, **_):
    """Each set of inputs runs twice, since the second run replays a graph."""
    proto = in_float16(proto) if dtype == np.float16 else proto
    session = Session(proto.SerializeToString(), "cuda")
    for feeds in all_feeds:
        if dtype == np.float16:
            feeds = {name: narrowed(x) for name, x in feeds.items()}
        expected = run_functions(proto, feeds)
        if dtype == np.float16:  # the functions round after each node, and kernels less often
            sizes = (np.abs(x[np.isfinite(x)]).max(initial=1) for x in expected)
            rtol, atol = 0, 5e-3 * max(map(float, sizes))
        try:
            for _ in range(2):
                assert_same(session.run(None, feeds), expected, rtol, atol)
        except AssertionError as error:
            error.add_note(
                f"{[x.shape for x in feeds.values()]}\n{onnx.printer.to_text(proto.graph)[:2000]}"
            )
            raise
    return session


@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("name", SKETCHES)
def test_sketch(gpu, monkeypatch, pytestconfig, name, dtype):
    def instead(*arguments, **options):
        check(dtype, *arguments, **options)
        return SimpleNamespace(steps=[])

    plain = Sketch.check
    monkeypatch.setattr(sketch, "check", instead)
    monkeypatch.setattr(Sketch, "check", lambda *a, using=None, **options: plain(*a, **options))
    for seed in range(8 if pytestconfig.getoption("gpu") else 2):
        SKETCHES[name](seed)


def kernels_of(session, feeds):
    return [step.kernel for step in session.profile(feeds)[:-1]]


@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize(("depth", "columns"), [(64, 64), (128, 128), (40, 80), (7, 5)])
@pytest.mark.parametrize("ending", ["Identity(p)", "Mul(p, p)"])
def test_attention_over_several_slabs(gpu, dtype, depth, columns, ending):
    graph = model(f"""(float[2, Q, {depth}] q, float[2, K, {depth}] k, float[2, K, {columns}] v,
        float[Q, K] mask) => (y) {{
        turned = Transpose<perm=[0, 2, 1]>(k)  product = MatMul(q, turned)
        scores = Add(product, mask)  p = Softmax(scores)  w = {ending}  y = MatMul(w, v) }}""")
    normal = Sketch(0).normal

    def feeds(queries, keys):
        q, mask = normal((2, queries, depth)) / depth**0.5, normal((queries, keys))
        mask[0, :-1], mask[-1, 1:] = -np.inf, -np.inf
        return {
            "q": q,
            "k": normal((2, keys, depth)),
            "v": normal((2, keys, columns)),
            "mask": mask,
        }

    session = check(dtype, graph, feeds(70, 131), feeds(3, 64), rtol=1e-5, atol=3e-6)
    one = {name: x.astype(dtype) for name, x in feeds(2, 1).items()}
    assert kernels_of(session, one) == ["Attention"]


def test_the_largest_of_huge_scaled_scores_takes_all_the_weight(gpu):
    """With fixed sizes, a compiler finds nothing between the scaling and the shift."""
    graph = model("""(float[1, 64, 16] q, float[1, 16, 64] k, float[1, 64, 16] v) => (y)
        <float scale = {0.3}> {
        product = MatMul(q, k)  scores = Mul(product, scale)  p = Softmax(scores)
        y = MatMul(p, v) }""")
    normal = Sketch(0).normal
    q, k, v = normal((1, 64, 16)) * 1e12, normal((1, 16, 64)), normal((1, 64, 16))
    check(np.float32, graph, {"q": q, "k": k, "v": v})


PLAIN_ATTENTION = model("""(float[N, 3, 16] q, float[N, 16, 70] k, float[N, 70, 8] v) => (y) {
    scores = MatMul(q, k)  p = Softmax(scores)  y = MatMul(p, v) }""")


def attention_feeds(batch):
    normal, shapes = Sketch(0).normal, {"q": (3, 16), "k": (16, 70), "v": (70, 8)}
    return {name: normal((batch, *shape)) for name, shape in shapes.items()}


def test_attention_with_few_blocks_and_with_many(gpu):
    feeds = [attention_feeds(batch) for batch in (0, 64, 65)]
    session = check(np.float32, PLAIN_ATTENTION, *feeds)
    assert [kernels_of(session, each) for each in feeds] == [[], ["Attention"], ["Attention"]]


@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("batch", [1, 65])
@pytest.mark.parametrize(("name", "value"), [("v", np.inf), ("k", -np.inf)])
def test_an_infinity_in_attention_is_no_nan(gpu, dtype, batch, name, value):
    feeds = attention_feeds(batch)
    feeds["q"] = abs(feeds["q"]) / 4
    feeds[name][0, 5, 5] = value
    session = check(dtype, PLAIN_ATTENTION, feeds)
    assert not np.isnan(session.run(None, {n: x.astype(dtype) for n, x in feeds.items()})).any()
    usual = {n: x.astype(dtype) for n, x in attention_feeds(batch).items()}
    assert kernels_of(session, usual) == ["Attention"]


@pytest.mark.parametrize("batch", [1, 65])
@pytest.mark.parametrize(
    ("omitted", "said"), [("_barrier", "threads race"), ("_finish_copies", "may not have finished")]
)
def test_the_stand_in_notices_a_race(driver, monkeypatch, batch, omitted, said):
    monkeypatch.setattr(interpreter._Grid, omitted, lambda *_: None)
    with pytest.raises(AssertionError, match=said):
        check(np.float32, PLAIN_ATTENTION, attention_feeds(batch))


@pytest.mark.parametrize("columns", [256, 257])
def test_a_bias_meets_the_unrounded_sum(gpu, columns):
    weights = {"w": np.ones((2, columns), "f2"), "b": np.full(columns, -2048, "f2")}
    graph = model("(float16[N, 2] x) => (y) { y = Gemm(x, w, b) }", weights=weights)
    (y,) = Session(graph.SerializeToString(), "cuda").run(None, {"x": np.float16([[2048, 0.75]])})
    assert (y == 0.75).all()


@pytest.mark.parametrize("dtype", PRECISIONS)
def test_one_weight_in_two_layouts_of_one_shape(gpu, dtype):
    normal = Sketch(0).normal
    graph = """(float[1, 8, 1, L] x, float[1, 1, 1, L] u) => (y, z) {
        y = Conv<group=8>(x, w)  z = Conv(u, w) }"""
    feeds = {"x": normal((1, 8, 1, 12)), "u": normal((1, 1, 1, 12))}
    check(dtype, model(graph, weights={"w": normal((8, 1, 1, 8))}), feeds)


@pytest.mark.parametrize("dtype", PRECISIONS)
def test_an_odd_number_of_columns(gpu, dtype):
    normal = Sketch(0).normal
    weights = {"w": normal((24, 1001)), "b": normal(1001)}
    graph = model("(float[N, 24] x) => (y) { p = MatMul(x, w)  y = Add(p, b) }", weights=weights)
    check(dtype, graph, {"x": normal((5, 24))})


def test_extreme_scores_stay_in_their_rows(gpu, monkeypatch):
    monkeypatch.setattr(test_attention, "check", partial(check, np.float32))
    test_attention.test_extreme_scores_stay_in_their_rows()


@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize(
    ("ending", "kernels"),
    [
        ("y = Add(p, bias)", ["cuBLAS"]),
        ("s = Add(bias, p)  y = Relu(s)", ["cuBLAS"]),
        ("s = Add(p, x)  t = Add(s, bias)  y = Relu(t)", ["cuBLAS"]),
        ("s = Relu(p)  y = Add(s, x)", ["cuBLAS", "Elementwise"]),
        ("s = Add(p, x)  y = Add(s, x)", ["cuBLAS", "Elementwise"]),
        ("y = Sub(p, bias)", ["cuBLAS", "Elementwise"]),
        ("y = Gelu(p)", ["cuBLAS", "Elementwise"]),
        ('s = Add(p, bias)  y = Gelu<approximate="tanh">(s)', None),
    ],
)
def test_what_cublas_does_of_an_epilogue(gpu, dtype, ending, kernels):
    normal = Sketch(0).normal
    weights = {"w": normal((64, 64)) / 8, "bias": normal(64)}
    graph = model(f"(float[N, 3, 64] x) => (y) {{ p = MatMul(x, w)  {ending} }}", weights=weights)
    x = normal((50, 3, 64))
    x[0, 1, 0] = np.nan
    session = check(dtype, graph, {"x": x})
    only_narrow = ["cuBLAS"] if dtype == np.float16 else ["cuBLAS", "Elementwise"]
    assert kernels_of(session, {"x": x.astype(dtype)}) == (kernels or only_narrow)


@pytest.mark.parametrize("dtype", PRECISIONS)
def test_gemms_of_one_input_are_one_call(gpu, dtype):
    normal = Sketch(0).normal
    weights = {"u": normal((16, 24)), "v": normal((8, 24)), "b": normal(16), "c": normal(8)}
    graph = model(
        """(float[N, 24] x) => (y) {
            p = Gemm<transB=1>(x, u, b)  q = Gemm<transB=1>(x, v, c)  y = Concat<axis=1>(q, p) }""",
        weights=weights,
    )
    session = check(dtype, graph, {"x": normal((5, 24))})
    assert kernels_of(session, {"x": normal((5, 24)).astype(dtype)}).count("cuBLAS") == 1


def test_a_bias_is_never_what_the_product_overwrites(gpu):
    normal = Sketch(0).normal
    graph = model(
        """(float[1, 64] x) => (y) {
            r = Softmax(x)  h = Abs(x)  p = MatMul(h, w)  s = Add(p, r)  y = Add(s, bias) }""",
        weights={"w": normal((64, 64)), "bias": normal(64)},
    )
    check(np.float32, graph, {"x": normal((1, 64))})


@pytest.mark.parametrize("image", [(5, 1), (1, 5), (1, 1)])
def test_padding_around_an_axis_of_one_cell(gpu, image):
    normal = Sketch(0).normal
    graph = model(
        f"(float[N, 3, {image[0]}, {image[1]}] x) => (y) {{ y = Conv<pads=[1, 1, 1, 1]>(x, w) }}",
        weights={"w": normal((4, 3, 2, 2))},
    )
    check(np.float32, graph, {"x": normal((2, 3, *image))})


def test_batches_whose_stride_has_no_provable_sign(gpu):
    normal = Sketch(0).normal
    graph = model(
        """(float[N, 4, L] x) => (y, z) <int64[1] last = {-1}, int64[1] end = {-99},
            int64[1] first = {0}> {
            c = Conv<group=2, strides=[3]>(x, w)  t = Transpose<perm=[0, 2, 1]>(c)
            y = MatMul(t, c)  back = Slice(c, last, end, first, last)  z = MatMul(t, back) }""",
        weights={"w": normal((6, 2, 5))},
    )
    check(np.float32, graph, {"x": normal((2, 4, 17))})


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64"])
def test_integers_wrap(gpu, dtype):
    graph = model(
        f"({dtype}[N] x) => (y, z) {{ s = Add(x, one)  y = Greater(s, x)  z = Mul(x, x) }}",
        weights={"one": np.ones((), dtype)},
    )
    limits = np.iinfo(dtype)
    check(np.float32, graph, {"x": np.array([limits.min, 3, limits.max], dtype)}, rtol=0, atol=0)


def test_float32_products_keep_every_bit(gpu):
    """TF32 would round each 1 + 2**-12 to 1."""
    x = np.full((256, 256), 1 + 2**-12, np.float32)
    graph = model(
        "(float[256, 256] x) => (y) { y = MatMul(x, w) }", weights={"w": np.eye(256, dtype="f")}
    )
    check(np.float32, graph, {"x": x}, rtol=0, atol=0)


@pytest.mark.parametrize("operator", ["MatMul(x, w)", "ReduceSum(x)"])
def test_float16_sums_are_float32(gpu, operator):
    """In float16, a sum of ones would stop at 2048."""
    weights = {"w": np.ones((8192, 8), np.float16)}
    graph = model(f"(float16[1, 8192] x) => (y) {{ y = {operator} }}", weights=weights)
    (y,) = Session(graph.SerializeToString(), "cuda").run(None, {"x": np.ones((1, 8192), "e")})
    assert (y == 8192).all()


@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("length", [8, 768, 1001, 4096, 20000])
@pytest.mark.parametrize(
    "operator", ["Softmax(x)", "LogSoftmax(x)", "LayerNormalization(x, scale)"]
)
def test_rows_of_every_length(gpu, dtype, length, operator):
    normal = Sketch(0).normal
    graph = model(
        f"(float[N, {length}] x) => (y) {{ y = {operator} }}", weights={"scale": normal(length)}
    )
    check(dtype, graph, {"x": normal((5, length))})
