import base64

import pytest

from service.processing import text
from service.processing.tokenizer_limits import is_linear
from tests.service.processing.models import TOKENIZER, ask, outputs, register_embedder
from tests.service.support import assert_error

ENDINGS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD, UPPER, LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lo}\p{M}]"
REST = r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
FIRST = {"Sequence": {"id": "A", "type_id": 0}}
BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}


@pytest.mark.parametrize(
    "pattern",
    [
        " {2,}",
        r"\s{2,}|[\n\r\t]",
        r"<\|startoftext\|>|'s|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+",
        r" ?[^(\s|[.,!?…])]+",
        r"(?<!\n)^ ",
        r"'s| ?\p{L}+|\s+(?!\S)|\s+",
        rf"{ENDINGS}|{LEAD}\p{{L}}+|{REST}",
        rf"{LEAD}{UPPER}*{LOWER}+{ENDINGS}?|{LEAD}{UPPER}+{LOWER}*{ENDINGS}?|{REST}",
    ],
)
def test_the_patterns_of_usual_tokenizers_are_linear(pattern):
    assert is_linear(pattern)


@pytest.mark.parametrize(
    "pattern",
    [
        *("(a+)+b", "(a|a)*b", "a*a*b", "a*b", "a+$", "(?=a*b)", r"(a)\1", "(?x) a + b"),
        *("a?" * 20 + "b", "(a|a){9}b", r"\s*[\r\n]+|\s", "[]a]*b", "a*b+|c+b*", "a" * 5000),
    ],
    ids=lambda pattern: pattern[:12],
)
def test_a_pattern_that_can_backtrack_far_is_not(pattern):
    assert not is_linear(pattern)


def replace(pattern, content):
    return {"type": "Replace", "pattern": pattern, "content": content}


def doubling(times):
    return {"type": "Sequence", "normalizers": [replace({"String": "a"}, "aa")] * times}


def template(*pieces, **special_tokens):
    parts = {"single": pieces, "pair": pieces, "special_tokens": special_tokens}
    return {"type": "TemplateProcessing", **parts}


LONG_TABLE = base64.b64encode(b"\4\0\0\0" + bytes(4) + b"a" * 5000 + b"\0").decode()
HEAVY = {"id": "s", "ids": [2] * 5000, "tokens": ["s"] * 5000}
PIECES = {"type": "WordPiece", "continuing_subword_prefix": "#", "max_input_chars_per_word": 9999}


@pytest.mark.parametrize(
    ("stage", "definition", "words"),
    [
        ("normalizer", doubling(13), "4096 times"),
        ("normalizer", doubling(40), "32 steps"),
        ("normalizer", {"type": "Prepend", "prepend": "a" * 5000}, "4096 times"),
        ("normalizer", {"type": "Precompiled", "precompiled_charsmap": LONG_TABLE}, "4096 times"),
        ("normalizer", replace({"Regex": "a*b"}, ""), "'a*b'"),
        ("pre_tokenizer", {"type": "Sequence", "pretokenizers": [BYTES] * 2}, "ByteLevel"),
        ("post_processor", template(FIRST, FIRST), "repeats the text"),
        ("post_processor", template({"SpecialToken": {"id": "s", "type_id": 0}}, s=HEAVY), "many"),
        ("model", TOKENIZER["model"] | PIECES, "max_input_chars_per_word"),
        ("model", TOKENIZER["model"] | {"unk_token": "u" * 5000}, "unk_token"),
    ],
)
def test_a_tokenizer_without_a_bound_is_refused(client, stage, definition, words):
    reply = register_embedder(client, files={"tokenizer.json": TOKENIZER | {stage: definition}})
    assert_error(reply, 422, "bad_request", "tokenizer.json", words)


@pytest.mark.parametrize(
    ("normalizer", "letter"), [({"type": "NFKC"}, "\ufdfa"), (doubling(4), "a")]
)
def test_characters_count_once_normalized(client, monkeypatch, normalizer, letter):
    register_embedder(client, files={"tokenizer.json": TOKENIZER | {"normalizer": normalizer}})
    monkeypatch.setattr(text, "MAX_CHARACTERS", 10_000)
    assert_error(ask(client, text=letter * 2000), 413, "too_large", "once normalized")
    assert outputs(ask(client, text="b" * 10_000))
