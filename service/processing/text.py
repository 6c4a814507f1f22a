"""From texts, or pairs of them, to a model's inputs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from tokenizers import Encoding, Tokenizer

from service.codecs.arrays import Array
from service.errors import BadInputError, BadOptionsError, TooLargeError
from service.processing.options import TextOptions
from service.processing.tokenizer_limits import check_tokenizer
from service.store import Port

TOKEN_IDS, MASK = "input_ids", "attention_mask"
TOKEN_INPUTS = {TOKEN_IDS, MASK, "token_type_ids", "position_ids"}

MAX_TEXTS = 2048
MAX_CHARACTERS = 4 << 20  # tokenising takes a few hundred bytes for each
MAX_PADDED_TOKENS = 4 << 20

_CHARACTERS_AT_ONCE = 1024


class Tokens(NamedTuple):
    feeds: dict[str, Array]
    total: int
    """Without the padding."""
    truncated: list[bool]


def read_texts(given: Any, name: str) -> list[Sequence[str]]:
    texts = [given] if isinstance(given, str) else given
    if not _are_strings(texts):
        raise BadInputError(f"{name!r} must be a string, or a list of at least one string")
    return [(text,) for text in texts]


def read_pairs(given: Any) -> list[Sequence[str]]:
    pairs = given if isinstance(given, list) else []
    if not (pairs and all(_are_strings(pair) and len(pair) == 2 for pair in pairs)):
        raise BadInputError("""'pairs' must be a list like [["a query", "a passage"]]""")
    return pairs


def _are_strings(given: Any) -> bool:
    return isinstance(given, list) and set(map(type, given)) == {str}


class TextEncoder:
    """Any number of threads may use it at once."""

    def __init__(self, definition: str, options: TextOptions, inputs: Sequence[Port]) -> None:
        try:
            self._tokenizer = Tokenizer.from_str(definition)
        except Exception as error:  # it has no class of its own
            raise BadOptionsError(f"tokenizer.json is not a tokenizer: {error}") from None
        self._growth = check_tokenizer(self._tokenizer)
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._options = options
        self._dtypes = {port.name: port.dtype for port in inputs}
        self._fixed_length = next(port.size(1) for port in inputs if port.name == TOKEN_IDS)
        self._room(is_pair=False)

    def encode(self, items: Sequence[Sequence[str]]) -> Tokens:
        """Each item is one text, or two."""
        texts = [text for item in items for text in item]
        if len(items) > MAX_TEXTS or sum(map(len, texts)) > MAX_CHARACTERS:
            raise TooLargeError(
                f"a request is limited to {MAX_TEXTS} texts, and {MAX_CHARACTERS:,} characters"
            )
        if self._options.lowercase:
            texts = [text.lower() for text in texts]
        rows, truncated = [], []
        try:
            self._check_normalized_length(texts)
            # Unlike `encode`, this lets go of the GIL.
            encodings = iter(self._tokenizer.encode_batch_fast(texts, add_special_tokens=False))
            for item in items:
                parts = [next(encodings) for _ in item]
                truncated.append(self._truncate(parts))
                rows.append(self._tokenizer.post_process(*parts))
        except (BadOptionsError, TooLargeError):
            raise
        except BaseException as error:  # a panic is no Exception
            raise BadInputError(f"the tokenizer cannot read the text: {error}") from None
        return Tokens(self._feeds(rows), sum(map(len, rows)), truncated)

    def _check_normalized_length(self, texts: list[str]) -> None:
        """In slices, since even Unicode's own rules make 18 characters of one."""
        normalizer, length = self._tokenizer.normalizer, 0
        if normalizer is None or sum(map(len, texts)) * self._growth <= MAX_CHARACTERS:
            return
        for text in texts:
            for start in range(0, len(text), _CHARACTERS_AT_ONCE):
                length += len(normalizer.normalize_str(text[start : start + _CHARACTERS_AT_ONCE]))
                if length > MAX_CHARACTERS:
                    raise TooLargeError(
                        f"a request is limited to {MAX_CHARACTERS:,} characters once normalized"
                    )

    def _room(self, is_pair: bool) -> int | None:
        """For the text's own tokens."""
        if (limit := self._options.max_length) is None:
            return None
        special: int = self._tokenizer.num_special_tokens_to_add(is_pair)
        if limit <= special:
            raise BadOptionsError(f"a limit of {limit} tokens leaves room only for special ones")
        return limit - special

    def _truncate(self, parts: list[Encoding]) -> bool:
        """Whether it had to. The longer of a pair loses tokens first, as in transformers."""
        room = self._room(is_pair=len(parts) == 2)
        if room is None or sum(map(len, parts)) <= room:
            return False
        side = "right" if self._options.cut == "end" else "left"
        for part, left_to_fit in zip(sorted(parts, key=len), range(len(parts), 0, -1), strict=True):
            kept = min(len(part), room // left_to_fit)
            # What a cut removes is kept in pieces, and a pair would get every combination of them.
            # The second cut replaces those pieces with a single token.
            part.truncate(kept + 1, direction=side)
            part.truncate(kept, direction=side)
            room -= kept
        return True

    def _feeds(self, rows: list[Encoding]) -> dict[str, Array]:
        lengths = [len(row) for row in rows]
        if 0 in lengths:
            raise BadInputError(f"text {lengths.index(0)} has no tokens")
        if MASK not in self._dtypes and not self._fixed_length and len(set(lengths)) > 1:
            raise BadInputError(
                f"the model takes no {MASK!r}, so texts of different lengths must be sent apart"
            )
        shape = len(rows), self._fixed_length or max(lengths)
        if shape[0] * shape[1] > MAX_PADDED_TOKENS:
            raise TooLargeError(f"a request is limited to {MAX_PADDED_TOKENS:,} padded tokens")
        ids, types = np.full(shape, self._options.pad_id), np.zeros(shape, np.int64)
        for index, row in enumerate(rows):
            ids[index, : len(row)], types[index, : len(row)] = row.ids, row.type_ids
        positions = np.broadcast_to(np.arange(shape[1]), shape)
        mask = positions < np.array(lengths)[:, None]
        arrays = {TOKEN_IDS: ids, MASK: mask, "token_type_ids": types, "position_ids": positions}
        return {name: arrays[name].astype(dtype, order="C") for name, dtype in self._dtypes.items()}
