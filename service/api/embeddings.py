"""OpenAI's embeddings API. The app calls `answer` directly, ahead of FastAPI's routing."""

import asyncio
import base64
import re
from collections.abc import Callable
from typing import Any, Literal

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from engine import Session
from service.api.bodies import documented_body
from service.api.call import Call
from service.api.infer import JSON_HEADERS, truncation_headers
from service.codecs.arrays import Array
from service.codecs.format import JSON_TYPE
from service.codecs.json_parsing import parse
from service.codecs.json_writing import dumps, write_data
from service.errors import (
    BadInputError,
    BadRequestError,
    UnreadableError,
    describe_invalid,
    over_limit,
    quote,
)
from service.processing import Processor, Variant
from service.processing.text import MAX_CHARACTERS, Tokens, read_texts
from service.scheduling import Inference
from service.scheduling.exchange import RunRequest
from service.scheduling.inference import SMALL_BODY_BYTES
from service.store import Version

PATH = re.compile("/v1/embeddings")

# The model's name is in the body, so it is read before any queue can count it.
_MAX_BODY_BYTES = 8 * MAX_CHARACTERS


class EmbeddingsRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model: str = Field(description="An id, or ID:VERSION with a version's number or alias.")
    input: Any = Field(description="A string, or a list of them.", examples=["A sentence."])
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = Field(default=None, description="Only the model's own.")
    user: str | None = Field(default=None, description="Ignored.")


async def answer(inference: Inference, call: Call) -> None:
    body = await _read_body(call)
    is_small = len(body) <= SMALL_BODY_BYTES
    request = _parse(body) if is_small else await asyncio.to_thread(_parse, body)
    model_id, _, reference = request.model.partition(":")
    exchange = _Exchange(request)
    client = _AlreadyRead(call, body)
    answer = await inference.answer(model_id, reference or None, client, exchange, exchange.prepare)
    await call.reply(answer, [*JSON_HEADERS, *truncation_headers(exchange.tokens.truncated)])


async def _read_body(call: Call) -> bytes:
    total = 0

    def count(size: int) -> None:
        nonlocal total
        if (total := total + size) > _MAX_BODY_BYTES:
            raise over_limit("the body", _MAX_BODY_BYTES, "fixed")

    return await call.read_body(count)


def _parse(body: bytes) -> EmbeddingsRequest:
    try:
        return EmbeddingsRequest.model_validate(parse(body))
    except ValidationError as error:
        raise BadRequestError(describe_invalid(error.errors())) from None
    except ValueError as error:
        raise UnreadableError(f"the body is not JSON ({error})") from None


class _AlreadyRead:
    def __init__(self, call: Call, body: bytes) -> None:
        self._body, self.until_gone = body, call.until_gone

    async def read_body(self, count: Callable[[int], None]) -> bytes:
        count(len(self._body))
        return self._body


class _Exchange:
    timeout: float | None = None
    compresses = False
    tokens: Tokens

    def __init__(self, request: EmbeddingsRequest) -> None:
        self._request = request
        self._prepared: RunRequest | None = None

    def prepare(self, body: bytes, version: Version, processor: Processor) -> Variant:
        output = processor.options.output
        if not (processor.options.text and output and output.embeds):
            raise _no_embedder(version)
        try:
            texts = read_texts(self._request.input, "input")
        except BadInputError as error:
            raise BadInputError(f"{error}; token ids would be another tokenizer's") from None
        self.tokens = processor.tokens(texts)
        selection = processor.select(None, "text")
        self._prepared = selection.names_in_graph, self.tokens.feeds
        return selection.variant

    def decode(self, body: bytes, version: Version, session: Session) -> RunRequest:
        if self._prepared is None or not version.signature.processing:
            raise _no_embedder(version)
        return self._prepared

    def encode(self, version: Version, values: list[Any]) -> bytes:
        (vectors,) = values
        if self._request.dimensions not in (None, width := vectors.shape[1]):
            raise BadRequestError(
                f"'dimensions' is {self._request.dimensions}, and the embeddings have {width}"
            )
        data = [
            {"object": "embedding", "index": index, "embedding": self._write(row), "truncated": cut}
            for index, (row, cut) in enumerate(zip(vectors, self.tokens.truncated, strict=True))
        ]
        usage = {"prompt_tokens": self.tokens.total, "total_tokens": self.tokens.total}
        return dumps({"object": "list", "data": data, "model": self._request.model, "usage": usage})

    def _write(self, vector: Array) -> Any:
        if self._request.encoding_format == "base64":
            return base64.b64encode(vector.astype("<f4").tobytes()).decode()
        return write_data(vector)


def _no_embedder(version: Version) -> BadInputError:
    return BadInputError(
        f"model {quote(version.id)} gives no embeddings of text; register it with its "
        "tokenizer.json and a pooling (--pooling, or the option output.pooling)"
    )


# The same route as FastAPI knows it. It is never called, and serves only the schema and 405s.

router = APIRouter(tags=["inference"])
_DOCUMENTED = documented_body({JSON_TYPE: EmbeddingsRequest.model_json_schema()})


@router.post(PATH.pattern, openapi_extra=_DOCUMENTED)
async def embeddings() -> None:
    """OpenAI's embeddings API, for a model with a tokenizer and pooling."""
