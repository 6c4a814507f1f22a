"""Each caller of a merged run gets its own answer, or its own error."""

import numpy as np
import pytest

from engine import CancelledError, DeadlineError, InputError, LimitError, Limits, Session
from tests.engine.batching.merged import merged_runs
from tests.engine.models import model, session

TABLE = np.arange(4096, dtype=np.float32).reshape(-1, 4)
LOOKUP = """(int64[N,W] ids) => (rows, same, fixed) {
    rows = Gather(table, ids)  same = Identity(ids)  fixed = Identity(table) }"""


def lookup():
    return session(LOOKUP, weights={"table": TABLE})


def ids(*rows):
    return {"ids": np.array(rows)}


def test_each_caller_chooses_its_outputs():
    given = [(["same", "rows", "same"], ids([1])), (None, ids([2], [3])), (["fixed"], ids([4]))]
    assert merged_runs(lookup(), given) == [4]


def test_answers_share_no_memory():
    given = [(["rows", "rows", "same", "fixed"], ids([n])) for n in range(3)]
    arrays = [x for answer in lookup().run_many(given) for x in answer]
    assert all(x.flags.owndata and x.flags.writeable and x.flags.c_contiguous for x in arrays)
    assert len(set(map(id, arrays))) == len(arrays)


def test_only_equal_keys_merge():
    given = [
        ids([1]),
        ids([1, 2]),
        ids([3], [4]),
        {"ids": np.zeros((0, 1), int)},
        {"ids": [[5, 6]]},
    ]
    keys = [*map(lookup().batching.key, given)]
    assert (keys[0], keys[1], keys[3]) == (keys[2], keys[4], None)
    assert merged_runs(lookup(), given) == [3, 2, 0]
    assert lookup().run_many([]) == []


@pytest.mark.parametrize(
    "odd",
    [
        {"ids": np.array([[1, 2]], np.int32)},
        {"ids": np.array([[1, 2]]), "extra": np.array([[1, 2]])},
        {"ids": np.array([[1, 2]], ">i8")},
        {"ids": np.array([[1, 0, 2]])[:, ::2]},
        (["same"], ids([1, 2])),
        (["none"], ids([1, 2])),
    ],
)
def test_one_request_that_only_resembles_the_others(odd):
    merged_runs(lookup(), [ids([3, 4]), odd, ids([5, 6])])
    merged_runs(lookup(), [odd, odd])


def test_a_malformed_request_fails_alone():
    given = [ids([1]), {"ids": np.ones((1, 1))}, {}, (["none"], ids([1])), ids([2])]
    assert merged_runs(lookup(), given) == [2]
    assert (lookup().batching.key({}), lookup().batching.rows({})) == (None, 1)


@pytest.mark.parametrize(("bad", "most_rows"), [({37}, 3 * 64), (set(range(64)), 7 * 64)])
def test_finding_bad_values_is_not_quadratic(bad, most_rows):
    given = [ids([9999 if n in bad else n]) for n in range(64)]
    assert sum(merged_runs(lookup(), given)) <= most_rows
    answers = lookup().run_many([(None, feeds) for feeds in given])
    assert {n for n, answer in enumerate(answers) if isinstance(answer, InputError)} == bad


def test_inputs_without_rows_must_agree():
    scaled = session(
        """(float[N] x, float gain, string[1] name) => (y, z) {
            y = Mul(x, gain)  z = Identity(name) }""",
        weights={"gain": np.float32(3)},
    )
    settings = [{"gain": 0.0}, {}, {"gain": -0.0}, {"gain": 0.0}, {}, {"name": ["b"]}]
    given = [{"x": [n], "name": ["a"]} | setting for n, setting in enumerate(settings)]
    assert merged_runs(scaled, given) == [2, 2, 1, 1]


def test_each_caller_gets_its_own_dicts():
    classifier = session(
        """(float[N,2] x) => (seq(map(int64, float)) y) {
            p = Softmax(x)  y = ai.onnx.ml.ZipMap <classlabels_int64s = [7, 9]> (p) }"""
    )
    assert merged_runs(classifier, [{"x": [[1, 2]]}, {"x": [[3, 1], [0, 0]]}]) == [3]


def test_batching_survives_the_compile_cache(tmp_path):
    stored = model(LOOKUP, weights={"table": TABLE}).SerializeToString()
    Session(stored, cache_dir=tmp_path)
    assert any(tmp_path.iterdir())
    assert merged_runs(Session(stored, cache_dir=tmp_path), [ids([1]), ids([2])]) == [2]


def test_cancelling_stops_every_request():
    limits = Limits()
    limits.cancel()
    answers = lookup().run_many([(None, ids([1]))] * 3, limits=limits)
    assert [*map(type, answers)] == [CancelledError] * 3


def test_a_request_that_would_miss_the_deadline_fails_alone():
    matcher = session('(string[N] x) => (y) { y = RegexFullMatch <pattern = "(.{999}|a)*"> (x) }')
    given = [(None, {"x": [text]}) for text in ("a", "a" * 10**8, "b")]
    answers = matcher.run_many(given, limits=Limits(seconds=60))
    assert [*map(type, answers)] == [list, DeadlineError, list]


def test_requests_that_fit_in_memory_only_apart_still_run():
    given = [(["rows"], {"ids": np.zeros((rows, 1), int)}) for rows in (40_000, 40_000, 400_000)]
    answers = lookup().run_many(given, limits=Limits(memory=2**20))
    assert [*map(type, answers)] == [list, list, LimitError]


def words(pad="#", mark=0, stopwords=""):
    return session(
        f"""(string[N] x) => (y) {{
            lower = StringNormalizer <case_change_action = "LOWER" {stopwords}> (x)
            tokens = com.microsoft.Tokenizer <
                mark = {mark}, mincharnum = 1, pad_value = "{pad}", tokenexp = "[a-z]+"> (lower)
            y = TfIdfVectorizer <mode = "TF", min_gram_length = 1, max_gram_length = 2,
                max_skip_count = 1, ngram_counts = [0, 2], ngram_indexes = [0, 1, 2],
                pool_strings = ["a", "b", "a", "b"]> (tokens) }}"""
    )


TEXTS = [{"x": ["A b a"]}, {"x": ["", "a c b b b a"]}, {"x": ["?"]}, {"x": ["a"]}]


def test_counts_of_words_merge():
    assert merged_runs(words(), TEXTS) == [5]


@pytest.mark.parametrize(
    "options", [{"pad": "b"}, {"mark": 1}, {"stopwords": ', stopwords = ["a"]'}]
)
def test_texts_whose_neighbours_could_show_do_not(options):
    assert merged_runs(words(**options), TEXTS) == [1, 2, 1, 1]
