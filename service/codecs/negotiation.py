"""Chooses the formats of a request and its reply from their headers."""

from collections.abc import Sequence
from functools import lru_cache

from engine import ValueSpec
from service.codecs.format import Format
from service.codecs.json_format import JSON
from service.codecs.numpy_format import NPY, NPZ
from service.codecs.safetensors_format import SAFETENSORS
from service.errors import NotAcceptableError, quote

FORMATS = {each.media_type: each for each in (JSON, NPZ, SAFETENSORS, NPY)}


@lru_cache(maxsize=64)
def request_format(content_type: bytes) -> Format:
    """Any type that is not one of ours means JSON, because `curl -d` sends a form type."""
    return FORMATS.get(content_type.decode("latin-1").partition(";")[0].strip().lower(), JSON)


def reply_format(accept: bytes, request: Format, outputs: Sequence[ValueSpec]) -> Format:
    """The format that the client likes best among those that can hold the outputs."""
    obstacles = []
    for candidate in _ranked(accept, request.media_type):
        if (obstacle := candidate.obstacle(outputs)) is None:
            return candidate
        obstacles.append(obstacle)
    raise NotAcceptableError(
        "; ".join(obstacles)
        or f"Accept must allow one of {', '.join(FORMATS)}; got {quote(accept.decode('latin-1'))}"
    )


@lru_cache(maxsize=64)
def _ranked(accept: bytes, request_type: str) -> list[Format]:
    ranges = accept.decode("latin-1").strip().lower() or "*/*"
    qualities = dict(map(_media_range, ranges.split(",")))

    def liking(media_type: str) -> tuple[float, int]:
        # The most specific range that matches sets the quality, and then breaks ties.
        for vagueness, pattern in enumerate((media_type, "application/*", "*/*")):
            if pattern in qualities:
                return qualities[pattern], -vagueness
        return 0, 0

    nearest = [request_type, NPZ.media_type] if request_type == NPY.media_type else [request_type]
    by_default = dict.fromkeys([*nearest, *FORMATS])
    ranked = sorted(by_default, key=liking, reverse=True)
    return [FORMATS[media_type] for media_type in ranked if liking(media_type)[0] > 0]


def _media_range(text: str) -> tuple[str, float]:
    pattern, *parameters = (part.strip() for part in text.split(";"))
    quality = next((each[2:] for each in parameters if each.startswith("q=")), "1")
    try:
        return pattern, float(quality)
    except ValueError:
        return pattern, 0
