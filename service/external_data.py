"""Finds the files that hold a model's weights, so that they can be stored with it."""

from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message


def external_files(model: Path) -> dict[str, Path]:
    """The external data under the model's folder, by file name.

    Whatever is wrong with the model, or missing beside it, is left for the engine to explain.
    """
    try:
        proto = onnx.load_model_from_string(model.read_bytes())
    except DecodeError:
        return {}
    locations = (PureWindowsPath(each) for each in sorted(set(_locations(proto))))
    inside = (each for each in locations if not each.anchor and ".." not in each.parts)
    paths = {each.name: model.parent.joinpath(*each.parts) for each in inside}
    return {name: path for name, path in paths.items() if path.is_file()}


def _locations(message: Any) -> Iterator[str]:
    """Tensors lie in initialisers, attributes, subgraphs and functions, so look everywhere."""
    if isinstance(message, onnx.TensorProto):
        if message.data_location == onnx.TensorProto.EXTERNAL:
            yield from (entry.value for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if isinstance(value, Message) else value:
                yield from _locations(child)
