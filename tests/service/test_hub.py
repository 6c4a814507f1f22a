"""Models from a made-up Hub, and their side files."""

import json
from fnmatch import fnmatch

import huggingface_hub
import numpy as np
import pytest

from service import hub
from service.client import Client
from service.errors import BadRequestError
from tests.service.processing.models import TOKENIZER, ask, embedding_of, encoder, mirror, outputs
from tests.service.support import InProcess, assert_error, save_with_external_data, write_files

WORDS = {"onnx/model.onnx": encoder(), "tokenizer.json": json.dumps(TOKENIZER)}
REFERENCE = "hf://acme/m/onnx/model.onnx"


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """The folder that the Hub serves as any repository. Without it, the Hub cannot be reached."""
    folder, snapshot = tmp_path / "repository", tmp_path / "cache" / "c0ffee"

    def download(name, revision, allow_patterns):
        if not folder.exists():
            raise huggingface_hub.errors.LocalEntryNotFoundError("no connection")
        files = {str(each.relative_to(folder)): each for each in folder.rglob("*.*")}
        wanted = [name for name in files if any(fnmatch(name, each) for each in allow_patterns)]
        return write_files(snapshot, {name: files[name].read_bytes() for name in wanted})

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    return folder


@pytest.mark.parametrize(
    ("text", "revision", "name"),
    [
        ("hf://acme/m/model.onnx", None, "m"),
        ("hf://acme/m@v1.0/onnx/model_fp16.onnx", "v1.0", "model_fp16"),
        ("hf://acme/m@refs/pr/3/onnx/model.onnx", "refs/pr/3", "m"),
        ("hf://acme/m@a%2Fb/model.onnx", "a/b", "m"),
    ],
)
def test_a_reference_has_a_revision_and_a_name(text, revision, name):
    reference = hub.Reference.parse(text)
    assert (reference.repository, reference.revision, reference.name) == ("acme/m", revision, name)


@pytest.mark.parametrize("path", ["acme/m", "m/model.onnx", "acme/m/../a.onnx", "acme/m//a.onnx"])
def test_a_wrong_reference_shows_the_form(path):
    with pytest.raises(BadRequestError, match="OWNER/REPO"):
        hub.locate(f"hf://{path}")


def test_external_data_and_the_nearest_side_files_come_along(repository):
    files = {"tokenizer.json": "", "config.json": "far", "onnx/config.json": "near"}
    write_files(repository, files | {"1_Pooling/config.json": "pooling", "model.bin": ""})
    save_with_external_data(repository / "onnx/model.onnx", "weights/w[0].bin")
    for place in (REFERENCE, repository / "onnx/model.onnx"):
        found = hub.locate(place)
        assert found.external_data.keys() == {"w[0].bin"}
        assert {name: path.read_text() for name, path in found.side_files.items()} == {
            "tokenizer.json": "",
            "config.json": "near",
            "pooling_config.json": "pooling",
        }
    with pytest.raises(BadRequestError, match=r"no file other\.onnx"):
        hub.locate("hf://acme/m/other.onnx")


def test_a_lone_config_is_not_taken_for_a_models(tmp_path):
    write_files(tmp_path, {"model.onnx": encoder(), "config.json": '{"password": 1}'})
    assert hub.locate(tmp_path / "model.onnx").files == {}


def test_a_stored_model_starts_offline(start, repository, tmp_path):
    assert_error(ask(start(models=[REFERENCE]), text="a"), 503, "not_ready", "no connection")
    write_files(repository, WORDS)
    assert ask(start(models=[REFERENCE], pooling="mean"), text="a").status_code == 200
    assert start(models=[REFERENCE], pooling="mean").get("/models/m").json()["versions"] == [1]
    repository.rename(tmp_path / "gone")
    answer = outputs(ask(start(models=[REFERENCE], pooling="mean"), text="a"))
    np.testing.assert_allclose(answer["embedding"], [embedding_of("a")], atol=1e-6)


def test_a_setting_that_is_refused_leaves_the_model_its_tensors(start, repository, caplog):
    config = '{"image_processor_type": "ViTImageProcessor", "do_pad": true}'
    write_files(repository, {"onnx/model.onnx": mirror(), "preprocessor_config.json": config})
    assert start(models=[REFERENCE]).get("/models/m").json()["accepts"] == ["inputs"]
    assert "'do_pad'" in caplog.text


def test_the_client_uploads_from_the_hub(repository, start):
    write_files(repository, WORDS)
    with Client(transport=InProcess(start().app)) as api:
        assert api.upload("m", REFERENCE)["files"] == ["tokenizer.json"]
        assert api.upload("m", REFERENCE, files={})["files"] == []
