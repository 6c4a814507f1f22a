import numpy as np
import pytest

from tests.service.processing.models import ask, outputs, register
from tests.service.support import assert_error, model

TABLE = model("""(float[n, 1] age, string[n, 1] town, int64[n] visits) =>
    (float[n, 1] a, string[n, 1] t, int64[n] v) {
        a = Identity(age)
        t = Identity(town)
        v = Identity(visits)
    }""")
MATRIX = model("(float[n, 2] x) => (float[n, 2] y) {y = Identity(x)}")
COLUMNS = {"columns": ["width", "height"]}


def test_rows_of_mixed_types_need_no_options(client):
    assert register(client, TABLE).json()["accepts"] == ["inputs", "rows"]
    rows = [{"age": 1.5, "town": "Åre", "visits": 2**60}, {"visits": True, "town": "", "age": None}]
    answer = ask(client, rows=rows).json()["outputs"]
    assert [each["data"] for each in answer.values()] == [
        [[1.5], ["NaN"]],
        [["Åre"], [""]],
        [2**60, 1],
    ]


def test_columns_name_the_parts_of_a_matrix(client):
    assert register(client, MATRIX).json()["accepts"] == ["inputs"]
    assert outputs(ask(client, rows=[{"x": [1, 2]}]))["y"].tolist() == [[1, 2]]
    assert register(client, MATRIX, COLUMNS).json()["accepts"] == ["inputs", "rows"]
    rows = [{"height": 2, "width": 1}, {"width": 3, "height": 4}] * 100
    assert outputs(ask(client, rows=rows))["y"].tolist() == [[1, 2], [3, 4]] * 100


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([], ["'rows'", "'width'"]),
        ([[1, 2]], ["objects"]),
        ([{"width": 1, "height": 2}, {"width": 1}], ["row 1", "'height'"]),
        ([{"width": 1, "hieght": 2}], ["row 0", "'hieght'"]),
        ([{"width": "1", "height": 2}], ["column 'width'", "'1'"]),
        ([{"width": [1], "height": 2}], ["column 'width'", "lists"]),
    ],
)
def test_a_wrong_row_is_named(client, rows, words):
    register(client, MATRIX, COLUMNS)
    assert_error(ask(client, rows=rows), 422, "bad_input", *words)


@pytest.mark.parametrize(
    ("graph", "options", "word"),
    [
        (MATRIX, {"columns": ["a"]}, "1 names"),
        (MATRIX, {"columns": ["a", "a"]}, "twice"),
        (TABLE, COLUMNS, "one matrix"),
        (MATRIX, {"output": {}}, "'labels'"),
        (MATRIX, {"output": {"labels": ["a"]}}, "1 labels"),
        (MATRIX, {"output": {"top_k": 1, "pooling": "none"}}, "not both"),
        (MATRIX, {"output": {"pooling": "mean"}}, "none fits"),
        (MATRIX, {"text": {}}, "tokenizer.json"),
        (MATRIX, {"convert": {"outputs": ["z"]}}, "'z'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_options_that_do_not_fit_are_refused(client, graph, options, word):
    assert_error(register(client, graph, options), 422, "bad_request", word)


@pytest.mark.parametrize(
    ("body", "settings", "label", "score"),
    [
        ("scores = Identity(x)", {}, 1, 0.75),
        ("scores = Softmax(x)", {}, 1, 0.75),
        ("scores = Neg(x)", {"activation": "sigmoid", "labels": ["no", "yes"]}, "no", 0.5),
        ("scores = Identity(x)", {"activation": "none"}, 1, np.log(3)),
    ],
)
def test_an_activation_is_applied_once(client, body, settings, label, score):
    graph = model(f"(float[n, 2] x) => (float[n, 2] scores) {{{body}}}")
    register(client, graph, COLUMNS | {"output": {"top_k": 1, **settings}})
    answer = outputs(ask(client, rows=[{"width": 0, "height": np.log(3)}]))
    assert answer["labels"].tolist() == [[label]]
    np.testing.assert_allclose(answer["scores"], [[score]], rtol=1e-5)
    assert outputs(ask(client, inputs=[[0, 1]], outputs=["scores"]))["scores"].shape == (1, 2)


def test_a_classifiers_own_classes_are_its_labels(client):
    graph = model("""(float[n, 1] x) => (int64[n] label, seq(map(int64, float)) odds) {
        label, p = ai.onnx.ml.LinearClassifier <
            coefficients = [0.0, 1.0], intercepts = [0.0, 0.0], classlabels_ints = [7, 3],
            post_transform = "SOFTMAX"
        > (x)
        odds = ai.onnx.ml.ZipMap <classlabels_int64s = [7, 3]> (p)
    }""")
    register(client, graph, {"output": {"top_k": 2}})
    answer = outputs(ask(client, rows=[{"x": np.log(3)}]))
    assert answer["labels"].tolist() == [["3", "7"]]
    np.testing.assert_allclose(answer["scores"], [[0.75, 0.25]], rtol=1e-5)


def test_a_conversion_comes_first_and_outlasts_a_restart(start):
    graph = model("(float[n, 2] x) => (float[n, 2] y) {hidden = Neg(x) y = Relu(hidden)}")
    options = COLUMNS | {"convert": {"outputs": ["hidden"]}, "output": {"pooling": "none"}}
    assert [each["name"] for each in register(start(), graph, options).json()["outputs"]] == [
        "hidden"
    ]
    client = start()
    answer = outputs(ask(client, rows=[{"width": 3, "height": 4}]))
    np.testing.assert_allclose(answer["embedding"], [[-0.6, -0.8]], rtol=1e-6)
    assert outputs(ask(client, inputs=[[3, 4]]))["hidden"].tolist() == [[-3, -4]]
    assert client.get("/models/m/file").content == graph
    assert_error(register(client, b"<html>", options), 422, "bad_model", "HTML")
