"""Operators on text, which is held on the host in object arrays of str."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import repeat
from typing import Any

import numpy as np
import re2

from engine.dims import Shape, new_symbol, product
from engine.meter import charge_objects, checked, current, expect_work
from engine.ops.choices import choose
from engine.ops.namespace import Array, HostArray, Namespace
from engine.ops.private import PRIVATE
from engine.ops.shapes import Assumptions, Operand, UnknowableError
from engine.ops.table import op, shape_of

Splitter = Callable[[str], list[str]]

TEXT_START, TEXT_END = "\x02", "\x03"

_SHORT_TEXT = 1024  # characters, whose tokens are too few to be worth counting

CASE_CHANGES: dict[str, Callable[[str], str]] = {
    "NONE": str,
    "LOWER": str.lower,
    "UPPER": str.upper,
}

_CHARACTER_BYTES = 4
_TOKEN_BYTES = 32  # for each character, if the tokens are very short
_CELL_BYTES = 16  # in a list, and then in an array

_CLASS = r"\[(?:\w-\w|[\w ,;:'!.?]|\\[wd])+\]"
_CHARACTER = rf"(?:[\w ,;:'!]|\\[wd.?!()]|{_CLASS})"
_PLAIN_PATTERN = re.compile(rf"{_CHARACTER}{{1,2}}\+?|\\b(?:\\w){{1,2}}\+\\b", re.ASCII)
"""The usual words and separators, for which `re` finds what RE2 does, in linear time."""
_ONE_RUN = re.compile(rf"{_CHARACTER}\+", re.ASCII)


@op("StringConcat", on_host=True)
def string_concat(xp: Namespace, x: HostArray, y: HostArray) -> HostArray:
    for part in np.broadcast_arrays(x, y):
        _texts(part, _CHARACTER_BYTES)
    return np.asarray(np.add(x, y), object)


@op("StringNormalizer", on_host=True)
def string_normalizer(
    xp: Namespace,
    x: HostArray,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> HostArray:
    """Case follows Unicode's default rules in every locale, so that all hosts agree."""
    if x.ndim == 0 or x.shape[:-1] not in ((), (1,)):
        raise ValueError(f"the input has shape {x.shape}, not [C] or [1, C]")
    change = choose("case_change_action", case_change_action, CASE_CHANGES)
    kept = _texts(x, _CHARACTER_BYTES)
    if stopwords and kept:
        fold = CASE_CHANGES["NONE" if is_case_sensitive else "LOWER"]
        dropped = set(map(fold, stopwords))
        kept = [text for text in kept if fold(text) not in dropped] or [""]
    return np.fromiter(map(change, kept), object, len(kept)).reshape(*x.shape[:-1], len(kept))


@shape_of(string_normalizer)
def string_normalizer_shape(
    assume: Assumptions, x: Operand, *, stopwords: Sequence[str] = (), **_: Any
) -> Shape:
    if stopwords or x.ndim == 0 or x.shape[:-1] not in ((), (1,)):
        raise UnknowableError
    return x.shape


@op("StringSplit", on_host=True)
def string_split(
    xp: Namespace, x: HostArray, *, delimiter: str = "", maxsplit: int = -1
) -> tuple[HostArray, Array]:
    rows: list[list[str]] = [
        text.split(delimiter or None, maxsplit) if text else [] for text in _to_split(x)
    ]
    counts = np.array([len(row) for row in rows], np.int64)
    return _padded(rows, "", x.shape), xp.asarray(counts.reshape(x.shape))


@op("RegexFullMatch", on_host=True)
def regex_full_match(xp: Namespace, x: HostArray, *, pattern: str) -> Array:
    texts = _texts(x, 0)
    distinct = set(texts)
    _searchable(_compile(pattern), max(distinct, key=len, default=""))
    matching = set(filter(_full_matcher(pattern), checked(distinct)))
    matches = np.fromiter(map(matching.__contains__, texts), bool, len(texts))
    return xp.asarray(matches.reshape(x.shape))


@shape_of(regex_full_match)
def regex_full_match_shape(assume: Assumptions, x: Operand, *, pattern: str) -> Shape:
    _compile(pattern)  # A bad one is refused at load.
    return x.shape


@op("Tokenizer", domain="com.microsoft", on_host=True)
def tokenizer(
    xp: Namespace,
    x: HostArray,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: Sequence[str] = (),
    tokenexp: str | None = None,
) -> HostArray:
    rows = list(map(splitter(mincharnum, tuple(separators), tokenexp), _to_split(x)))
    if mark and any(rows):
        rows = [[TEXT_START, *row, TEXT_END] for row in rows]
    return _padded(rows, pad_value, x.shape)


