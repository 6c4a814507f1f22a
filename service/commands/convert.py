"""`inferd convert`."""

import json
from argparse import Namespace
from typing import Any

from pydantic import ByteSize, ValidationError

from service import surgery
from service.commands.inputs import assignments, axis_sizes
from service.commands.parser import UsageError
from service.commands.table import print_json
from service.errors import describe_invalid, quote
from service.hub import locate


def run(arguments: Namespace) -> None:
    conversion, destination = _conversion(arguments), arguments.destination.expanduser()
    found = locate(arguments.model)
    source = found.model
    model, files = surgery.load(source)
    converted = surgery.convert(model, conversion, files)
    written = surgery.save(converted, destination, files, overwrite=arguments.force, spare=source)
    sizes = {str(path): path.stat().st_size for path in written}
    if arguments.json:
        print_json({"files": sizes, "convert": conversion.model_dump(exclude_defaults=True)})
        return
    for path, size in sizes.items():
        print(f"Wrote {path} ({ByteSize(size).human_readable()})")
    if left := sorted(found.side_files.keys() - locate(destination).side_files.keys()):
        print(f"Not copied, and needed for text or images: {', '.join(left)}")
    if conversion.float16:
        print("Rounded weights change the answers. `inferd verify --original` shows by how much.")


def _conversion(arguments: Namespace) -> surgery.Conversion:
    shapes = assignments(arguments.shape, "--shape INPUT=SHAPE", "[^=]*")
    values = assignments(arguments.freeze, "--freeze INPUT=JSON")
    try:
        return surgery.Conversion(
            inputs=arguments.input,
            outputs=arguments.output,
            shapes={name: _shape(text) for name, text in shapes.items()},
            sizes=axis_sizes(arguments.size),
            freeze={name: _value(text) for name, text in values.items()},
            opset=arguments.opset,
            float16=arguments.float16,
        )
    except ValidationError as error:
        raise UsageError(describe_invalid(error.errors())) from None


def _shape(text: str) -> list[int | str | None]:
    inner = text.strip().removeprefix("[").removesuffix("]")
    return [_axis(part.strip()) for part in inner.split(",") if inner]


def _axis(text: str) -> int | str | None:
    if text.isdecimal():
        return int(text)
    if text in ("?", "-1", "None", "null"):
        return None
    if not text[:1].isalpha():  # such as 1x3x224x224, which must not pass for a name
        raise UsageError(f"--shape takes numbers, names or ? between commas, not {quote(text)}")
    return text


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise UsageError(f"--freeze takes JSON, and got {quote(text)}: {error}") from None
