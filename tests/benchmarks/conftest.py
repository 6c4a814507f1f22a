import json

import numpy as np
import onnx
import onnx.parser
import pytest
from threadpoolctl import threadpool_limits

from benchmarks.tensors import noise
from benchmarks.zoo.build import build
from service.measuring import timing


@pytest.fixture(autouse=True)
def _quick_and_contained(monkeypatch):
    monkeypatch.setattr(timing, "PAUSE_SECONDS", 0)
    with threadpool_limits():  # undoes the limit that a benchmark sets
        yield


def dense(path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        dense (float[batch,32] x) => (float[batch,16] y) { h = MatMul(x, w)  y = Tanh(h) }
    """)
    model.graph.initializer.append(onnx.numpy_helper.from_array(noise(32, 16, seed=1), "w"))
    onnx.save(model, path, save_as_external_data=True, location="weights.data")
    return {"b1": {"x": noise(1, 32)}, "b5": {"x": noise(5, 32)}}


def classifier(path):
    """Text in, and a label and a ZipMap out."""
    text = """
        <ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 2]>
        classifier (string[n,1] x) => (int64[n] label, seq(map(int64, float)) scores) {
            h = ai.onnx.ml.LabelEncoder <keys_strings = ["é"], values_floats = [2.0]> (x)
            label, p = ai.onnx.ml.LinearClassifier <
                coefficients = [1.0, -1.0], intercepts = [0.5, 1.0], classlabels_ints = [7, 3]
            > (h)
            scores = ai.onnx.ml.ZipMap <classlabels_int64s = [7, 3]> (p)
        }
    """
    onnx.save(onnx.parser.parse_model(text), path)
    return {"b2": {"x": np.array([["é"], ["other"]], object)}}


@pytest.fixture(scope="session")
def small_zoo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zoo")
    for builder in (dense, classifier):
        build(builder, folder / builder.__name__)
    return folder


@pytest.fixture
def run_json(capsys):
    """Runs a benchmark's `main` with no time budget, giving its status and its rows by name."""

    def run(main, *arguments):
        status = main([*map(str, arguments), "--threads=1", "--seconds=0", "--json"])
        return status, {row["name"]: row for row in json.loads(capsys.readouterr().out)["rows"]}

    return run
