"""Texts of different lengths merge where padding is proved to change nothing."""

import numpy as np
import pytest

from engine import Session
from engine.ops import tokens
from tests.engine.batching.merged import merged_runs
from tests.engine.graph.rewrites.test_padding import (
    BIAS,
    CONVOLUTION,
    HOLES,
    KEEP,
    LEFT,
    WEIGHTS,
    encoder,
    feeds,
)
from tests.engine.models import assert_same, model, run_onnxruntime

MASKS = [[[1, 1]], HOLES, [[1]], [[1, 1, 0, 0]], np.arange(19) < np.array([[19], [3]])]
LONG_TABLE = np.tile(WEIGHTS["table"], (16, 1))
LENGTH = "shape = Shape(ids)  n = Gather(shape, along)  ns = Unsqueeze(n, start)"


def merges(proto, masks):
    session = Session(proto.SerializeToString())
    given = [*map(feeds, masks)]
    for each in given:
        assert_same(session.run(None, each), run_onnxruntime(proto, each), rtol=1e-3, atol=1e-4)
    return merged_runs(session, given, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("outputs", ["x2", "mean", "first", "kept", "x1, x2, mean, first", "at2"])
def test_each_caller_gets_its_own_positions(outputs):
    assert merges(encoder(outputs), MASKS) == [8]


@pytest.mark.parametrize(
    "middle",
    [
        f"{LENGTH}  places = Slice(table, start, ns)  between = Add(x1, places)",
        f"{LENGTH}  at = Range(nought, n, along)  p = Gather(table, at)  between = Add(x1, p)",
        "ones = CumSum(mask, along)  places = Gather(table, ones)  between = Add(x1, places)",
    ],
)
def test_positions_count_from_the_start(middle):
    assert merges(encoder("x2", middle=middle, along=1, table=LONG_TABLE), MASKS) == [8]


@pytest.mark.parametrize(("low", "runs"), [(-3.4e38, [6]), (-65504, [6]), (-5, [1, 3, 1, 1])])
def test_the_attention_operator(low, runs):
    proto = model(
        f"""(int64[B, L] ids, int64[B, L] mask) => (y) {{
            words = Gather(table, ids)  x = LayerNormalization(words, gain)  {KEEP}  {BIAS}
            q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)  {LENGTH}
            size = Concat <axis = 0> (ns, tokens)  square = Expand(bias, size)
            a = Attention <q_num_heads = 2, kv_num_heads = 2> (q, k, v, square)
            y = MatMul(a, wo) }}""",
        23,
        WEIGHTS | {"low": np.float32(low), "along": 1},
    )
    assert merges(proto, MASKS[:4]) == runs


def test_lengths_merge_after_the_compile_cache(tmp_path):
    stored = encoder("x2", table=LONG_TABLE).SerializeToString()
    Session(stored, cache_dir=tmp_path)
    assert any(tmp_path.iterdir())
    assert merged_runs(Session(stored, cache_dir=tmp_path), [*map(feeds, MASKS)]) == [8]


FEELS_PADDING = {
    "a convolution": CONVOLUTION,
    "a plain mean": "all = ReduceMean(x1, tokens)  between = Sub(x1, all)",
    "a plain sum": "all = ReduceSum(x1, tokens)  between = Sub(x1, all)",
    "the last token": "end = Slice(x1, back, far, tokens)  between = Add(x1, end)",
    "the length": f"{LENGTH}  size = Cast <to = 1> (n)  between = Div(x1, size)",
    "positions from the end": f"{LENGTH}  from = Neg(ns)  places = Slice(table, from, far)"
    "  between = Add(x1, places)",
    "sums from the end": "between = CumSum <reverse = 1> (x1, along)",
    "a count of padding": "gaps = Sub(along, mask)  g = ReduceSum(gaps, tokens)"
    "  p = Gather(table, g)  between = Add(x1, p)",
}


@pytest.mark.parametrize("name", FEELS_PADDING)
def test_otherwise_only_equal_lengths_merge(name):
    proto = encoder(
        "mean", middle=FEELS_PADDING[name], along=1, table=LONG_TABLE, back=[-1], far=[10**9]
    )
    assert merges(proto, [[[1, 1]], HOLES, [[1, 0]]]) == [2, 3]


@pytest.mark.parametrize("options", [{"outputs": "w2"}, {"low": -10}])
def test_nor_with_attention_weights_or_a_weak_mask(options):
    assert merges(encoder(**options), [[[1, 1]], HOLES, [[1, 0]]]) == [2, 3]


@pytest.mark.parametrize("outputs", ["x2", "first"])
def test_unusual_masks_get_their_lone_answers(outputs):
    session = Session(encoder(outputs).SerializeToString())
    masks = [[[1, 1]], [[0, 0, 0]], LEFT, [[1, 2, 0]], [[1]], [[1, 0]]]
    merged_runs(session, [*map(feeds, masks)])
    assert session.batching.obstacle is None


def test_nothing_is_computed_between_requests(monkeypatch):
    counts = []

    def count(mask, first_is_real, original=tokens._real_tokens):
        results = original(mask, first_is_real)
        counts.append(len(results[0]))
        return results

    session = Session(encoder("x2").SerializeToString())
    requests = [(None, feeds([[1] * length + [0]])) for length in (1, 600, 2)]
    monkeypatch.setattr(tokens, "_real_tokens", count)
    session.run_many(requests)
    assert sorted(counts) == [603, 606]  # the keys, and the positions that callers get


def test_a_neighbours_nan_or_bad_token_stays_its_own():
    table = np.vstack([np.full_like(WEIGHTS["table"][:1], np.nan), WEIGHTS["table"][1:]])
    session = Session(encoder("x2, mean", table=table).SerializeToString())
    given = [*map(feeds, MASKS)]
    given[0]["ids"][0, -1] = 0
    assert merged_runs(session, given) == [8]
    given[3]["ids"][0, -1] = 777
    assert len(merged_runs(session, given)) > 1
