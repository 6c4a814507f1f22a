import numpy as np
import pytest

from engine import EngineError
from tests.engine.ops.one_node import apply, text
from tests.engine.ops.oracle import agree, seeds


def phrases(draw, *shape):
    letters = list("aabbAB  ,é1")
    words = ["".join(draw.rng.choice(letters, draw.ints(0, 12))) for _ in range(np.prod(shape))]
    return text(words).reshape(shape)


@seeds(6)
def test_concat_split_and_match(draw):
    x = phrases(draw, 2, 3)
    agree("StringConcat", x, phrases(draw, 3))
    agree("StringSplit", x, outputs=2, delimiter=draw.one(",", "ab"), maxsplit=draw.one(None, 1))
    agree("RegexFullMatch", x, pattern=draw.one(r"[\w ,]*", r"(?i)a.*", r"\pL+.*\d?"))


@pytest.mark.parametrize("action", ["NONE", "LOWER", "UPPER"])
@pytest.mark.parametrize("sensitive", [0, 1])
def test_normalizer(action, sensitive):
    options = {"case_change_action": action, "is_case_sensitive": sensitive, "locale": "C"}
    for words in ["The", "the", "Cat", "OF"], [["the", "the"]]:
        agree("StringNormalizer", text(words), stopwords=["the", "of"], **options)


@seeds(24)
def test_tokenizer(draw):
    rule = draw.one(
        {"separators": [" ", "b+", "(,)"]},
        {"tokenexp": "a|ab|é+"},
        {"tokenexp": "[a-zA-Z0-9_]+"},
        {"tokenexp": r"\b\w\w+\b"},
        {"tokenexp": r"a[\d,b]+"},
        {"separators": [" +", "[,]", "ab"]},
        {"tokenexp": ".", "mincharnum": 1},
        {"separators": [""], "mincharnum": 1},
    )
    options = {"mark": draw.one(0, 1), "mincharnum": draw.one(1, 2), "pad_value": "#", **rule}
    agree("Tokenizer", phrases(draw, *draw.one([4], [2, 2])), domain="com.microsoft", **options)


@pytest.mark.parametrize(
    "pattern", ["[a-zA-Z0-9_]+", r"\b\w\w+\b", r"\w+", r"a\d", r"\?", "[.' ]", "[a ]+"]
)
def test_plain_patterns_find_what_re2_does(pattern):
    x = text(["café a1 x_y? l'été.", "٣٣ 東京a1\nb \0c", ""])
    options = {"domain": "com.microsoft", "mark": 0, "mincharnum": 1, "pad_value": "#"}
    for name, given in ("tokenexp", str), ("separators", lambda source: [source]):
        # A group changes no match, but makes the pattern one for RE2.
        plain, grouped = (
            apply("Tokenizer", x, **options, **{name: given(source)}).tolist()
            for source in (pattern, f"(?:{pattern})")
        )
        assert plain == grouped


def test_patterns_mean_what_re2_says():
    assert apply("RegexFullMatch", text(["é", "e", "٣"]), pattern=r"\w").tolist() == [0, 1, 0]
    # A backtracking engine would not finish.
    assert not apply("RegexFullMatch", text(["a" * 10_000]), pattern="(a+)+b").any()
    with pytest.raises(EngineError, match="not an RE2 pattern"):
        apply("RegexFullMatch", text(["aa"]), pattern=r"(a)\1")


def test_text_keeps_its_null_characters():
    assert apply("StringConcat", text("a\0"), text("\0")).item() == "a\0\0"
    assert apply("StringSplit", text(["a\0,"]), outputs=2, delimiter=",")[0].tolist() == [
        ["a\0", ""]
    ]


@seeds(30)
def test_tf_idf_vectorizer(draw):
    groups = [np.unique(draw.ints(0, 3, (6, length)), axis=0) for length in (1, 2, 3)]
    groups[0] = groups[0][: draw.one(0, 9)]
    pool, count = np.concatenate([group.ravel() for group in groups]), sum(map(len, groups))
    x = np.array(draw.ints(0, 4, draw.one((20,), (3, 12), (2, 1))))
    pools = {"pool_int64s": pool.tolist()}
    if draw.one(True, False):
        x, pools = x.astype(str).astype(object), {"pool_strings": pool.astype(str).tolist()}
    shortest = draw.ints(1, 3)
    agree(
        "TfIdfVectorizer",
        x,
        mode=draw.one("TF", "IDF", "TFIDF"),
        min_gram_length=shortest,
        max_gram_length=draw.ints(shortest, 3),
        max_skip_count=draw.ints(0, 3),
        ngram_counts=[0, groups[0].size, groups[0].size + groups[1].size],
        ngram_indexes=draw.rng.permutation(count).tolist(),
        weights=draw.one(None, draw.uniform(1, 2, count).tolist()),
        **pools,
    )
