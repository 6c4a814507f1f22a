"""TfIdfVectorizer, alone and behind a tokeniser."""

import numpy as np
import pytest

from tests.engine.cpu.harness import check
from tests.engine.cpu.sketch import Sketch
from tests.engine.models import model


@pytest.mark.parametrize("seed", range(12))
def test_counts(seed):
    g = Sketch(seed)
    groups = [np.unique(g.numbers.integers(0, 4, (9, length)), axis=0) for length in (1, 2, 3)]
    count, shortest = sum(map(len, groups)), g.randint(1, 3)
    y = g.node(
        "TfIdfVectorizer",
        g.input(g.shape(g.randint(1, 2)), lambda shape: g.numbers.integers(-1, 5, shape)),
        mode=g.choice(["TF", "IDF", "TFIDF"]),
        min_gram_length=shortest,
        max_gram_length=g.randint(shortest, 3),
        max_skip_count=g.choice([0, 1, 3, 2**63 - 1]),
        ngram_counts=[0, groups[0].size, groups[0].size + groups[1].size],
        ngram_indexes=g.sample(range(count + 3), count),
        pool_int64s=np.concatenate([group.ravel() for group in groups]).tolist(),
        weights=g.normal(count).tolist(),
    )
    g.check(y, using="CountNgrams", python=["inferd.Lookup"], rtol=0, atol=0)


def test_only_the_text_is_handled_in_python():
    graph = model(
        """(string[N] x) => (y) {
            t = com.microsoft.Tokenizer<mark=0, mincharnum=1, pad_value="#", tokenexp="[a-z]+">(x)
            f = Flatten(t)
            c = TfIdfVectorizer<mode="TF", min_gram_length=1, max_gram_length=2, max_skip_count=0,
                ngram_counts=[0, 2], ngram_indexes=[0, 1, 2],
                pool_strings=["a", "be", "a", "be"]>(f)
            y = Softmax(c) }"""
    )
    graph.opset_import.add(domain="com.microsoft", version=1)
    batches = ["a be, or a", "be"], ["", "?"], [], ["be a be"], [""], ["a be " * 300]
    feeds = ({"x": np.array(texts, object)} for texts in batches)
    check(graph, *feeds, python=["inferd.NumberTokens"])
