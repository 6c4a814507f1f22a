import codecs
import json
import threading

import numpy as np
import pytest

from service.processing import text
from tests.service.processing.models import (
    MEAN_POOLING,
    TABLE,
    TOKENIZER,
    ask,
    embedding_of,
    encoder,
    outputs,
    register,
    register_embedder,
    with_weights,
)
from tests.service.support import adder, assert_error

TOKENS = {"input_ids": [[2, 4]], "attention_mask": [[1, 1]], "token_type_ids": [[0, 0]]}
SENTENCE_TRANSFORMERS = {
    "modules.json": [{"type": f"models.{name}"} for name in ("Transformer", "Pooling")],
    "pooling_config.json": {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False},
    "sentence_bert_config.json": {"max_seq_length": 6, "do_lower_case": True},
}


def test_texts_become_embeddings_that_ignore_padding(client):
    descriptor = register_embedder(client).json()
    assert descriptor["accepts"] == ["inputs", "text", "pairs"]
    assert [(each["name"], each["shape"]) for each in descriptor["added_outputs"]] == [
        ("embedding", ["n", 4])
    ]
    assert descriptor["batchable"]
    texts = ["a b c a b é", "c", ""]
    reply = ask(client, text=texts)
    assert reply.json()["truncated"] == [False] * 3
    assert outputs(reply).keys() == {"embedding"}
    np.testing.assert_allclose(outputs(reply)["embedding"], [*map(embedding_of, texts)], atol=1e-6)
    assert outputs(ask(client, text="c"))["embedding"].shape == (1, 4)


def test_the_models_own_signature_stays_and_loads_only_when_it_is_used(start):
    register_embedder(client := start())
    ask(client, text="a")
    assert len(client.app.registry.cache._entries) == 1
    client = start()
    assert "embedding" not in outputs(ask(client, inputs=TOKENS))
    assert [each["name"] for each in client.get("/v2/models/m").json()["inputs"]] == [*TOKENS]
    tensors = [
        {"name": name, "shape": [1, 2], "datatype": "INT64", "data": data}
        for name, data in TOKENS.items()
    ]
    reply = client.post("/v2/models/m/infer", json={"inputs": tensors}).json()
    assert [each["name"] for each in reply["outputs"]] == [
        "last_hidden_state",
        "ids",
        "mask",
        "types",
    ]
    assert outputs(ask(client, inputs=TOKENS, outputs=["embedding"]))["embedding"].shape == (1, 4)
    assert [*outputs(ask(client, text="a", outputs=["ids", "embedding"]))] == ["ids", "embedding"]
    client.delete("/models/m")
    assert not client.app.registry.cache._entries


def test_pooling_is_never_guessed(client):
    assert register_embedder(client, {}).json()["added_outputs"] == []
    assert outputs(ask(client, text="a"))["last_hidden_state"].shape == (1, 3, 4)
    reply = register_embedder(client, {"output": {"normalize": True}})
    assert_error(reply, 422, "bad_request", "'output.pooling'")


def test_a_model_that_pools_for_itself_is_believed(client):
    graph = "(int64[n, t] input_ids) => (float[n, t] sentence_embedding) {"
    model = with_weights(graph + "sentence_embedding = Cast <to = 1> (input_ids)}")
    register_embedder(client, {}, SENTENCE_TRANSFORMERS, model)
    assert outputs(ask(client, text="a"))["embedding"].tolist() == [[2, 4, 3]]
    assert_error(ask(client, text=["a", "a b"]), 422, "bad_input", "'attention_mask'")


def test_the_first_token_can_be_the_embedding(client):
    register_embedder(client, {"output": {"pooling": "first", "normalize": False}})
    np.testing.assert_allclose(outputs(ask(client, text="a"))["embedding"], TABLE[[2]], atol=1e-6)


