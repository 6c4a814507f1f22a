import ast
from pathlib import Path

import pytest

from benchmarks import zoo
from benchmarks.zoo.build import build


def test_a_built_model_reads_back(small_zoo):
    dense, classifier = zoo.obtain(small_zoo, ["dense", "classifier"])
    assert list(dense.cases()) == ["b1", "b5"]
    assert [path.name for path in dense.external_data()] == ["weights.data"]
    text = classifier.cases()["b2"]["x"]
    assert (text.dtype, text.tolist()) == (object, [["é"], ["other"]])


def test_a_failed_build_leaves_nothing(tmp_path):
    def interrupted(path):
        path.write_bytes(b"half a model")
        raise OSError("download failed")

    with pytest.raises(OSError, match="download failed"):
        build(interrupted, tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_an_unknown_name_is_refused_before_anything_is_built(tmp_path):
    with pytest.raises(zoo.ZooError, match="resnet5: not in"):
        zoo.obtain(tmp_path, ["mlp", "resnet5"])
    assert not list(tmp_path.iterdir())


def test_a_folder_without_cases_is_refused(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "model.onnx").touch()
    with pytest.raises(zoo.ZooError, match="at least one CASE"):
        zoo.obtain(tmp_path, ["mine"])


def test_the_catalogue_names_builders_that_exist():
    # Read, not imported: the builders need the `bench` extra.
    for builder in zoo.CATALOGUE.values():
        module, function = builder.split(":")
        source = Path(zoo.__file__).with_name(f"{module}.py").read_text("utf-8")
        assert function in [getattr(node, "name", None) for node in ast.parse(source).body]
    assert zoo.TOLERANCES.keys() <= zoo.CATALOGUE.keys()
