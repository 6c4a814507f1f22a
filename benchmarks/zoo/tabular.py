"""Small models of rows and documents, where the cost of a call matters as much as arithmetic."""

from pathlib import Path

import numpy as np
import torch
from lightgbm import LGBMRegressor
from onnxmltools import convert_lightgbm
from onnxmltools.convert.common import data_types as lightgbm_types
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn.datasets import load_digits, make_friedman1
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

from benchmarks.tensors import Array, noise
from benchmarks.zoo import Cases
from benchmarks.zoo.export import BATCH, export
from benchmarks.zoo.text import SENTENCES, prose


def mlp(path: Path) -> Cases:
    torch.manual_seed(0)
    hidden = [nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU()]
    model = nn.Sequential(*hidden, nn.Linear(64, 8))
    cases = {f"b{n}": {"input": noise(n, 32)} for n in (1, 256)}
    export(path, model, cases["b1"], {"input": BATCH, "logits": BATCH})
    return cases


def forest(path: Path) -> Cases:
    x, y = load_digits(return_X_y=True)
    model = make_pipeline(StandardScaler(), RandomForestClassifier(200, random_state=0))
    types = [("input", FloatTensorType([None, x.shape[1]]))]
    path.write_bytes(to_onnx(model.fit(x, y), initial_types=types).SerializeToString())
    return table_cases(x)


def gbdt(path: Path) -> Cases:
    x, y = make_friedman1(10_000, n_features=20, noise=1, random_state=0)
    model = LGBMRegressor(n_estimators=500, random_state=0, n_jobs=1, verbose=-1)
    types = [("input", lightgbm_types.FloatTensorType([None, x.shape[1]]))]
    proto = convert_lightgbm(model.fit(x, y), initial_types=types)
    path.write_bytes(proto.SerializeToString())
    return table_cases(x)


def tfidf(path: Path) -> Cases:
    # A document is a sentence, whose index sets the class, and then other prose.
    topics = np.arange(856) % len(SENTENCES)
    texts = [f"{SENTENCES[t]} {prose(i % 40, i)}" for i, t in enumerate(topics)]
    model = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression())
    proto = to_onnx(
        model.fit(texts[256:], topics[256:] % 4),
        initial_types=[("input", StringTensorType([None, 1]))],
        options={TfidfVectorizer: {"locale": "C"}},
    )
    path.write_bytes(proto.SerializeToString())
    return {f"b{n}": {"input": np.array(texts[:n])[:, None]} for n in (1, 256)}


def table_cases(table: Array) -> Cases:
    """1 and 1000 rows drawn from the table, jittered off the training points."""
    rows = table[np.random.default_rng(0).integers(len(table), size=1000)]
    rows = (rows + 0.1 * table.std(0) * noise(*rows.shape)).astype(np.float32)
    return {"b1": {"input": rows[:1]}, "b1000": {"input": rows}}