@op("NumberTokens", domain=PRIVATE, on_host=True)
def number_tokens(
    xp: Namespace,
    x: HostArray,
    *,
    change_case: Callable[[str], str],
    split: Splitter,
    numbers: Mapping[str, int],
    unknown: int,
) -> Array:
    """StringNormalizer, Tokenizer and LookupText in one. Rows are padded with `unknown`."""
    if x.size == 1 and len(text := x.item()) <= _SHORT_TEXT:
        found = map(numbers.get, split(change_case(text)), repeat(unknown))
        return xp.asarray(np.fromiter(found, np.int64)[None])
    texts = map(change_case, _to_split(x))
    rows = [[*map(numbers.get, split(text), repeat(unknown))] for text in texts]
    return xp.asarray(_padded(rows, unknown, (x.size,), np.int64))


@shape_of(number_tokens)
def number_tokens_shape(assume: Assumptions, x: Operand, **_: Any) -> Shape:
    return product(x.shape), new_symbol()


@shape_of(tokenizer)
def tokenizer_shape(assume: Assumptions, x: Operand, **_: Any) -> Shape:
    """The width is measured at each run. Knowing the rank lets what follows have kernels."""
    return (*x.shape, new_symbol())


@lru_cache(maxsize=256)
def splitter(mincharnum: int, separators: tuple[str, ...], tokenexp: str | None) -> Splitter:
    """What makes tokens of one text, for those attributes of a Tokenizer."""
    split: Splitter
    if tokenexp == "." or separators == ("",):
        split = list
    elif separators:
        split = partial(_split_at, [*map(_searcher, separators)])
    elif tokenexp:
        split = _token_finder(tokenexp)
    else:
        raise ValueError("one of separators and tokenexp must be given")
    if mincharnum <= 1:
        return split
    return lambda text: [token for token in split(text) if len(token) >= mincharnum]


def _split_at(separators: list[Any], text: str) -> list[str]:
    pieces = [text]
    for regex in separators:
        pieces = [part for piece in pieces for part in _between(regex, piece)]
    return pieces


def _token_finder(pattern: str) -> Splitter:
    """The quickest way to list a pattern's non-empty matches."""
    regex = _searcher(pattern)
    if not isinstance(regex, re.Pattern):
        return lambda text: [token for match in _matches(regex, text) if (token := match.group())]
    if not _ONE_RUN.fullmatch(pattern) or regex.match(" "):
        return regex.findall
    # Blank out every other byte, and the tokens are what lies between the blanks.
    table = bytes(byte if regex.match(chr(byte)) else ord(" ") for byte in range(256))
    return lambda text: text.encode().translate(table).decode().split()


def _searcher(pattern: str) -> Any:
    """RE2's binding runs Python code for each match, which costs far more than finding it."""
    regex = _compile(pattern, longest=True)
    return re.compile(pattern, re.ASCII) if _PLAIN_PATTERN.fullmatch(pattern) else regex


@lru_cache(maxsize=256)
def _full_matcher(pattern: str) -> Any:
    """A set of one pattern only says whether it matches, and so builds no match in Python."""
    regex = _compile(pattern)
    patterns = re2.Set.FullMatchSet(regex.options)
    patterns.Add(pattern)
    try:
        patterns.Compile()
    except re2.error:  # too large for the one automaton that sets use
        return regex.fullmatch
    return patterns.Match


def _compile(pattern: str, *, longest: bool = False) -> Any:
    """RE2 never backtracks, and keeps the patterns that it last compiled."""
    options = re2.Options()
    options.longest_match = longest
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(f"{pattern!r} is not an RE2 pattern: {error}") from error


def _searchable(regex: Any, text: str) -> str:
    """At worst, RE2 follows every state of its program at every character."""
    expect_work(getattr(regex, "programsize", 1) * len(text))
    return text


def _matches(regex: Any, text: str) -> Iterator[Any]:
    return checked(regex.finditer(_searchable(regex, text)))


def _texts(x: HostArray, bytes_per_character: int) -> list[str]:
    """After counting what will be made of them. One text may appear any number of times."""
    charge_objects(x.size)
    texts: list[str] = x.ravel().tolist()
    current().charge(bytes_per_character * sum(map(len, texts)))
    return texts


def _to_split(x: HostArray) -> Iterator[str]:
    return checked(_texts(x, _TOKEN_BYTES))


def _between(regex: Any, text: str) -> list[str]:
    """Like `regex.split`, which would also return empty pieces and what groups capture."""
    edges = [0, *(edge for match in _matches(regex, text) for edge in match.span()), len(text)]
    spans = zip(edges[::2], edges[1::2], strict=True)
    return [text[start:end] for start, end in spans if start < end]


def _padded(
    rows: list[list[Any]], filler: object, shape: tuple[int, ...], dtype: type = object
) -> HostArray:
    width = max(map(len, rows), default=0)
    current().require(_CELL_BYTES * len(rows) * width)
    cells: list[Any] = []
    for row in rows:
        cells += row
        cells += [filler] * (width - len(row))
    return np.fromiter(cells, dtype, len(cells)).reshape(*shape, width)
