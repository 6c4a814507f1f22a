"""Every operator function on CuPy, in a plan with no rewrite and no generated kernel."""

import pickle
import re
from types import SimpleNamespace

import numpy as np
import pytest

from engine import InputError
from engine.cuda.backend import CudaBackend
from engine.graph.load import load, read
from engine.ops.table import TABLE, Operator
from tests.engine import models, test_random_graphs
from tests.engine.conformance import assert_conforms
from tests.engine.cuda.arrays import TRAFFIC, USED
from tests.engine.models import assert_same, node_model
from tests.engine.ops import (
    one_node,
    test_element_types,
    test_experts,
    test_legacy,
    test_openvino,
    test_regions,
)
from tests.engine.ops.conftest import draw  # noqa: F401  (the borrowed tests use it)
from tests.engine.ops.contrib import (
    test_attention,
    test_block_weights,
    test_decoding,
    test_dynamic_quantization,
    test_features,
    test_fused,
    test_normalization,
    test_qlinear,
)
from tests.engine.ops.ml import test_linear_and_svm, test_preprocessing, test_trees
from tests.engine.ops.one_node import f32, ramp, run_functions
from tests.engine.random_graphs import recipe_case
from tests.engine.recipes import RECIPES
from tests.engine.test_conformance import pytest_generate_tests  # noqa: F401  (a hook)

WAITING = {"Compress", "NonZero", "Loop"}
"""Those in which a shape or a count can depend on data."""

ON_HOST = {
    "text": "CountNgrams Hash LookupText NumberTokens RegexFullMatch StringConcat "
    "StringNormalizer StringSplit Tokenizer",
    "maps": "CastMap DictVectorizer ZipMap",
    "decoding by a library": "DequantizePacked ImageDecoder",
    "a seed draws the same everywhere": "Bernoulli Multinomial RandomNormal RandomNormalLike "
    "RandomUniform RandomUniformLike",
    "data steer each step": "CoupleProbabilities DetectionOutput Forest NonMaxSuppression Unique",
    "tables made from sizes": "MelWeightMatrix OwnTokens RealTokens ResizeTaps",
}

ROUNDED_AT_EACH_NODE = r"test_(attention_4d_causal_fp16|logsoftmax_small.*float16.*)_expanded.*"
"""Only a plan that widens whole chains meets these. Here, numpy's functions give the answer."""


@pytest.fixture
def prepare(gpu):
    def prepare(serialized):
        model = load(*read(serialized, None))
        plan = CudaBackend(gpu).plan(model.graph, has_kernels=False)
        return SimpleNamespace(run=lambda names, feeds: plan.run(model.signature.bind(feeds)))

    return prepare


@pytest.fixture(autouse=True)
def run(prepare, monkeypatch):
    """The helpers of other tests use it too."""

    def run(proto, feeds):
        return prepare(proto.SerializeToString()).run(None, feeds)

    monkeypatch.setattr(models, "Session", prepare)
    monkeypatch.setattr(one_node, "run_functions", run)
    return run


@pytest.fixture(autouse=True)
def waiting(monkeypatch):
    """The operators that have waited for the device, apart from what their subgraphs did."""
    names, apply = set(), Operator.apply

    def counted(operator, xp, inputs, attributes, outputs):
        bodies = {name: uncounted(x) for name, x in attributes.items() if is_body(name)}
        before = TRAFFIC.synchronisations
        results = apply(operator, xp, inputs, {**attributes, **bodies}, outputs)
        if TRAFFIC.synchronisations > before:
            names.add(operator.name)
        return results

    def is_body(name):
        return name in ("body", "then_branch", "else_branch")

    def uncounted(body):
        def call(*inputs):
            before, results = TRAFFIC.synchronisations, body(*inputs)
            TRAFFIC.synchronisations = before
            return results

        return call

    monkeypatch.setattr(Operator, "apply", counted)
    yield names
    assert names <= WAITING


def test_conformance(prepare, case):
    model, data_sets, rtol, atol = pickle.loads(case)
    prepared, constants = prepare(model.SerializeToString()), model.graph.initializer
    names = [x.name for x in model.graph.input if all(x.name != c.name for c in constants)]
    for inputs, outputs in data_sets:
        feeds = dict(zip(names, inputs, strict=True))
        is_rounded = re.fullmatch(ROUNDED_AT_EACH_NODE, model.graph.name)
        wanted = run_functions(model, feeds) if is_rounded else outputs
        assert_conforms(prepared.run(None, feeds), wanted, rtol, atol)


@pytest.mark.parametrize("name", RECIPES)
def test_recipe(run, name):
    for seed in range(3):
        test_random_graphs.check(recipe_case(name, seed), run)


def borrowed(module):
    tests = {name: staticmethod(x) for name, x in vars(module).items() if name.startswith("test_")}
    return type(module.__name__, (), tests)


