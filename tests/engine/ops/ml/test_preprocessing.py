from functools import partial

import numpy as np
import pytest

from engine import InputError
from tests.engine.models import assert_matches_onnxruntime, assert_same, model, run
from tests.engine.ops import one_node, oracle
from tests.engine.ops.one_node import f32, ramp, text

agree = partial(oracle.agree, domain="ai.onnx.ml")
apply = partial(one_node.apply, domain="ai.onnx.ml")
ROWS = np.array([[-4, 2, 1], [0, 0, 0], [3, -1, 7]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_scaling(dtype):
    for x in ROWS.astype(dtype), ROWS[0].astype(dtype):
        agree("Scaler", x, offset=[1.0, 2.0, 0.5], scale=[0.5, 3.0, -1.0])
        agree("Scaler", x, offset=[1.5], scale=[2.0])
        for norm in "MAX", "L1", "L2":
            agree("Normalizer", x, norm=norm)


def test_binarizer_and_imputer():
    agree("Binarizer", f32(ROWS), threshold=1.0)
    assert_same(apply("Binarizer", ROWS, threshold=-0.5), (ROWS >= 0).astype(np.int64))
    agree("Imputer", ROWS, imputed_value_int64s=[9], replaced_value_int64=-1)
    missing = f32(np.where(ROWS, ROWS, np.nan))
    agree("Imputer", missing, imputed_value_floats=[5.0, 6.0, 7.0], replaced_value_float=np.nan)


def test_choosing_and_joining_columns():
    for x in ramp(3), ramp(2, 3), ramp(2, 2, 3), text([["a", "b", "c"]]):
        agree("ArrayFeatureExtractor", x, np.array([[2], [0]]))
    agree("FeatureVectorizer", ROWS, ROWS, ROWS, inputdimensions=[3, 2, 4])
    with pytest.raises(InputError, match="index 3"):
        apply("ArrayFeatureExtractor", ramp(2, 3), np.array([3]))


def test_encoders():
    words = text([["b", "", "zebra"], ["é", "a", "b"]])
    names, numbers = ["é", "b", "a"], [7, 0, -4]
    for x in words, ROWS:
        agree("CategoryMapper", x, cats_strings=names, cats_int64s=numbers, default_string="?")
    agree(
        "LabelEncoder", words, keys_strings=names, values_floats=[1.5, 2.5, 3.5], default_float=9.0
    )
    agree("LabelEncoder", ROWS, keys_int64s=numbers, values_strings=names)
    agree("OneHotEncoder", words, cats_strings=names)
    agree("OneHotEncoder", f32(ROWS), cats_int64s=numbers)
    with pytest.raises(InputError, match="'' is unknown"):
        apply("OneHotEncoder", words, cats_strings=names, zeros=0)


def test_nan_is_a_key_and_the_last_of_a_repeated_key_counts():
    table = {"keys_floats": [1.0, np.nan, 1.0], "values_int64s": [10, 20, 30]}
    assert apply("LabelEncoder", f32([np.nan, 1, np.inf]), **table).tolist() == [20, 30, -1]


def test_first_label_encoder_uses_positions():
    graph = """(string[3] x) => (int64[3] codes, string[3] y) {
        codes = ai.onnx.ml.LabelEncoder <classes_strings = ["b", "a"]> (x)
        y = ai.onnx.ml.LabelEncoder <classes_strings = ["b", "a"]> (codes)
    }"""
    outputs = run(model(graph, opsets={"ai.onnx.ml": 1}), {"x": text(["a", "c", "b"])})
    assert [y.tolist() for y in outputs] == [[1, -1, 0], ["a", "_Unused", "b"]]


def test_maps():
    graph = """(map(int64, float) x) => (float[1,3] listed, int64[1,2] dense, string[1,4] sparse) {
        listed = ai.onnx.ml.DictVectorizer <int64_vocabulary = [3, 9, 1]> (x)
        dense = ai.onnx.ml.CastMap <cast_to = "TO_INT64"> (x)
        sparse = ai.onnx.ml.CastMap <cast_to = "TO_STRING", map_form = "SPARSE", max_map = 4> (x)
    }"""
    assert_matches_onnxruntime(model(graph), {"x": {3: 2.5, 1: -1.0}})


def test_zip_map_inside_a_graph():
    graph = """(float[1,2] x, bool c) => (seq(map(string, float)) y) {
        y = If (c) <
            then_branch = t () => (seq(map(string, float)) a) {
                a = ai.onnx.ml.ZipMap <classlabels_strings = ["p", "q"]> (x) },
            else_branch = e () => (seq(map(string, float)) b) {
                b = ai.onnx.ml.ZipMap <classlabels_strings = ["q", "p"]> (x) }>
    }"""
    assert run(model(graph), {"x": f32([[1, 2]]), "c": np.array(False)}) == [[{"q": 1, "p": 2}]]
