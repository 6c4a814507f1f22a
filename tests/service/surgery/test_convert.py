"""Each converted model must pass the checker, and answer in onnxruntime as the original does."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import numpy_helper

from service.surgery import Conversion, ConversionError, convert


def noise(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def build(graph, opset=17, ir=10, **weights):
    header = f'<ir_version: {ir}, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} graph {graph}")
    model.graph.initializer.extend(numpy_helper.from_array(weights[name], name) for name in weights)
    return model


def converted(model, **changes):
    before = model.SerializeToString()
    result = convert(model, Conversion(**changes))
    assert model.SerializeToString() == before
    onnx.checker.check_model(result, full_check=True)
    return result


def run(model, **feeds):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)


def assert_same(actual, expected, tolerance=1e-5):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance, strict=True)


def shapes(values):
    return {
        each.name: [
            axis.dim_value or axis.dim_param or None for axis in each.type.tensor_type.shape.dim
        ]
        for each in values
    }


def classifier(batch="n", **header):
    graph = f"""(float[{batch}, 64] x) => (float[{batch}, 3] y)
                {{h = MatMul(x, w) features = Relu(h) y = MatMul(features, head)}}"""
    return build(graph, **header, w=noise(64, 32), head=noise(32, 3))


def test_the_two_halves_of_a_cut_make_the_whole():
    model, x = classifier(), noise(5, 64)
    model.metadata_props.add(key="licence", value="MIT")
    front, back = converted(model, outputs=["features"]), converted(model, inputs=["features"])
    assert shapes(front.graph.output) == shapes(back.graph.input) == {"features": ["n", 32]}
    assert [each.name for each in front.graph.initializer] == ["w"]
    assert front.metadata_props == model.metadata_props
    assert_same(run(back, features=run(front, x=x)[0]), run(model, x=x))


def test_a_cut_keeps_what_a_subgraph_reads():
    model = build("""(float[2] x, bool flag, float[2] unused) => (float[2] z) {
        twice = Add(x, x)
        y = If(flag) <then_branch = a() => (float[2] t) {t = Neg(twice)},
                      else_branch = b() => (float[2] e) {e = Abs(x)}>
        z = Add(y, unused)
    }""")
    cut = converted(model, outputs=["y"])
    assert run(cut, x=np.float32([1, 2]), flag=np.array(True))[0].tolist() == [-2, -4]


def test_one_output_of_a_node_can_become_an_input():
    model = build("(float[4] x) => (float[2] y) {a, b = Split(x) y = Sub(a, b)}")
    cut = converted(model, inputs=["b"])
    assert run(cut, x=np.float32([5, 6, 0, 0]), b=np.float32([1, 1]))[0].tolist() == [4, 5]


def test_the_engine_knows_the_types_that_onnx_does_not():
    model = build("(float[n, 4] x) => (float[n, 4] y) {g = com.microsoft.Gelu(x) y = Neg(g)}")
    x = noise(2, 4)
    assert_same([-run(converted(model, outputs=["g"]), x=x)[0]], run(model, x=x))


def test_a_rank_that_nothing_can_infer_must_be_stated():
    model = build(
        "(float[6] x, int64[k] s) => (float y) {r = Reshape(x, s) y = ReduceSum<keepdims=0>(r)}"
    )
    with pytest.raises(ConversionError, match="rank of 'r'"):
        converted(model, outputs=["r"])
    cut = converted(model, outputs=["r"], shapes={"r": ["a", "b"]})
    assert run(cut, x=noise(6), s=np.int64([2, 3]))[0].shape == (2, 3)


@pytest.mark.parametrize("changes", [{"sizes": {"n": 4}}, {"shapes": {"x": [4, 64]}}])
def test_a_fixed_axis_reaches_the_outputs(changes):
    fixed = converted(classifier(), **changes)
    assert shapes([*fixed.graph.input, *fixed.graph.output]) == {"x": [4, 64], "y": [4, 3]}
    assert_same(run(fixed, x=noise(4, 64)), run(classifier(), x=noise(4, 64)))


def test_a_freed_axis_leaves_no_stale_size():
    freed = converted(onnx.shape_inference.infer_shapes(classifier(1)), shapes={"x": ["rows", 64]})
    assert shapes([*freed.graph.value_info, *freed.graph.output]) == {"y": ["rows", 3]}
    assert_same(run(freed, x=noise(7, 64)), run(classifier(), x=noise(7, 64)))


@pytest.mark.parametrize("target", ["1, -1", "1, 6"])
def test_a_size_that_a_node_has_built_in_is_not_freed(target):
    graph = f"""(float[1, 2, 3] x) => (float[1, 4] y) <int64[2] s = {{{target}}}>
                {{[flatten] flat = Reshape(x, s) [dense] y = MatMul(flat, w)}}"""
    with pytest.raises(ConversionError, match=r"flatten|dense"):
        converted(build(graph, w=noise(6, 4)), shapes={"x": ["n", 2, 3]})


TOKENS = """(int64[n, 2] ids, int64[n, 2] kinds, int64[2] bias, int64 step) => (int64[n, 2] y)
            {both = Concat<axis=1>(ids, kinds) a, b = Split<axis=1>(both)
             c = Add(a, b) d = Add(c, bias) y = Mul(d, step)}"""


@pytest.mark.parametrize("bias", [7, [7, 7]])
def test_a_frozen_scalar_fills_its_input(bias):
    frozen = converted(build(TOKENS), freeze={"kinds": 1, "bias": bias, "step": 2})
    assert list(shapes(frozen.graph.input)) == ["ids"]
    assert run(frozen, ids=np.zeros((3, 2), np.int64))[0].tolist() == [[16, 16]] * 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"outputs": ["bth"]}, "no tensor 'bth'; the nearest are 'both'"),
        ({"inputs": ["d"], "outputs": ["c"]}, "no output depends on 'd'"),
        ({"shapes": {"id": [1]}}, "no input 'id'; its inputs are 'ids'"),
        ({"shapes": {"ids": [1]}}, "needs 2 axes, and got 1"),
        ({"shapes": {"bias": [5]}}, "do not take such shapes"),
        ({"sizes": {"batch": 1}}, "named axes are 'n'"),
        ({"freeze": {"step": 1.5}}, "not a whole number"),
        ({"freeze": {"bias": [1, 2, 3]}}, r"its value has \[3\]"),
        ({"freeze": {"ids": 0, "kinds": 0}}, "no other input has its free shape"),
    ],
)
def test_a_refusal_names_its_cause(changes, message):
    with pytest.raises(ConversionError, match=message):
        converted(build(TOKENS), **changes)


@pytest.mark.parametrize("as_node", [False, True])
def test_float16_halves_the_file_and_only_rounds_the_weights(as_node):
    w, x = noise(64, 64), noise(2, 64)

    def dense(w):
        model = build("(float[n, 64] x) => (float[n, 64] y) {y = MatMul(x, w)}", w=w)
        if as_node:
            weight = model.graph.initializer.pop()
            model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], value=weight))
        return model

    half = converted(dense(w), float16=True)
    assert half.ByteSize() < 0.52 * dense(w).ByteSize()
    assert_same(run(half, x=x), run(dense(w.astype(np.float16).astype(np.float32)), x=x))


@pytest.mark.parametrize("scale", [1e6, 1e-9])
def test_weights_outside_the_range_of_float16_stay_as_they_are(scale):
    model = build(
        "(float[n, 64] x) => (float[n, 64] y) {y = MatMul(x, w)}", w=noise(64, 64) * scale
    )
    assert converted(model, float16=True) == model


def test_the_oldest_files_list_weights_as_inputs():
    graph = "(float[n, 64] x, float[64, 64] w) => (float[n, 64] y) {y = MatMul(x, w)}"
    half = converted(build(graph, opset=8, ir=3, w=noise(64, 64)), float16=True)
    assert half.graph.initializer[0].data_type == onnx.TensorProto.FLOAT16
    assert list(shapes(half.graph.input)) == ["x"]


BODIES = {
    "gelu": (20, "y = Gelu(x)"),
    "gelu by tanh": (20, 'y = Gelu<approximate="tanh">(x)'),
    "layer norm": (17, "y = LayerNormalization(x, scale)"),
    "hardmax": (13, "y = Hardmax<axis=0>(x)"),
    "hardmax of old": (11, "y = Hardmax<axis=1>(x)"),
    "mish and swish": (18, "m = Mish(x) y = HardSwish(m)"),
    "softmax, whose meaning changed": (11, "y = Softmax<axis=1>(x)"),
    "softmax of one axis": (13, "y = Softmax<axis=1>(x)"),
    "part of a shape": (15, "s = Shape<start=-2>(x) y = Expand(x, s)"),
    "uneven split": (18, "a, b = Split<axis=-1, num_outputs=2>(x) y = Concat<axis=2>(b, a)"),
    "short constants": (13, "k = Constant<value_floats=[2.0]>() p = Pow(x, k) y = Identity(p)"),
    "resize": (13, 'k = Constant<value_floats=[1.0, 2.0, 2.0]>() y = Resize(x, "", k)'),
    "batch norm": (15, "y = BatchNormalization<training_mode=0>(x, three, three, three, three)"),
}


@pytest.mark.parametrize("target", [11, 13, 19, 23])
@pytest.mark.parametrize(("opset", "body"), BODIES.values(), ids=BODIES)
def test_an_opset_changes_no_answer(opset, body, target):
    graph = f"(float[n, 3, 5] x) => (float[n, ?, ?] y) {{{body}}}"
    model = build(graph, opset, scale=noise(5), three=np.float32([1, 2, 3]))
    result = converted(model, opset=target)
    assert {each.domain: each.version for each in result.opset_import}[""] == target
    assert result.ir_version == onnx.helper.find_min_ir_version_for(result.opset_import, True)
    assert_same(run(result, x=noise(2, 3, 5)), run(model, x=noise(2, 3, 5)))


def test_operators_are_spelled_out_inside_functions_and_subgraphs():
    graph = """(float[4] x, bool flag) => (float[4] y) {
        y = If(flag) <then_branch = a() => (float[4] t) {t = local.Twice(x)},
                      else_branch = b() => (float[4] e) {e = Gelu(x)}>
    }
    <domain: "local", opset_import: ["": 20]> Twice(a) => (c) {b = Gelu(a) c = Gelu(b)}"""
    model = build(graph, 20)
    result = converted(model, opset=17)
    assert "Gelu" not in {word.strip() for word in onnx.printer.to_text(result).split()}
    for flag in map(np.array, (True, False)):
        assert_same(run(result, x=noise(4), flag=flag), run(model, x=noise(4), flag=flag))


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("(float[2, 2] x) => (float[2, 2] y) {y = Trilu(x)}", "needs opset 14 for Trilu"),
        ("(float[n] x) => (float[?] a, float[?] b) {a, b = Split<num_outputs=2>(x)}", "uneven"),
        ("(int8[2] x) => (int8[2] y) {y = Add(x, x)}", "opset 13|would not be valid"),
    ],
)
def test_what_an_opset_cannot_say_is_refused(graph, message):
    with pytest.raises(ConversionError, match=message):
        converted(build(graph, 18), opset=13)