TestAttention = borrowed(test_attention)
TestBlockWeights = borrowed(test_block_weights)
TestDecoding = borrowed(test_decoding)
TestDynamicQuantization = borrowed(test_dynamic_quantization)
TestElementTypes = borrowed(test_element_types)
TestExperts = borrowed(test_experts)
TestFeatures = borrowed(test_features)
TestFused = borrowed(test_fused)
TestLegacy = borrowed(test_legacy)
TestLinearAndSvm = borrowed(test_linear_and_svm)
TestNormalization = borrowed(test_normalization)
TestOpenvino = borrowed(test_openvino)
TestPreprocessing = borrowed(test_preprocessing)
TestQlinear = borrowed(test_qlinear)
TestRegions = borrowed(test_regions)
TestTrees = borrowed(test_trees)


@pytest.mark.parametrize(
    ("name", "rest", "expected"),
    [
        ("Compress", "(x, big)", f32([3])),
        ("NonZero", "(big)", np.array([[1]])),
        (
            "Loop",
            """("", "", x) <body = step(int64 i, bool go, float[2] a) => (bool again, b) {
            b = Add(a, a)  least = ReduceMin<keepdims=0>(b)  again = Less(least, two) }>""",
            f32([2, 12]),
        ),
    ],
)
def test_operators_that_wait(driver, run, waiting, name, rest, expected):
    graph = f"(float[2] x) => (y) <float two = {{2}}> {{ big = Greater(x, two)  y = {name}{rest} }}"
    assert_same(run(models.model(graph), {"x": f32([0.5, 3])}), [expected])
    assert waiting == {name}


def test_operators_that_stay_on_the_host():
    operators = [operator for entries in TABLE.values() for operator in entries]
    assert {x.name for x in operators if x.on_host} == set(" ".join(ON_HOST.values()).split())
    reading_shapes = {x.name for x in operators if x.reads_only_shapes}
    assert reading_shapes == {"OptionalHasElement", "SequenceLength", "Shape", "Size"}


@pytest.mark.parametrize(
    ("operator", "inputs", "message"),
    [
        ("Gather", [ramp(3), [0, 3]], "index 3 is outside"),
        ("Gather", [ramp(0), [0]], "index 0 is outside the empty axis"),
        ("GatherElements", [ramp(3), [-4]], "index -4 is outside"),
        ("GatherND", [ramp(3, 2), [[0, 2**62]]], f"index {2**62} is outside"),
        ("ScatterElements", [ramp(3), [7], ramp(1)], "index 7 is outside"),
        ("ScatterND", [ramp(0), [[0]], ramp(1)], "index 0 is outside the empty axis"),
        ("TensorScatter", [ramp(1, 4, 1), ramp(1, 2, 1), [3]], "write index 3 is outside"),
        ("ReverseSequence", [ramp(2, 1), [-1]], "sequence length -1 is outside"),
        ("Div", [[4], [0]], "integer division by zero"),
        ("Mod", [[4], [0]], "integer division by zero"),
    ],
)
def test_bad_values_are_named(operator, inputs, message):
    with pytest.raises(InputError, match=f"{operator}.*{message}"):
        one_node.apply(operator, *inputs)


def test_large_integers_divide_exactly():
    a, b = np.array([2**62 + 1, -(2**62) - 3]), np.array([2, 2])
    assert one_node.apply("Div", a, b).tolist() == [2**61, -(2**61) - 1]
    assert one_node.apply("Mod", a, b, fmod=1).tolist() == [1, -1]


def test_whole_powers_of_integers_are_exact():
    bases, exponents = np.arange(1, 41, dtype=np.int32)[:, None], np.arange(6, dtype=np.int32)
    assert_same(one_node.apply("Pow", bases, f32(exponents)), bases**exponents)


@pytest.mark.parametrize("columns", [1, 8])
def test_float16_products_sum_in_float32(columns):
    """In float16, a sum of ones stops growing at 2,048."""
    a, b = np.ones((columns, 4096), np.float16), np.ones((4096, columns), np.float16)
    assert_same(one_node.apply("MatMul", a, b), np.full((columns, columns), 4096, np.float16))


def test_resize_sends_its_tables_once(driver, prepare):
    inputs = {"x": ramp(1, 1, 5, 7), "roi": None, "scales": f32([1, 1, 2, 3])}
    proto, feeds = node_model("Resize", inputs, constants=["scales"], mode="linear")
    prepared = prepare(proto.SerializeToString())
    prepared.run(None, feeds)
    TRAFFIC.reset()
    USED.clear()
    prepared.run(None, feeds)
    assert ("take", ("axis",)) in USED
    assert (TRAFFIC.uploads, TRAFFIC.downloads) == (1, 1)
