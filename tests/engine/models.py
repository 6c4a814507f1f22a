"""Small models for tests, written in ONNX's text syntax."""

import numpy as np
import onnx.parser
from onnx import helper, numpy_helper

from engine import Session

OTHER_OPSETS = {"ai.onnx.ml": 3, "com.microsoft": 1}


def model(graph, opset=21, weights=None, *, functions=(), opsets=None, ir_version=10):
    """A ModelProto from text such as `(float[N] x) => (float[N] y) { y = Relu(x) }`."""
    proto = onnx.parser.parse_graph(f"test {graph}")
    for name, array in (weights or {}).items():
        proto.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return _wrap(proto, opset, opsets, ir_version, map(onnx.parser.parse_function, functions))


def node_model(operator, inputs, *, opset=21, domain="", outputs=1, constants=(), **attributes):
    """A model of one node, and its feeds.

    `inputs` maps names to arrays in the node's order, with None for an omitted input. Those named
    in `constants` become initialisers.
    """
    given = {name: np.asarray(array) for name, array in inputs.items() if array is not None}
    feeds = {name: array for name, array in given.items() if name not in constants}
    input_names = [name if name in given else "" for name in inputs]
    output_names = [f"y{index}" for index in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(operator, input_names, output_names, domain=domain, **attributes)],
        "test",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in output_names],
        [numpy_helper.from_array(given[name], name) for name in given if name in constants],
    )
    return _wrap(graph, opset, {domain: OTHER_OPSETS.get(domain, 1)} if domain else {}), feeds


def list_weights(proto):
    """A copy with every initialiser among the inputs too, as some exporters write it."""
    listed = onnx.ModelProto.FromString(proto.SerializeToString())
    for x in proto.graph.initializer:
        listed.graph.input.append(helper.make_tensor_value_info(x.name, x.data_type, x.dims))
    return listed


def session(graph, *args, **kwargs):
    """A Session for `model(graph, ...)`."""
    return Session(model(graph, *args, **kwargs).SerializeToString())


def run(proto, feeds):
    return Session(proto.SerializeToString()).run(None, feeds)


def run_onnxruntime(proto, feeds):
    """The oracle's outputs, with its optimiser off."""
    import onnxruntime  # here, since the conformance cases and traps run without it

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)


def assert_same(actual, expected, rtol=1e-4, atol=1e-5):
    """Equal in structure, dtype and shape, and in value but for the rounding of floats."""
    if isinstance(expected, list | tuple):
        assert isinstance(actual, list | tuple)
        assert len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, rtol, atol)
    elif expected is None:
        assert actual is None
    elif isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        np.testing.assert_allclose([actual[k] for k in expected], [*expected.values()], rtol, atol)
    else:
        assert isinstance(actual, np.ndarray)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if "float" in expected.dtype.name or expected.dtype.kind == "c":
            wide = np.complex128 if expected.dtype.kind == "c" else np.float64
            np.testing.assert_allclose(actual.astype(wide), expected.astype(wide), rtol, atol)
        else:
            np.testing.assert_array_equal(actual, expected)


def assert_matches_onnxruntime(proto, feeds, rtol=1e-4, atol=1e-5):
    assert_same(run(proto, feeds), run_onnxruntime(proto, feeds), rtol, atol)


def _wrap(graph, opset, opsets, ir_version=10, functions=()):
    versions = {"": opset, **OTHER_OPSETS, **(opsets or {})}
    imports = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
    return helper.make_model(
        graph, opset_imports=imports, ir_version=ir_version, functions=list(functions)
    )
