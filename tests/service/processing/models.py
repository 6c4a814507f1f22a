"""Small made-up models with side files, whose right answers numpy can tell."""

import io
import json

import numpy as np
from onnx import numpy_helper

from tests.service.support import parse_model

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "a", "b", "c", "é"]
TABLE = np.random.default_rng(0).normal(size=(len(WORDS), 4)).astype(np.float32)
MEAN_POOLING = {"output": {"pooling": "mean"}}

# Like those on the Hub, it was saved with a limit and padding that mean nothing.
TOKENIZER = {
    "version": "1.0",
    "truncation": {"max_length": 4, "strategy": "LongestFirst", "stride": 0},
    "padding": {
        "strategy": {"Fixed": 4},
        "direction": "Right",
        "pad_id": 0,
        "pad_type_id": 0,
        "pad_token": "[PAD]",
    },
    "pre_tokenizer": {"type": "Whitespace"},
    "post_processor": {"type": "BertProcessing", "sep": ["[SEP]", 3], "cls": ["[CLS]", 2]},
    "model": {
        "type": "WordLevel",
        "vocab": {word: index for index, word in enumerate(WORDS)},
        "unk_token": "[UNK]",
    },
}


def with_weights(graph, **weights):
    proto = parse_model(graph)
    proto.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    return proto.SerializeToString()


def encoder(shape="n, t", **weights):
    """Looks each token up in TABLE, and gives its inputs back."""
    inputs = [
        f"int64[{shape}] {name}" for name in ("input_ids", "attention_mask", "token_type_ids")
    ]
    graph = f"""({", ".join(inputs)}) =>
        (float[n, t, 4] last_hidden_state, int64[n, t] ids, int64[n, t] mask, int64[n, t] types) {{
            last_hidden_state = Gather(table, input_ids)
            ids = Identity(input_ids)
            mask = Identity(attention_mask)
            types = Identity(token_type_ids)
        }}"""
    return with_weights(graph, table=TABLE, **weights)


def embedding_of(text, normalize=True):
    mean = TABLE[[WORDS.index(word) for word in ["[CLS]", *text.split(), "[SEP]"]]].mean(axis=0)
    return mean / np.linalg.norm(mean) if normalize else mean


def mirror(shape="n, 3, h, w", dtype="float"):
    """Gives back what the processing made of an image."""
    return with_weights(f"({dtype}[{shape}] x) => ({dtype}[{shape}] y) {{y = Identity(x)}}")


COLOURS = with_weights("""(float[n, 3, h, w] x) => (float[n, 3] logits) {
    means = GlobalAveragePool(x)
    logits = Flatten(means)
}""")
"""Scores red, green and blue."""


def saved(image, kind="PNG", **arguments):
    image.save(stream := io.BytesIO(), kind, **arguments)
    return stream.getvalue()


def register(client, model, options=None, files=None, model_id="m"):
    parts = [("model", ("model.onnx", model)), ("options", (None, json.dumps(options or {})))]
    for name, content in (files or {}).items():
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        parts.append(("files", (name, data)))
    return client.put(f"/models/{model_id}", files=parts)


def register_embedder(client, options=MEAN_POOLING, files=None, model=None, model_id="m"):
    files = {"tokenizer.json": TOKENIZER, **(files or {})}
    return register(client, model or encoder(), options, files, model_id)


def outputs(reply):
    assert reply.status_code == 200, reply.text
    return {name: np.array(each["data"]) for name, each in reply.json()["outputs"].items()}


def ask(client, **body):
    return client.post("/models/m/infer", json=body)


def show(client, image, query=""):
    headers = {"Content-Type": "image/png"}
    return client.post(f"/models/m/infer{query}", content=image, headers=headers)