@pytest.mark.parametrize("prefix", [b"", codecs.BOM_UTF8])
def test_sentence_transformers_files_are_followed(client, prefix):
    files = {"tokenizer.json": TOKENIZER, **SENTENCE_TRANSFORMERS}
    saved = {
        name: prefix + json.dumps(each, indent=1, ensure_ascii=False).replace("\n", "\r\n").encode()
        for name, each in files.items()
    }
    register(client, encoder(), {}, saved)
    (vector,) = outputs(ask(client, text="A É B C A B"))["embedding"]
    np.testing.assert_allclose(vector, embedding_of("a é b c", normalize=False), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "files", "model", "limit"),
    [
        ({}, {}, encoder(), 102),
        ({}, {}, encoder("n, 9"), 9),
        ({}, {}, encoder(**{"position_embeddings.weight": np.zeros((66, 4))}), 64),
        ({}, {"config.json": {"max_position_embeddings": 12}}, encoder(), 12),
        (
            {},
            {"config.json": {"max_position_embeddings": 12, "model_type": "mpnet"}},
            encoder(),
            10,
        ),
        ({}, {"tokenizer_config.json": {"model_max_length": 1e30}}, encoder(), 102),
        ({}, {"tokenizer_config.json": {"model_max_length": 8}}, encoder(), 8),
        ({}, {"tokenizer_config.json": {"model_max_length": 8}} | SENTENCE_TRANSFORMERS, None, 6),
        ({"text": {"max_length": 7}}, SENTENCE_TRANSFORMERS, encoder(), 7),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_the_length_limit_never_comes_from_the_tokenizer(client, options, files, model, limit):
    register_embedder(client, options, files, model)
    reply = ask(client, text=["a " * 100, "a " * (limit - 2), "a"], outputs=["mask"])
    assert outputs(reply)["mask"].sum(axis=1).tolist() == [limit, limit, 3]
    assert reply.json()["truncated"] == [limit < 102, False, False]
    assert reply.headers["inferd-truncated"] == str(int(limit < 102))


def test_pairs_lose_tokens_from_the_longer_text(client):
    register_embedder(client, {"text": {"max_length": 8}})
    reply = ask(client, pairs=[["a", "b"], ["a a a a a a", "b"], ["a " * 20_000, "b " * 30_000]])
    assert outputs(reply)["ids"].tolist() == [
        [2, 4, 3, 5, 3, 0, 0, 0],
        [2, 4, 4, 4, 4, 3, 5, 3],
        [2, 4, 4, 3, 5, 5, 5, 3],
    ]
    assert outputs(reply)["types"][2].tolist() == [0, 0, 0, 0, 1, 1, 1, 1]
    assert reply.json()["truncated"] == [False, True, True]


def test_text_can_be_cut_at_its_start(client):
    files = {"tokenizer_config.json": {"truncation_side": "left", "model_max_length": 4}}
    register_embedder(client, {}, files)
    assert outputs(ask(client, text="a a b c"))["ids"].tolist() == [[2, 5, 6, 3]]


@pytest.mark.parametrize(
    ("options", "files", "words"),
    [
        ({}, {"pooling_config.json": {"pooling_mode_max_tokens": True}}, ["max_tokens"]),
        (MEAN_POOLING, {"modules.json": [{"type": "models.Dense"}]}, ["modules.json", "Dense"]),
        ({}, {"modules.json": [7]}, ["side file"]),
        (
            {},
            {
                "config_sentence_transformers.json": {
                    "default_prompt_name": "q",
                    "prompts": {"q": "?"},
                }
            },
            ["default_prompt_name"],
        ),
        ({}, {"config.json": b"{"}, ["config.json", "not JSON"]),
        ({}, {"tokenizer.json": {"model": 1}}, ["tokenizer.json"]),
        ({}, {"sentence_bert_config.json": {"do_lower_case": "maybe"}}, ["lowercase"]),
        ({"text": {"max_length": 2}}, {}, ["special"]),
        ({"text": {"max_length": 9}}, {"config.json": {"n_positions": 8}}, ["max_length", "8"]),
        ({"text": {"length": 9}}, {}, ["'text.length'"]),
        ({"output": {"pooling": "mean", "source": "z"}}, {}, ["'z'", "'last_hidden_state'"]),
        ({"image": {}}, {}, ["'image'", "'input_ids'"]),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(client, options, files, words):
    reply = register_embedder(client, options, SENTENCE_TRANSFORMERS | files)
    assert_error(reply, 422, "bad_request", *words)
    assert client.get("/models").json() == {"models": []}


def test_wrong_requests_are_refused(client):
    register_embedder(client)
    for wrong in (7, [], ["a", None], [["a"]], [1.0] * 1000):
        assert_error(ask(client, text=wrong), 422, "bad_input", "'text'")
    for wrong in ("ab", ["a", "b"], [["a"]], []):
        assert_error(ask(client, pairs=wrong), 422, "bad_input", "'pairs'")
    assert_error(ask(client, text="a", inputs=TOKENS), 422, "bad_input", "'inputs', 'text'")
    assert_error(ask(client, text="a", outputs=["z"]), 422, "bad_input", "'embedding'")
    assert_error(ask(client, text=["a"] * (text.MAX_TEXTS + 1)), 413, "too_large", "2048")
    assert_error(ask(client, text="a" * (text.MAX_CHARACTERS + 1)), 413, "too_large")
    assert_error(client.post("/models/m/infer", content=rb'{"text": "\ud800"}'), 400, "unreadable")


def test_side_files_for_another_kind_of_model_are_passed_over(client):
    assert register_embedder(client, {}, model=adder(1)).json()["processing"] == {}
    assert_error(ask(client, text="a"), 422, "bad_input", "tokenizer.json")


def test_even_one_word_is_tokenised_off_the_event_loop(client, monkeypatch):
    threads, encode = [], text.TextEncoder.encode

    def watched(*arguments):
        threads.append(threading.current_thread())
        return encode(*arguments)

    monkeypatch.setattr(text.TextEncoder, "encode", watched)
    register_embedder(client)
    ask(client, text="a")
    client.post("/v1/embeddings", json={"model": "m", "input": "a"})
    assert len(threads) == 2
    assert threading.current_thread() not in threads
