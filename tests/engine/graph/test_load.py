import numpy as np
import pytest
from onnx import defs

from engine import ModelError, UnsupportedModelError, supported_operators
from engine.graph.load import load, read
from tests.engine.models import assert_same, model, run, session

X = np.float32([1, -2])


def loaded(*args, **kwargs):
    return load(*read(model(*args, **kwargs).SerializeToString()))


def unary(body):
    return f"(float[2] x) => (float[2] y) {{ {body} }}"


def function(definition):
    return f'<domain: "my", opset_import: ["": 21, "my": 1]> {definition}'


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y = Relu(z)", r"node 'y' \(Relu-14\) reads 'z', which nothing defines"),
        ("z = Relu(x)", "reads 'y', which nothing defines"),
        ("y = Relu(x) y = Neg(x)", "'y' is defined twice"),
        ("x = Constant <value_float = 1.0> () y = Neg(x)", "'x' is defined twice"),
        ("a = Relu(y) y = Neg(a)", "cycle: '[ay]' -> '[ay]' -> '[ay]'"),
        ("y = Add(x)", r"\(Add-14\): the number of inputs must be 2, not 1"),
        ("y, z = Relu(x)", "outputs must be at most 1, not 2"),
        ('y = Add("", x)', "input 'A' is required"),
        ("y = Concat(x, x)", "attribute 'axis' is required"),
        ("y = Relu <alpha = 1.0> (x)", "no attribute 'alpha'"),
        ("y = Softmax <axis = 0.5> (x)", "'axis' must be of type INT, not FLOAT"),
        ("i = Shape(x) y = Add(x, i)", r"'B' is a tensor\(int64\).*tensor\(float\)"),
        ("y = Not(x)", r"'X' is a tensor\(float\), but must be one of tensor\(bool\)"),
        ("y = Cast <to = 99> (x)", r"\(Cast-21\).*99"),
        ("y = Constant()", "number of attributes must be 1, not 0"),
        ("y = com.microsoft.QuickGelu <beta = 1.0> (x)", "attribute 'beta' = 1.0 is not supported"),
        ("y = com.microsoft.FusedGemm(x)", "input 'b' is required"),
        ("y = com.microsoft.FusedMatMul <alpha = [1, 2]> (x, x, x)", "inputs must be at most 2"),
        ('y = com.microsoft.QuickGelu <alpha = "big"> (x)', r"QuickGelu-1.*FLOAT, not STRING"),
        ("y, z = com.microsoft.Gelu(x)", "cannot give output 1"),
    ],
)
def test_an_invalid_graph_is_refused_with_the_cause(body, cause):
    with pytest.raises(ModelError, match=cause):
        loaded(unary(body))


def test_all_unsupported_operators_are_listed_at_once():
    graph = """(float[2] x, bool c) => (float[2] y) {
        a = Frobnicate(x)
        b = my.Outer(a)
        y = If(c) <then_branch = t () => (o) { o = acme.Deep(b) },
                   else_branch = e () => (o) { o = Frobnicate(b) }>
    }"""
    with pytest.raises(UnsupportedModelError) as error:
        loaded(
            graph, functions=[function("Outer(a) => (b) { b = my.Lost(a) }")], opsets={"acme": 3}
        )
    assert str(error.value).endswith(
        "Deep (domain acme, version 3), Frobnicate (domain ai.onnx, version 21), "
        "Lost (domain my, version 1)"
    )


def test_an_opset_from_the_future_is_refused():
    newest = defs.onnx_opset_version()
    with pytest.raises(UnsupportedModelError, match=f"opset {newest + 1} .* ends at {newest}"):
        loaded(unary("y = Relu(x)"), newest + 1)


def test_supported_operators_include_constants_bodies_and_lowerings():
    expected = {("", "Constant", 1), ("", "SequenceMap", 17), ("com.microsoft", "BiasGelu", 1)}
    assert expected <= set(supported_operators())


