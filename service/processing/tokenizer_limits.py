"""Refuses a tokenizer whose work could grow faster than its text. Once begun, nothing stops it."""

import base64
import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from tokenizers import Tokenizer

from service.errors import BadOptionsError, quote

MAX_GROWTH = 4096

_MOST_STEPS = 32
_MOST_CHOICES = 256
_LONGEST_PIECE = 256  # of those that a tokenizer copies into its text or its tokens
_LONGEST_DEFINITION = 4096  # of a pattern, or of a template with its special tokens

# The most characters that a step makes of one. Those of Unicode are from its annex 15.
_GROWTH = {"NFC": 3, "NFD": 4, "NFKC": 18, "NFKD": 18, "Lowercase": 2, "BertNormalizer": 4}
_MAY_REPEAT = {"Split", "Digits", "Punctuation"}  # they only cut the text

_ESCAPE = r"\\(?:[pPx]\{[\w^]+\}|[^1-9gkpPRXcCM])"  # not those that look back, or take several
_CLASS = r"\[(?!\^?\])(?:\\.|\[(?!\^?\])(?:\\.|[^\\\[\]])*+\]|[^\\\[\]])*+\]"
_ATOM = rf"(?:{_ESCAPE}|{_CLASS}|[^\\\[()|?*+{{])"
_WORDS = rf"\((?:\?i?:)?{_ATOM}++(?:\|{_ATOM}++)*+\)"
_LOOK = rf"\(\?<?[=!]{_ATOM}++\)"
_FEW = r"(?:\?|\{\d(?:,\d)?\})"
_MANY = r"(?:[*+]|\{\d,\})"
# What comes before the first long run has few ways to match, and nothing after it can fail.
_BRANCH = re.compile(
    rf"(?P<start>(?:{_LOOK}|(?:{_ATOM}|{_WORDS}){_FEW}?(?![*+]|\{{))*+)"
    rf"(?:{_ATOM}{_MANY}\+?(?:{_ATOM}[*?]\+?|{_WORDS}\?)*+)?(?:\||\Z)"
)
_CHOICE = re.compile(rf"{_LOOK}|{_ATOM}|(?P<words>{_WORDS})|(?P<few>{_FEW})")
# In these idioms a branch does give up a run, but the next one takes it.
_SPACES = re.compile(
    r"(?:\\s\*\[\\r\\n\]\+?\|)?\\s\+\(\?!\\S\)\|\\s\+|(?:\\s\*\[\\r\\n\]\+?\|)\\s\+"
)
_CASES = re.compile(rf"((?:{_ATOM}\?)?)({_ATOM})\*({_ATOM})\+((?:{_WORDS}\?)?)\|(?=\1\2\+\3\*\4)")


def check_tokenizer(tokenizer: Tokenizer) -> int:
    """Gives the most characters that its normalizer can make of one."""
    normalizers = _steps(tokenizer.normalizer, "normalizers")
    splitters = _steps(tokenizer.pre_tokenizer, "pretokenizers")
    finishers = _steps(tokenizer.post_processor, "processors")
    if len(normalizers + splitters + finishers) > _MOST_STEPS:
        raise _refusal(f"it has over {_MOST_STEPS} steps")
    for steps in splitters, finishers:
        for kind, count in Counter(step["type"] for step in steps).items():
            if count > 1 and kind not in _MAY_REPEAT:
                raise _refusal(f"it repeats the step {kind}")
    for step in normalizers + splitters:
        if (pattern := step.get("pattern", {}).get("Regex")) and not is_linear(pattern):
            raise _refusal(f"the pattern {quote(pattern)} may backtrack without bound")
    for step in finishers:
        _check_finisher(step)
    _check_model(tokenizer.model)
    if (growth := math.prod(map(_growth, normalizers))) > MAX_GROWTH:
        raise _refusal(f"its normalizer may make a text over {MAX_GROWTH} times as long")
    return growth


def is_linear(pattern: str) -> bool:
    """Whether a search for all its matches is sure to take time in proportion to the text."""
    if len(pattern) > _LONGEST_DEFINITION:
        return False
    place = 0
    while place < len(pattern) and not _SPACES.fullmatch(pattern, place):
        if idiom := _CASES.match(pattern, place):
            place = idiom.end()
        elif (branch := _BRANCH.match(pattern, place)) and _ways(branch["start"]) <= _MOST_CHOICES:
            place = branch.end()
        else:
            return False
    return True


def _ways(start: str) -> int:
    """No fewer than those in which the start of a branch can match at one place."""
    ways = last = 1
    for part in _CHOICE.finditer(start):
        if few := part["few"]:
            most = max(map(int, re.findall(r"\d", few)), default=1)
            ways *= (most + 1) * last ** max(most - 1, 0)
        else:
            ways *= (last := (part["words"] or "").count("|") + 1)
    return ways


def _steps(stage: Any, members: str) -> list[dict[str, Any]]:
    """As the library has read them, whichever way the file spells them."""

    def flat(step: dict[str, Any]) -> Iterator[dict[str, Any]]:
        if step["type"] != "Sequence":
            yield step
        for member in step.get(members, []):
            yield from flat(member)

    return [] if stage is None else [*flat(json.loads(stage.__getstate__()))]


def _growth(step: dict[str, Any]) -> int:
    match step:
        case {"type": "Replace", "pattern": {"String": str(old)}, "content": str(new)} if old:
            pieces, kept = [new], 0
        case {"type": "Replace", "content": str(new)} | {"type": "Prepend", "prepend": str(new)}:
            pieces, kept = [new], 1  # it may come between any two characters
        case {"type": "Precompiled", "precompiled_charsmap": str(encoded)}:
            # The size of a trie, the trie, and then every replacement, each ended by a zero.
            table = base64.b64decode(encoded)
            start = 4 + int.from_bytes(table[:4], "little") // 4 * 4
            pieces, kept = table[start:].decode(errors="replace").split("\0"), 0
        case {"type": "ByteLevel"}:
            return 4
        case _:
            return _GROWTH.get(step["type"], 1)
    return max(kept + max(map(len, pieces)), 1)


def _check_finisher(step: dict[str, Any]) -> None:
    added: list[Any] = [step]
    if step["type"] == "TemplateProcessing":
        added = []
        for template in step["single"], step["pair"]:
            texts = [piece["Sequence"]["id"] for piece in template if "Sequence" in piece]
            if len(set(texts)) < len(texts):
                raise _refusal("its template repeats the text")
            names = (piece["SpecialToken"]["id"] for piece in template if "SpecialToken" in piece)
            added += [step["special_tokens"].get(name) for name in names]
    if len(json.dumps(added)) > _LONGEST_DEFINITION:
        raise _refusal("it adds too many special tokens to a text")


def _check_model(model: Any) -> None:
    if getattr(model, "max_input_chars_per_word", 0) > _LONGEST_PIECE:  # its cost is cubic
        raise _refusal(f"its max_input_chars_per_word is over {_LONGEST_PIECE}")
    for name in "unk_token", "continuing_subword_prefix", "end_of_word_suffix":
        if len(getattr(model, name, None) or "") > _LONGEST_PIECE:
            raise _refusal(f"its {name} is over {_LONGEST_PIECE} characters")


def _refusal(reason: str) -> BadOptionsError:
    return BadOptionsError(
        f"tokenizer.json could stall the server, since {reason}; "
        "register the model without it, and send token ids"
    )
