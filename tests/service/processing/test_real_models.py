"""Models from the Hub, against their own libraries. These need the `bench` extra, and downloads."""

import warnings
from pathlib import Path

import numpy as np
import pytest

from service import hub
from tests.service.processing.models import outputs, register, show
from tests.service.support import server_process

with warnings.catch_warnings(action="ignore"):
    transformers = pytest.importorskip("transformers")

pytestmark = pytest.mark.filterwarnings("ignore")  # the other libraries' own

MINILM = "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"


def downloaded(load, name):
    try:
        return load(name)
    except (OSError, hub.HubUnreachableError) as error:
        pytest.skip(f"cannot download {name}: {error}")


def test_embeddings_are_those_of_sentence_transformers(store_path):
    from benchmarks.zoo.text import prose

    library = pytest.importorskip("sentence_transformers")
    reference = downloaded(library.SentenceTransformer, "sentence-transformers/all-MiniLM-L6-v2")
    downloaded(hub.locate, MINILM)
    tokenizer = reference.tokenizer
    words = tokenizer(prose(600), add_special_tokens=False, return_offsets_mapping=True)
    texts = [prose(600)[: words["offset_mapping"][count - 3][1]] for count in (10, 200, 600)]
    assert [len(ids) for ids in tokenizer(texts)["input_ids"]] == [10, 200, 600]
    texts.append("  Größe, naïve CAFÉ 東京 🙂\r\n\ttabs\u00a0and\x00nul ")

    with server_process(store_path, MINILM, "--pooling=mean") as client:
        path = "/models/all-MiniLM-L6-v2"
        descriptor = client.get(path).json()
        together = client.post(f"{path}/infer", json={"text": texts})
        apart = [outputs(client.post(f"{path}/infer", json={"text": text})) for text in texts]
    assert descriptor["batchable"]
    assert together.json()["truncated"] == [False, False, True, False]
    reference.max_seq_length = descriptor["processing"]["text"]["max_length"]
    assert reference.max_seq_length == 512
    expected = reference.encode(texts)
    for actual in (outputs(together)["embedding"], [each["embedding"][0] for each in apart]):
        assert np.sum(actual * expected, axis=1).min() > 0.9999
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_labels_are_those_of_transformers(client, tmp_path):
    from huggingface_hub import hf_hub_download
    from sklearn.datasets import load_sample_images

    from benchmarks.zoo.vision import export_classifier

    name = "microsoft/resnet-50"
    pipeline = downloaded(
        lambda name: transformers.pipeline(model=name, task="image-classification"), name
    )
    export_classifier(path := tmp_path / "model.onnx", pipeline.model)
    files = {}
    for file in ("config.json", "preprocessor_config.json"):
        files[file] = Path(hf_hub_download(name, file)).read_bytes()
    assert register(client, path.read_bytes(), {}, files).json()["batchable"]
    for photo in load_sample_images().filenames:
        expected = pipeline(photo, top_k=5)
        answer = outputs(show(client, Path(photo).read_bytes()))
        assert answer["labels"].tolist() == [[each["label"] for each in expected]]
        np.testing.assert_allclose(
            answer["scores"][0], [each["score"] for each in expected], atol=1e-4
        )
