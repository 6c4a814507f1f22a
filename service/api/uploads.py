"""Streams the body of an upload, raw or multipart, into the store."""

import asyncio
import io
from collections.abc import Callable
from pathlib import PureWindowsPath
from typing import NamedTuple

from pydantic import ValidationError
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.requests import Request

from service.api.bodies import BINARY_SCHEMA, documented_body, stream_body
from service.errors import BadRequestError, UnreadableError, describe_invalid, over_limit, quote
from service.processing import Options
from service.store import Content, Upload

UPLOAD_BODY = documented_body(
    {
        "application/octet-stream": BINARY_SCHEMA,
        "multipart/form-data": {
            "type": "object",
            "required": ["model"],
            "properties": {
                "model": BINARY_SCHEMA,
                "files": {"type": "array", "items": BINARY_SCHEMA},
                "options": Options.model_json_schema(),
            },
        },
    }
)

_BYTES_A_HOP = 1 << 20
_MAX_OPTIONS_BYTES = 1 << 20


class Received(NamedTuple):
    content: Content
    file_name: str  # of the model; empty if the client gave none


async def receive(request: Request, upload: Upload, limit: int) -> Received:
    media_type, parameters = parse_options_header(request.headers.get("content-type"))
    if media_type.lower() != b"multipart/form-data":
        model = await asyncio.to_thread(upload.open_model)
        await _pump(request, limit, model.write)
        return Received(await asyncio.to_thread(upload.seal, {}), "")
    if b"boundary" not in parameters:
        raise UnreadableError("the multipart Content-Type has no boundary")
    try:
        form = _Form(upload, parameters[b"boundary"])
        await _pump(request, limit, form.parser.write)
    except FormParserError as error:
        raise UnreadableError(f"the multipart body is malformed: {error}") from None
    return await asyncio.to_thread(form.finish)


async def _pump(request: Request, limit: int, write: Callable[[bytes], object]) -> None:
    pending = bytearray()
    async for chunk in stream_body(request, limit, "--max-upload-size"):
        pending += chunk
        if len(pending) >= _BYTES_A_HOP:
            await asyncio.to_thread(write, bytes(pending))
            pending.clear()
    await asyncio.to_thread(write, bytes(pending))


class _Form:
    """Sends each part straight to its place, where Starlette's forms would spool it first."""

    def __init__(self, upload: Upload, boundary: bytes) -> None:
        self._upload = upload
        self._file_name = ""
        self._options: io.BytesIO | None = None
        self._header = bytearray()
        self._disposition = b""
        self._write: Callable[[bytes], object]
        self._ended = False
        self.parser = MultipartParser(
            boundary,
            {
                "on_header_field": lambda data, start, end: self._header.extend(data[start:end]),
                "on_header_value": lambda data, start, end: self._header.extend(data[start:end]),
                "on_header_end": self._end_header,
                "on_headers_finished": self._begin_part,
                "on_part_data": lambda data, start, end: self._take(data[start:end]),
                "on_end": self._end,
            },
        )

    def _end_header(self) -> None:
        # The header's name and value lie together, without their colon.
        name = b"content-disposition"
        if self._header.lower().startswith(name):
            self._disposition = bytes(self._header[len(name) :])
        self._header.clear()

    def _begin_part(self) -> None:
        _, parameters = parse_options_header(self._disposition)
        self._disposition = b""
        field = parameters.get(b"name", b"").decode(errors="replace")
        # This kind of path splits at both kinds of slash.
        file_name = PureWindowsPath(parameters.get(b"filename", b"").decode(errors="replace")).name
        if field == "model":
            self._write = self._upload.open_model().write
            self._file_name = file_name
        elif field == "files":
            if not file_name:
                raise BadRequestError("each 'files' part needs a file name, as in -F files=@NAME")
            self._write = self._upload.open_file(file_name).write
        elif field == "options" and self._options is None:
            self._options = io.BytesIO()
            self._write = self._options.write
        else:
            raise BadRequestError(
                "an upload's parts are one 'model', any number of 'files' and one 'options'; "
                f"got {quote(field)}"
            )

    def _take(self, data: bytes) -> None:
        self._write(data)
        if self._options is not None and self._options.tell() > _MAX_OPTIONS_BYTES:
            raise over_limit("the 'options' part", _MAX_OPTIONS_BYTES, "fixed")

    def _end(self) -> None:
        self._ended = True

    def finish(self) -> Received:
        if not self._ended:
            raise UnreadableError("the multipart body ends before its closing boundary")
        text = self._options.getvalue().decode("utf-8-sig", "replace") if self._options else ""
        try:
            options = Options.model_validate_json(text or "{}")
        except ValidationError as error:
            raise BadRequestError(f"in 'options', {describe_invalid(error.errors())}") from None
        return Received(self._upload.seal(options.model_dump(exclude_unset=True)), self._file_name)