def test_nodes_are_sorted_by_what_they_and_their_subgraphs_read():
    graph = """(float[2] x, bool c) => (float[2] y) {
        y = If(c) <then_branch = t () => (o) { o = Neg(b) }, else_branch = e () => (a) {}>
        b = Relu(a)
        a = Add(x, x)
    }"""
    assert_same(session(graph).run(None, {"x": X, "c": True}), [np.float32([-2, 0])])
    assert_same(session(graph).run(None, {"x": X, "c": False}), [2 * X])


def test_subgraphs_capture_outer_values_but_share_constants():
    graph = """(float[2] x, bool c) => (float[2] y) <float k = {3}> {
        y = If(c) <else_branch = e () => (k) {}, then_branch = t () => (o) {
            o = If(c) <then_branch = t () => (p) { p = Mul(x, k) }, else_branch = e () => (x) {}>
        }>
    }"""
    main = loaded(graph).graph
    branches = main.nodes[0].subgraphs
    assert not branches["else_branch"].captured
    assert set(branches["then_branch"].captured) == set(main.inputs)
    assert_same(session(graph).run(None, {"x": X, "c": True}), [3 * X])


def test_functions_nest_and_pass_attributes_on():
    functions = [
        function(
            "Leak <slope: float = 0.5> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }"
        ),
        function(
            "Outer <s> (a, top) => (b) { t = my.Leak <slope: float = @s> (a) b = Clip(t, , top) }"
        ),
    ]
    graph = """(float[2] x) => (float[2] y, float[2] z) <float zero = {0}> {
        y = my.Outer <s = 0.25> (x, zero)
        z = my.Outer(x)
    }"""
    outputs = run(model(graph, functions=functions), {"x": X})
    assert_same(outputs, [np.float32([0, -0.5]), np.float32([1, -1])])


def test_recursion_is_refused():
    functions = [function("A(a) => (b) { b = my.B(a) }"), function("B(a) => (b) { b = my.A(a) }")]
    with pytest.raises(ModelError, match="'A' is recursive"):
        loaded(unary("y = my.A(x)"), functions=functions)


@pytest.mark.parametrize(
    ("depth", "body", "cause"),
    [
        (40, "t = my.F{0}(a) b = my.F{0}(t)", "the limit is 200,000"),
        (64, "b = my.F{0}(a)", "too deeply; the limit is 64"),
        (2000, "b = my.F{0}(a)", "too deeply"),
    ],
)
def test_functions_cannot_expand_without_bound(depth, body, cause):
    functions = [function(f"F{n}(a) => (b) {{ {body.format(n + 1)} }}") for n in range(depth)]
    functions.append(function(f"F{depth}(a) => (b) {{ b = Neg(a) }}"))
    with pytest.raises(ModelError, match=cause):
        loaded(unary("y = my.F0(x)"), functions=functions)


def test_expanded_nodes_are_named_after_the_models_own():
    nodes = loaded(unary('["act"] y = com.microsoft.QuickGelu(x)')).graph.nodes
    assert {node.label for node in nodes} == {"node 'act' (com.microsoft.QuickGelu-1)"}
    functions = [function("F(a) => (b) { b = Neg(a) }")]
    [node] = loaded(unary("y = my.F(x)"), functions=functions).graph.nodes
    assert node.label == "node 'b' (Neg-13) in node 'y' (my.F-1)"


def test_an_old_attribute_becomes_the_input_that_replaced_it():
    [node] = loaded("(float[2] x) => (y) { y = Unsqueeze <axes = [0]> (x) }", 11).graph.nodes
    assert_same(node.inputs[1].constant, np.int64([0]))
    assert node.outputs[0].shape == (1, 2)


def test_only_truly_named_sizes_share_a_symbol():
    proto = model("(float[N, M, 3, 1] a, float[N, M, K, 1] b) => (a) {}")
    for info in proto.graph.input:
        info.type.tensor_type.shape.dim[1].dim_param = "?"
        info.type.tensor_type.shape.dim[3].dim_value = -1
    a, b = (value.shape for value in load(*read(proto.SerializeToString())).graph.inputs)
    assert [m == n for m, n in zip(a, b, strict=True)] == [True, False, False, False]


def test_declared_shapes_are_not_believed():
    graph = "(float[2] x) => (float[9, 9] y) <float[7] t> { t = Relu(x) y = Neg(t) }"
    assert [node.outputs[0].shape for node in loaded(graph).graph.nodes] == [(2,), (2,)]


@pytest.mark.parametrize(
    "node",
    [
        "MaxPool <kernel_shape = [1], strides = [2], ceil_mode = 1> (x)",
        'ConvTranspose <auto_pad = "SAME_UPPER", strides = [2], output_padding = [1]> (x, x)',
    ],
)
def test_sizes_that_onnx_misjudges_are_left_unknown(node):
    [y] = loaded(f"(float[1, 1, 4] x) => (y) {{ y = {node} }}", 19).graph.outputs
    assert [isinstance(size, int) for size in y.shape] == [True, True, False]


def test_a_fractional_scale_gives_no_fixed_size():
    [y] = loaded("(float[10] x) => (y) <float[1] s = {0.7}> { y = Resize(x, , s) }").graph.outputs
    assert [isinstance(size, int) for size in y.shape] == [False]


def test_a_reshape_has_a_rank_in_any_opset():
    [y] = loaded("(float[N] x, int64[3] s) => (y) { y = Reshape(x, s) }", 11).graph.outputs
    assert len(y.shape) == 3


def test_shapes_that_do_not_fit_in_an_untaken_branch_refuse_nothing():
    graph = """(float[2] x, bool c) => (y) <int64[1] axes = {0}> {
        y = If(c) <then_branch = t () => (o) { o = Squeeze(x, axes) }, else_branch = e () => (x) {}>
    }"""
    assert loaded(graph).graph.outputs[0].dtype == np.float32
    assert_same(session(graph).run(None, {"x": X, "c": False}), [X])


@pytest.mark.parametrize(("ir_version", "names"), [(3, ["x"]), (4, ["x", "w"])])
def test_an_initializer_is_an_input_from_ir_version_4(ir_version, names):
    graph = "(float[2] x, float[] w) => (y) { y = Mul(x, w) }"
    result = loaded(graph, 9, {"w": X}, ir_version=ir_version)
    assert [spec.name for spec in result.signature.inputs] == names
    assert all(value.shape == (2,) and value.constant is None for value in result.graph.inputs)


def test_a_zip_map_output_is_the_tensor_behind_it():
    graph = """(float[N, 2] x) => (seq(map(string, float)) y) {
        y = ai.onnx.ml.ZipMap <classlabels_strings = ["no", "yes"]> (x)
    }"""
    result = loaded(graph)
    [spec] = result.signature.outputs
    assert (spec.kind, spec.shape, spec.classes) == ("tensor", (None, 2), ("no", "yes"))
    assert not result.graph.nodes
    assert session(graph).run(None, {"x": X[None]}) == [[{"no": 1, "yes": -2}]]


def test_a_model_cannot_call_a_private_operator():
    graph = "(float[2] x) => (float[1] y) { y = inferd.Variance <axes = [0]> (x, x) }"
    with pytest.raises(UnsupportedModelError, match=r"Variance \(domain inferd"):
        session(graph, opsets={"inferd": 1})
    assert "inferd" not in {domain for domain, *_ in supported_operators()}


def test_the_oldest_cast_names_its_type():
    cast = session('(float[2] x) => (int32[2] y) { y = Cast <to = "INT32"> (x) }', opset=5)
    assert cast.run(None, {"x": np.array([1.5, -2], np.float32)})[0].tolist() == [1, -2]
